"""Workloads that several tests share, and what they are known to do."""

import os
import re
import shutil
import subprocess

from harness import IN_GUEST, PYTHONS

# The size that each function of family.c asks for
FAMILY = {
    "by_malloc": 101,
    "by_malloc_of_nothing": 0,
    "by_calloc": 102,
    "by_realloc_of_null": 103,
    "by_reallocarray": 104,
    "by_memalign_small": 105,
    "by_memalign_large": 106,
    "by_aligned_alloc": 128,
    "by_posix_memalign_small": 107,
    "by_posix_memalign_large": 108,
    "by_valloc": 109,
    "by_pvalloc": 110,
    "by_realloc_in_place": 199,
    "by_realloc_moving": 300000,
    "by_turns_from_one_place": 112,
}
# For objects.py
# Arenas that chance to cross a 16 GiB boundary take a 128K node of pymalloc's tree straight from
# malloc, which no hook counts.
FIXED_ADDRESSES = ("setarch", "--addr-no-randomize")
KINDS = ["ints", "strings", "tuples", "instances", "dicts", "lists", "bytes"]
ENV = {"PYTHONHASHSEED": "0", "OBJECT_COUNT": 5000 if IN_GUEST else 50000}


def altered_python(tmp_path, symbol, offset, value):
    """A copy of Debian's Python, in which a byte of a symbol's data differs."""
    copy = shutil.copy(os.path.realpath(PYTHONS["debian"]), tmp_path / "python3")
    table = subprocess.check_output(["objdump", "-hT", copy], text=True)
    address, section = re.search(rf"(\w+) g +DO (\S+).* {symbol}\n", table).groups()
    start, place = re.search(rf" {section} +\w+ +(\w+) +\w+ +(\w+)", table).groups()
    with open(copy, "r+b") as file:
        file.seek(int(address, 16) - int(start, 16) + int(place, 16) + offset)
        file.write(bytes([value]))
    return copy
