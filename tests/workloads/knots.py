"""Ties its own frames or heap into loops. Each line names one of the functions below."""

import ctypes
import gc
import signal
import sys

SIZE = 20_001


def cell(address):
    return ctypes.c_uint64.from_address(address)


def address_of(frame):
    """From 3.11 a frame's object only points at it."""
    return (
        id(frame)
        if sys.version_info < (3, 11)
        else cell(id(frame) + object.__basicsize__ + 8).value
    )


def cells_of(address):
    return [cell(address + at) for at in range(0, 72, 8)]


def tie(copies, act):
    """Acts while its caller, or a copy of that which has yet to start, is its own caller."""
    own, caller = sys._getframe(), sys._getframe(1)
    cells = cells_of(address_of(own))
    place = [each.value for each in cells].index(address_of(caller))
    victim = address_of(caller)
    if copies:
        copy = ctypes.create_string_buffer(ctypes.string_at(victim, 256))
        victim, code = ctypes.addressof(copy), id(caller.f_code)
        for each in cells_of(victim):
            if code < each.value < code + caller.f_code.__sizeof__():
                each.value = code
    link, own_link = cells_of(victim)[place], cells[place]
    before = link.value, own_link.value
    link.value = own_link.value = victim
    result = act()
    link.value, own_link.value = before
    return result


def allocate():
    return bytes(SIZE)


def frames():
    tie(False, allocate)


def frames_that_never_start():
    tie(True, allocate)


def frames_for_good():
    tie(False, signal.pause)


def threads_for_good():
    """The second word of a thread's state is the next thread's."""
    ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
    state = ctypes.pythonapi.PyThreadState_Get()
    cell(state + 8).value = state
    tie(False, signal.pause)


def free_chunks_for_good():
    """The first few go to the thread's cache, and the rest to a fast bin."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    links = [cell(libc.malloc(24)) for _ in range(20)]
    for link in links:
        libc.free(ctypes.addressof(link))
    for index, link in enumerate(links):
        at = ctypes.addressof(link)
        link.value = at - 16 * (index >= 10) ^ at >> 12
    signal.pause()


KEPT = [[number] for number in range(1000, 3000)]
gc.disable()
print("ready 0", flush=True)
for line in sys.stdin:
    globals()[line.strip()]()
    print(0, flush=True)
