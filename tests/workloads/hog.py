"""Keeps as many mebibytes of rows as each line of its input says."""

import os
import sys

ROWS = []


def load_rows(mebibytes):
    for number in range(mebibytes * 2400):
        ROWS.append(f"{number:380}")


print("ready", os.getpid(), flush=True)
for line in sys.stdin:
    load_rows(int(line))
    print("ok", flush=True)
