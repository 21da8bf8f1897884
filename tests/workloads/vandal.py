"""Puts its first argument into every name that it has. Each line is a number of blocks to keep."""

import ctypes
import os
import sys
from pathlib import Path

mark, folder = sys.argv[1], Path(sys.argv[2])
Path("/proc/self/comm").write_text(f"{mark}comm", "utf-8")
(folder / f"{mark}tmpfs").write_bytes(bytes(8 << 20))
native = ctypes.CDLL(str(folder / f"{mark}module")).enter
Kind = type(f"{mark}type", (), {"__slots__": [f"slot{i}" for i in range(50)]})
globals()[f"{mark}holder"] = []


def grow(count):
    for _ in range(count):
        copy = "".join([mark, "value" * 9])
        globals()[f"{mark}holder"].append((Kind(), native(300), copy))


grow.__code__ = grow.__code__.replace(
    co_name=f"{mark}function", co_qualname=f"{mark}function", co_filename=f"{mark}file"
)
grow(5000)
print("ready", os.getpid(), flush=True)
for line in sys.stdin:
    grow(int(line))
    print(0, flush=True)
