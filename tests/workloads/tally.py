"""Allocates known amounts on marked lines, each time that it reads a line."""

import os
import sys
import zlib
from itertools import repeat

COUNT = 100


def load(small, large):
    return b"a" * small and b"b" * small and b"c" * large  # load


def walk(depth):
    return walk(depth - 1) if depth else load(100, 1000)  # walk


def pack():
    return zlib.compressobj()  # pack


def work():
    for _ in repeat(None, COUNT):
        walk(5)  # work
    pack()


print("ready", os.getpid(), flush=True)
for _ in sys.stdin:
    work()
    print(COUNT, flush=True)
