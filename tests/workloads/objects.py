"""Makes objects of the kind named on each line of input, then says so.

With the path of count_hook.so as its argument, it also says what the hook counted.
"""

import ctypes
import gc
import os
import sys

COUNT = int(os.environ.get("OBJECT_COUNT", "50000"))


class Point:
    def __init__(self, x):
        self.x = x
        self.y = None


def grow_lists():
    lists = []
    for i in range(COUNT // 20):
        items = []
        for _ in range(i % 150):
            items.append(None)
        del items[i % 7 :]
        lists.append(items)
    return lists


KINDS = {
    "ints": lambda: [i * 1000003 for i in range(COUNT)],
    "strings": lambda: [str(i) + "x" * (i % 600) for i in range(COUNT)],
    "tuples": lambda: [(i, None, None) for i in range(COUNT)],
    "instances": lambda: [Point(i) for i in range(COUNT)],
    "dicts": lambda: [{"a": i, i: None} for i in range(COUNT)],
    "lists": grow_lists,
    "bytes": lambda: [bytes(i % 700) for i in range(COUNT)],
}


def main():
    calls = size = ctypes.c_size_t()
    if len(sys.argv) > 1:
        hook = ctypes.PyDLL(sys.argv[1])
        hook.hook_install()
        calls = ctypes.c_size_t.in_dll(hook, "hook_calls")
        size = ctypes.c_size_t.in_dll(hook, "hook_bytes")
    kept = []
    gc.disable()  # a free-threaded build collects by its RSS, which differs between twins
    print("ready", os.getpid(), flush=True)
    # Unbuffered, so that the conversation itself allocates next to nothing
    while line := os.read(0, 32).decode():
        calls.value = size.value = 0
        kept.append(KINDS[line.strip()]())
        os.write(1, b"%d %d\n" % (calls.value, size.value))


main()
