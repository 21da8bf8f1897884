"""Prints its own stack from within a generator and a callback, and waits there to be recorded."""

import os
import sys
import threading


def describe(frame):
    if not frame:
        return ""
    code = frame.f_code
    return f"{getattr(code, 'co_qualname', code.co_name)}:{frame.f_lineno};{describe(frame.f_back)}"


class Größe:
    def __init__(self):
        os.read(0, os.write(1, f"{describe(sys._getframe())}\n".encode()))


def produce():
    yield sorted([0], key=lambda _: Größe())


def consume():
    for _ in produce():
        pass


threading.Thread(target=threading.Event().wait, daemon=True).start()
consume()
