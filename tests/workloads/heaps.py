"""Builds heaps for `heapsnoop objects`, and says what the interpreter itself knows of them.

It says "ready PID", then runs each line that it is sent, and answers with the line's value as JSON.
"""

import array
import collections
import ctypes
import gc
import json
import os
import signal
import sys
import threading
import time

ROWS = []


class Plain:
    def __init__(self, i):
        self.a, self.b, self.c = None, True, False


class Slotted:
    __slots__ = ("a", "b", "c")
    __init__ = Plain.__init__


class Text(str):
    pass


class Pair(tuple):
    pass


class Table(dict):
    pass


class Registry:
    entries = None


def appended(count):
    items = []
    for _ in range(count):
        items.append(None)
    return items


def shrunk(length):
    items = [None] * 1000
    while len(items) > length:
        items.pop()
    return items


def materialised(i):
    instance = Plain(i)
    return vars(instance) and instance


def encoded(text):
    """With its UTF-8 form cached in it."""
    ctypes.pythonapi.PyUnicode_AsUTF8(ctypes.py_object(text))
    return text


def emptied(container):
    for key in range(1, 1000):
        container.pop(key) if isinstance(container, dict) else container.remove(key)
    return container


# Each makes a new object that refers to no other new one.
CASES = {
    "int": lambda i: 5000 + i,
    "negative_int": lambda i: -(2**40) - i,
    "huge_int": lambda i: 2**5000 + i,
    "float": lambda i: 1.1 + i,
    "hello": lambda i: f"{i:05}",
    "latin": lambda i: f"é{i:05}",
    "cjk": lambda i: chr(0x4E00 + i),
    "emoji": lambda i: chr(0x1F600 + i),
    "cached_utf8": lambda i: encoded(f"é{i:05}"),
    "long_str": lambda i: "x" * (2000 + i),
    "str_subclass": lambda i: Text("x" * i + "x"),
    "bytes": lambda i: b"x" * (2 + i * 9),
    "mapped_bytes": lambda i: b"x" * (200_000 if i < 5 else 2 + i),
    "tuple": lambda i: tuple([1, 2, 3]),
    "long_tuple": lambda i: (None,) * (100 + i),
    "tuple_subclass": lambda i: Pair((1, 2)),
    "empty_list": lambda i: [],
    "repeated_list": lambda i: [0] * 3,
    "comprehension": lambda i: [0 for _ in range(3)],
    "appended_list": appended,
    "half_list": lambda i: shrunk(500),
    "under_half_list": lambda i: shrunk(499),
    "list_of_types": lambda i: [int, str, float, bytes],
    "empty_dict": lambda i: {},
    "str_dict": lambda i: {"a": 1, "b": 2, "c": 3},
    "int_dict": lambda i: dict.fromkeys(range(i)),
    "dict_subclass": lambda i: Table(a=1),
    "empty_set": lambda i: set(),
    "set": lambda i: set(range(i)),
    "frozenset": lambda i: frozenset(range(i + 1)),
    "bytearray": lambda i: bytearray(1 + i * 9),
    "array": lambda i: array.array("d", range(i)),
    "instance": Plain,
    "materialised": materialised,
    "instance_dict": lambda i: vars(Plain(i)),
    "slotted": Slotted,
    "object": lambda i: object(),
}
CASE_COUNT = 200


def case_steps():
    """Each step keeps the objects of one more case, and nothing else.

    It gives the case, its type's name, and the count and sys.getsizeof() of those objects.
    """
    names = list(CASES)
    kept = [None] * (len(CASES) * CASE_COUNT)
    for warming_up in (True, False):
        for number in range(len(names)):
            keep_case(kept, number, CASES[names[number]])
            if not warming_up:
                yield describe_case(kept, number, names[number])
        kept[:] = [None] * len(kept)
        yield names


def keep_case(kept, number, make):
    for i in range(CASE_COUNT):
        kept[number * CASE_COUNT + i] = make(i)


