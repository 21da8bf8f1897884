"""For each line "DEPTH COUNT", allocates so often under so many frames, and answers with the
nanoseconds that one took."""

import os
import sys
import time
from itertools import repeat

BYTE = b"x"


def descend(depth, count):
    if depth > 2:
        return descend(depth - 1, count)
    for _ in repeat(None, count):
        BYTE * 100


print("ready", os.getpid(), flush=True)
for line in sys.stdin:
    depth, count = map(int, line.split())
    start = time.thread_time_ns()
    if depth > 1:
        descend(depth, count)
    else:
        for _ in repeat(None, count):
            BYTE * 100
    print((time.thread_time_ns() - start) // count, flush=True)
