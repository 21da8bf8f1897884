"""A small heap with an object of each kind that the census reads in its own way."""

import os
import signal
import weakref


class Plain:
    def __init__(self, number):
        self.number, self.name = number, f"name {number % 7}"


class Slotted:
    __slots__ = ("left", "right")


def count(start):
    held = [start]
    yield from held


def one_of_each(number):
    plain, slotted = Plain(number), Slotted()
    slotted.left = slotted
    texts = ("é" * number, "€" * number, b"b" * number, bytearray(number))
    tables = ({number: 1.5 * number}, {str(number): 1 << number}, {number}, frozenset(texts[:2]))
    return [plain, slotted, weakref.ref(plain), texts, tables, count(number), lambda: plain]


HELD = {number: one_of_each(number) for number in range(200)}
LARGE = [bytes(200_000), *(list(range(size)) for size in range(100, 400, 10))]
del LARGE[::3]
os.kill(os.getpid(), signal.SIGSTOP)
