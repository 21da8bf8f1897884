"""Allocates on known lines. Each line of input names a scene to play.

With the argument "traced" it answers with the interpreter's own account of bytes by line.
"""

import asyncio
import contextlib
import ctypes
import gc
import json
import os
import sqlite3
import sys
import threading
import tracemalloc

# All are loaded before the attach, since stacks are cut in a library until it has been read.
with contextlib.suppress(ImportError):
    import greenlet
if sys.version_info >= (3, 13):
    import _interpreters as interpreters
else:
    import _xxsubinterpreters as interpreters

COUNT = int(os.environ.get("OBJECT_COUNT", "20000"))
# All is kept and nothing is temporary, so that what tracemalloc finds alive is what was allocated.
SLOTS = list(range(COUNT))
kept = [[None] * COUNT for _ in range(8)]
BYTE, LETTER = b"x", "é"


class Shelf:
    def fill(self, slots):
        for i in SLOTS:
            slots[i] = BYTE * 100  # method

    @staticmethod
    def fill_large(slots):
        for i in SLOTS:
            slots[i] = BYTE * 2000  # past pymalloc


def größe_測定(slots):
    for i in SLOTS:
        slots[i] = LETTER * 50  # not ASCII


def produce():
    for _ in SLOTS:
        yield BYTE * 200  # generator


def consume(slots):
    source = produce()
    for i in SLOTS:
        slots[i] = next(source)


async def handle(slots):
    await asyncio.sleep(0)
    for i in SLOTS:
        slots[i] = BYTE * 300  # coroutine


async def serve(slots):
    await handle(slots)


def far_apart(slots, others):
    for i in SLOTS:
        slots[i], others[i] = (
            BYTE * 400,  # first of a statement
            # A jump back in lines follows.
            BYTE * 450,  # second of a statement
        )


def in_thread(slots):
    for i in SLOTS:
        slots[i] = BYTE * 150  # thread


def known_lines():
    Shelf().fill(kept[0])
    Shelf.fill_large(kept[1])
    größe_測定(kept[2])
    consume(kept[3])
    asyncio.run(serve(kept[4]))
    far_apart(kept[5], kept[6])
    thread = threading.Thread(target=in_thread, args=(kept[7],))
    thread.start()
    thread.join()


def without_gil():
    """ctypes lets go of the GIL around a call, and another thread then runs."""

    def hold_the_gil():
        while not done:
            bytes(33)

    def call_malloc():
        for _ in range(200):
            libc.malloc(54321)

    libc, done = ctypes.CDLL(None), False
    sys.setswitchinterval(1e-4)
    rival = threading.Thread(target=hold_the_gil)
    rival.start()
    call_malloc()
    done = True
    rival.join()


def through_sqlite():
    def callback():
        return len(BYTE * 77777)

    database = sqlite3.connect(":memory:")
    database.create_function("callback", 0, callback)
    database.execute("SELECT callback(), length(randomblob(88888))").fetchall()


def reused_addresses():
    """Each code is freed before the next, which is of the same size, is made."""
    addresses = set()
    gc.freeze()
    for i in range(100, 300):
        scope = {"BYTE": BYTE}
        source = "\n" * (i % 7) + f"def made_{i}(): return BYTE * {70000 + i}"
        exec(compile(source, f"made_{i}.py", "exec"), scope)
        addresses.add(id(scope[f"made_{i}"].__code__))
        scope[f"made_{i}"]()
        del scope
        gc.collect()
    return len(addresses)


def long_modules():
    """Two of one name and length, which differ only near their tops."""
    for line in (5, 11):
        source = (
            "\n" * (line - 1) + f"BYTE * {68000 + 100 * line}\n" + "\n" * 9 + "pass; x = 1\n" * 900
        )
        exec(compile(source, "long.py", "exec"), {"BYTE": BYTE})


def descend(depth, size):
    return descend(depth - 1, size) if depth > 1 else BYTE * size


def deep():
    descend(200, 60000)
    descend(400, 61000)


def in_waves():
    def work():
        barrier.wait()
        return BYTE * 57000

    barrier = threading.Barrier(8)
    for _ in range(5):
        threads = [threading.Thread(target=work) for _ in range(8)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)


def in_greenlets():
    def first():
        other.switch()
        return BYTE * 62000

    def second():
        list(map(lambda _: one.switch(BYTE * 63000), [0]))  # noqa: C417

    one, other = greenlet.greenlet(first), greenlet.greenlet(second)
    one.switch()


def in_subinterpreter():
    source = "def inside(): return [bytes(n) for n in [64000] * 9]\ninside()"
    interpreters.run_string(interpreters.create(), source)


def own_account():
    statistics = tracemalloc.take_snapshot().statistics("lineno")
    return {
        s.traceback[0].lineno: s.size for s in statistics if s.traceback[0].filename == __file__
    }


def main():
    if "traced" in sys.argv:
        tracemalloc.start()
    print("ready", os.getpid(), flush=True)
    for line in sys.stdin:
        answer = globals()[line.strip()]()
        print(json.dumps(answer, separators=",:"), flush=True)


main()