def describe_case(kept, number, name):
    made = kept[number * CASE_COUNT : (number + 1) * CASE_COUNT]
    kind = type(made[0])
    prefix = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return [name, prefix + kind.__name__, len(made), sum(map(sys.getsizeof, made))]


def write_pymalloc_stats():
    """To standard error. It then waits for ever, so that they stay true."""
    sys._debugmallocstats()
    signal.pause()


def write_malloc_stats():
    """The same for glibc's struct mallinfo2."""

    class Info(ctypes.Structure):
        _fields_ = [("words", ctypes.c_size_t * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    fragment_malloc()
    os.write(2, mallinfo())
    signal.pause()


def fragment_malloc():
    """Leaves free chunks of every kind, and some with mappings of their own."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    # Last of all, since freeing a large chunk empties the fast bins.
    small = [libc.malloc(size) for size in [24, 56] * 25]
    for chunk in [libc.malloc(size) for size in [*range(1, 3000), 1 << 20]][::3]:
        libc.free(chunk)
    for chunk in small:
        libc.free(chunk)


def poke(address, word):
    ctypes.c_uint64.from_address(address).value = word


def corrupt():
    """Makes structures that are huge, dangle or loop. The interpreter must not touch them again."""
    global BROKEN

    class Looped:
        pass

    long, dangling, table, queue = [1], [1], {1: 1}, collections.deque([1])
    text, members, big = "x" * len(sys.argv[0]), {1}, 7**99
    BROKEN = [long, dangling, table, queue, text, members, big, Looped(), Looped]
    for victim in (long, queue, text, big):
        poke(id(victim) + 16, 1 << 39)
    poke(id(long) + 32, 1 << 39)
    poke(id(dangling) + 24, 1 << 46)
    poke(id(table) + 32, id(table))
    poke(id(members) + 32, (1 << 38) - 1)
    poke(id(Looped) + 256, id(Looped))  # its base
    spare = [bytes(430) for _ in range(3)]
    BROKEN.append(spare[0])
    freed = id(spare.pop(1))
    poke(freed, freed)
    signal.pause()


def in_thread(function):
    """Runs it up to its call of wait(), where it stays."""
    arrived = threading.Event()

    def wait():
        arrived.set()
        threading.Event().wait()

    threading.Thread(target=function, args=(wait,), daemon=True).start()
    arrived.wait()


def blobs(count):
    return [os.urandom(1000) for _ in range(count)]


def worker(wait):
    batch = blobs(300)
    wait()
    return batch


def suspended():
    pending = blobs(100)
    yield
    return len(pending)


def make_holders():
    global CACHE, ALIAS, QUEUE, TASKS, LEFT, RIGHT, ORDERED
    CACHE = ALIAS = dict(zip(range(5000, 7000), blobs(2000)))  # noqa: B905
    Registry.entries = blobs(1000)
    QUEUE = collections.deque(blobs(500))
    ORDERED = collections.OrderedDict(enumerate(blobs(150)))
    LEFT = blobs(400)
    RIGHT = LEFT.copy()
    TASKS = [suspended(), suspended(), suspended()]
    for task in [*TASKS, TASKS[0]]:
        next(task, None)
    in_thread(worker)


def make_waste():
    global WASTE
    WASTE = [
        [Plain(i) for i in range(5000)],
        ["duplicate".ljust(100, str(i % 2)) for i in range(3002)],
        [f"{i:099}\N{GRINNING FACE}" for i in range(700)],
        [f"{i:099}\N{EURO SIGN}" for i in range(300)],
        [chr(0x4E00 + i) * 100 for i in range(200)],
        [shrunk(500) for _ in range(100)],
        [emptied(dict.fromkeys(range(1000))) for _ in range(50)],
        [emptied(set(range(1000))) for _ in range(20)],
        [i + 0.5 for i in range(4000)],
    ]


def make_impostors():
    """Buffers that start with a small number, in blocks that ints were freed from."""
    global BUFFERS
    BUFFERS = [array.array("q") for _ in range(3000)]
    freed = list(range(5000, 15000))
    kept = freed[::50]
    del freed
    for buffer in BUFFERS:
        buffer.append(1)
    del kept


def make_stale_pointer():
    """As C's padding can hold: into a buffer, at what looks like the head of a float."""
    global BUFFER, POINTER
    BUFFER = ctypes.create_string_buffer(4096)
    POINTER = ctypes.c_void_p((ctypes.addressof(BUFFER) | 255) + 257)
    poke(POINTER.value, 1)
    poke(POINTER.value + 8, id(float))


def churn():
    """Never stops replacing and resizing what a census reads."""

    def run():
        kept = {}
        for i in range(1 << 62):
            kept[i % 5000] = [
                Plain(i),
                str(i) * (i % 300),
                {i: bytes(i % 3000)},
                set(range(i % 40)),
            ]
            if i % 20000 == 0:
                kept.clear()

    for _ in range(2):
        threading.Thread(target=run, daemon=True).start()


def start_thread_below(size, stack=1 << 20, guard=4096):
    libc, word = ctypes.CDLL(None), ctypes.c_size_t
    libc.mmap.restype = word
    start = libc.mmap(None, word(guard + stack + size), 3, 0x22, -1, word(0))  # private, anonymous
    libc.mprotect(word(start), guard, 0)
    ctypes.memset(start + guard + stack, 1, size)
    attributes = ctypes.create_string_buffer(64)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstack(attributes, word(start + guard), word(stack))
    libc.pthread_create(ctypes.byref(word()), attributes, libc.pause, None)


def make_mixture(mib):
    """Dict rows, instances, bytes, numpy arrays and fragmented arenas, largest first."""
    import numpy

    global ROWS, USERS, BLOBS, MATRICES, SURVIVORS
    ROWS = [{"id": 1000 + i, "name": f"name {i}", "score": i / 3} for i in range(mib * 1100)]
    USERS = [Plain(i) for i in range(mib * 2300)]
    BLOBS = [os.urandom(2000 + i % 4000) for i in range(mib * 45)]
    MATRICES = [numpy.ones(mib * 1600) for _ in range(10)]
    SURVIVORS = [f"{i:0200}" for i in range(mib * 600)][::500]


def make_rows(count):
    """Five objects each."""
    first = 1000 + len(ROWS)
    ROWS.extend(
        {"id": i, "name": f"user {i}", "score": i / 3, "owner": Plain(i)}
        for i in range(first, first + count)
    )


def time_guppy():
    import guppy

    start = time.monotonic()
    str(guppy.hpy().heap().bytype)
    return time.monotonic() - start


def serve_flask():
    """Answers its own requests over loopback for ever, and keeps a session for each."""
    import http.client
    import logging

    import flask
    from werkzeug.serving import make_server

    global SESSIONS
    SESSIONS = collections.deque(maxlen=2000)
    app = flask.Flask("shop")

    @app.route("/<int:user>")
    def page(user):
        SESSIONS.append({"user": user, "headers": dict(flask.request.headers)})
        return flask.render_template_string("{% for i in range(9) %}{{ i }}{% endfor %}")

    def request(user):
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        connection.request("GET", f"/{user}")
        assert connection.getresponse().read() == b"012345678"
        connection.close()

    def keep_asking():
        while True:
            request(0)

    gc.enable()
    logging.disable()
    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for user in range(300):
        request(user)
    threading.Thread(target=keep_asking, daemon=True).start()


def answer(value):
    # The cache of attributes keeps some names alive, until others chance to displace them.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    print(json.dumps(value), flush=True)


def serve():
    gc.disable()
    print("ready", os.getpid(), flush=True)
    for line in sys.stdin:
        try:
            code = compile(line, "request", "eval")
        except SyntaxError:
            code = compile(line, "request", "exec")
        answer(eval(code, globals()))


serve()
