"""Encodes and decodes JSON: so many times, or for ever, with a rest between."""

import itertools
import json
import sys
import time

rounds = range(int(sys.argv[1])) if len(sys.argv) > 1 else itertools.count()
rows = [
    {"id": i, "name": f"row {i}", "tags": ["a", "b"] * (i % 5), "price": i / 7} for i in range(300)
]
cache = []
for _ in rounds:
    cache.append(json.loads(json.dumps(rows))[:20])
    if len(sys.argv) == 1:
        del cache[:-20000]
        time.sleep(0.01)
