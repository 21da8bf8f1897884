"""Appends to a global list without end, and answers each line with the list's length."""

import os
import sys
import threading
import time

ROWS = []


def remember(size):
    ROWS.append(b"x" * size)


def drop_small_objects():
    return len([str(number) for number in range(1000, 1050)])


def serve(size):
    due = time.monotonic()
    while True:
        remember(size)
        drop_small_objects()
        due += 0.02
        time.sleep(max(due - time.monotonic(), 0))


print("ready", os.getpid(), flush=True)
for line in sys.stdin:
    if line.startswith("serve"):
        threading.Thread(target=serve, args=(int(line.split()[1]),), daemon=True).start()
    print(len(ROWS), flush=True)
