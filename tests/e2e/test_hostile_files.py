"""Libraries that load well, but whose tables are made to be dear to read."""

import os
import re
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from assembly import function, library

pytestmark = pytest.mark.builder

MOST_KIB = 450 << 10  # with room for a sanitizer
SECTION_HEADER = 64
SHF_COMPRESSED = 0x800


# The puppet calls it, so that the library has a frame to be named.
CALLER = function("plugin_allocate", "call malloc@PLT")


class Elf:
    def __init__(self, path):
        self.path, self.bytes = path, bytearray(path.read_bytes())

    def get(self, form, at):
        return struct.unpack_from(form, self.bytes, at)[0]

    def section(self, name):
        """Where its header is."""
        first = self.get("Q", 40)
        names = self.get("Q", first + self.get("H", 62) * SECTION_HEADER + 24)
        headers = (first + i * SECTION_HEADER for i in range(self.get("H", 60)))
        wanted = name.encode() + b"\0"
        return next(
            at for at in headers if self.bytes.startswith(wanted, names + self.get("I", at))
        )

    def content(self, name):
        start, size = struct.unpack_from("QQ", self.bytes, self.section(name) + 24)
        return self.bytes[start : start + size]

    def replace(self, name, content, size=None):
        self.bytes += bytes(-len(self.bytes) % 8)
        place = (len(self.bytes), size or len(content))
        struct.pack_into("QQ", self.bytes, self.section(name) + 24, *place)
        self.bytes += content

    def hollow(self, names, size):
        """Saves it with these sections in a hole at its end."""
        start = len(self.bytes) + -len(self.bytes) % 4096
        for name in names:
            struct.pack_into("QQ", self.bytes, self.section(name) + 24, start, size)
        return self.save(start + size)

    def save(self, size=None):
        self.path.write_bytes(self.bytes)
        os.truncate(self.path, size or len(self.bytes))
        return self.path


def symbol(name_at):
    return struct.pack("IBBHQQ", name_at, 0x12, 0, 1, 0x1000, 1)


def a_register_numbered_in_millions(folder):
    return library(folder, function("malloc", ".cfi_offset 100000000, -16"))


def states_that_are_never_restored(folder):
    body = ".cfi_offset 255, -16; .rept 250000; .cfi_escape 10; .endr"
    return library(folder, function("malloc", body))


def names_with_no_end(folder):
    elf = Elf(library(folder, function("malloc")))
    elf.replace(".strtab", b"x" * (32 << 20))
    elf.replace(".symtab", symbol(1) * 500_000)
    return elf.save()


def many_allocators_with_no_malloc(folder):
    elf = Elf(library(folder, function("other")))
    elf.replace(".strtab", b"".join(b"%08drallocx\0" % i for i in range(500_000)))
    elf.replace(".symtab", b"".join(symbol(16 * i) for i in range(500_000)))
    return elf.save()


def an_index_of_gigabytes(folder):
    elf = Elf(library(folder, function("malloc")))
    elf.replace(".eh_frame_hdr", elf.content(".eh_frame_hdr"), size=3 << 29)
    return elf.save(size=2 << 30)


def tables_that_are_holes(folder):
    elf = Elf(library(folder, CALLER, "-g"))
    tables = ".symtab", ".strtab", ".dynstr", ".rela.plt", ".eh_frame", ".dynamic"
    return elf.hollow(tables, 480 << 20)


def dwarf_that_is_a_hole(folder):
    elf = Elf(library(folder, CALLER, "-g"))
    return elf.hollow([".debug_info", ".debug_line", ".debug_abbrev"], 200 << 20)


def dwarf_that_unpacks_a_thousandfold(folder):
    elf, packer = Elf(library(folder, CALLER, "-g")), zlib.compressobj()
    # After a full flush each mebibyte packs alike.
    first, next_one = (
        packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    elf.replace(".debug_info", struct.pack("IIQQ", 1, 0, 600 << 20, 1) + first + next_one * 599)
    struct.pack_into("Q", elf.bytes, elf.section(".debug_info") + 8, SHF_COMPRESSED)
    return elf.save()


def a_dwz_file_whose_section_names_are_a_hole(folder):
    shared = Elf(library(folder, CALLER, "-Wl,--build-id=0x5eed5eed", name="shared"))
    shared.hollow([".shstrtab"], 600 << 20)
    link = '.section .gnu_debugaltlink; .asciz "shared"; .byte 0x5e, 0xed, 0x5e, 0xed'
    return library(folder, CALLER + link, "-g")


def a_debug_file_of_32_bits_with_millions_of_sections(folder):
    with open(folder / "debug", "wb") as file:
        link = ["objcopy", f"--add-gnu-debuglink={file.name}", library(folder, CALLER)]
        subprocess.run(link, check=True)
        file.write(b"\x7fELF\1\1\1".ljust(16, b"\0"))
        file.write(struct.pack("<HHIIIIIHHHHHH", 3, 3, 1, 0, 0, 52, 0, 52, 0, 0, 40, 0, 0))
        file.write(struct.pack("<20xI", 3_000_000))
        file.truncate(1 << 30)
    return folder / "library"


def one_long_name_for_every_symbol(folder):
    elf = Elf(library(folder, CALLER))
    elf.replace(".strtab", b"x" * 5000)
    elf.replace(".symtab", symbol(1) * 150_000)
    return elf.save()


@pytest.mark.parametrize(
    "make",
    [
        a_register_numbered_in_millions,
        states_that_are_never_restored,
        names_with_no_end,
        many_allocators_with_no_malloc,
        an_index_of_gigabytes,
        tables_that_are_holes,
        dwarf_that_is_a_hole,
        dwarf_that_unpacks_a_thousandfold,
        a_dwz_file_whose_section_names_are_a_hole,
        a_debug_file_of_32_bits_with_millions_of_sections,
        one_long_name_for_every_symbol,
    ],
)
def test_a_hostile_library_neither_hangs_nor_exhausts(host, tmp_path, make):
    puppet = host.puppet()
    has_caller = puppet.do(f"load {make(tmp_path)}")
    assert str(tmp_path) in Path(f"/proc/{puppet.pid}/maps").read_text()
    snoop = host.snoop("stacks", "-i", "50ms", "-p", puppet.pid)
    puppet.do("call 1 100" if has_caller else "alloc 1 100")
    snoop.next_period()
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{snoop.pid}/status").read_text())
    snoop.stop()
    (tmp_path / "library").unlink()
    assert int(peak[1]) < MOST_KIB
