"""Native frames get their functions, lines and inlined calls from a program's own symbols and DWARF."""

import lzma
import re
import shutil
import struct

import pytest
from symbols import (
    SIZE,
    SYMBOLS_ONLY,
    WHOLE,
    chain,
    compile_to,
    is_nameless,
    place,
    places,
    profile,
    see_as_debug_folder,
    stack_of,
    tool,
)

from harness import SOURCES, names, notices, only, processes

pytestmark = pytest.mark.builder


@pytest.mark.parametrize(
    "build",
    [
        "gcc",
        "gcc -gdwarf-4 -no-pie",
        "gcc -gdwarf64",
        "gcc -flto",
        "gcc -gz=zlib",
        "gcc -gz=zlib-gnu",
        "clang-22 -std=gnu23",
        "clang-22 -std=gnu23 -gdwarf-4 -ffunction-sections -Wl,--gc-sections",
    ],
)
def test_a_call_at_the_end_of_an_inlined_function(host, tmp_path, build):
    compiler, *flags = build.split()
    process = profile(
        host, compile_to(tmp_path / "program", "inlined.c", *flags, compiler=compiler)
    )
    assert process["exited"] and places(process) == WHOLE


@pytest.mark.parametrize("compiler", ["g++", "clang++-22"])
def test_inlined_cxx_functions_are_qualified(host, tmp_path, compiler):
    program = compile_to(tmp_path / "program", "inlined.cc", compiler=compiler)
    assert places(profile(host, program)) == chain(
        "inlined.cc",
        "shop::Shelf<char>::fill",
        "shop::(anonymous namespace)::Clerk::stock",
        "shop::open",
        "main",
    )


@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
def test_inlined_rust_functions_are_qualified(host, tmp_path):
    flags = ("-O", "-g", "-Csymbol-mangling-version=v0", "-o", tmp_path / "program")
    tool("rustc", *flags, SOURCES / "inlined.rs")
    assert places(profile(host, tmp_path / "program"), 2) == chain(
        "inlined.rs", "<inlined::shop::Shelf>::fill", "inlined::shop::open", inlined=1
    )


def test_dwarf_names_a_function_that_has_no_symbol(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c")
    tool("objcopy", "--strip-symbol=outer", program)
    assert places(profile(host, program)) == WHOLE


def test_no_frame_takes_a_neighbours_name(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c", "-g0")
    tool("objcopy", "--strip-symbol=outer", program)
    process = profile(host, program)
    assert is_nameless(process) and names(stack_of(process))[1] == "main"


@pytest.mark.parametrize("link_flag", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_an_overwritten_program_takes_no_names_from_its_successor(host, tmp_path, link_flag):
    program = compile_to(tmp_path / "program", "inlined.c", link_flag)
    other = compile_to(tmp_path / "other", "inlined.c", link_flag, "-Douter=other")
    report = host.profile("stacks", "sh", "-c", '"$0" && cp "$1" "$0"', program, other)
    assert is_nameless(only(report, comm="program"))


def test_short_programs_keep_their_lines(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c")
    for number in range(50):
        shutil.copy(program, f"{program}{number}")
    report = host.profile("stacks", "sh", "-c", 'for p in "$0"?*; do "$p"; done', program)
    runs = [p for p in processes(report) if p["comm"].startswith("program")]
    assert [places(p) for p in runs] == [WHOLE] * 50


def names_for(host, tmp_path, symbols):
    """What functions with these symbols are shown as."""
    source = '#include "workload.h"\n'
    for index, symbol in enumerate(symbols):
        source += f'FRAME void *f{index}(void) __asm__("{symbol}");\n'
        source += f"void *f{index}(void) {{ return keep(malloc({SIZE + index})); }}\n"
    source += f"int main(void) {{ {''.join(f'f{i}();' for i in range(len(symbols)))} }}\n"
    path = place(tmp_path / "symbols.c", source.encode())
    process = profile(host, compile_to(tmp_path / "program", path, f"-I{SOURCES}"))
    return [names(stack_of(process, SIZE + index))[0] for index in range(len(symbols))]


def test_symbols_are_shown_as_in_the_source(host, tmp_path):
    shown = {
        "_ZN4shop5ShelfIiE4fillEm": "shop::Shelf<int>::fill",
        "_ZN4shop4openEv.isra.0.cold": "shop::open",
        "_ZN4shop4wideE" + "Pi" * 1000: "shop::wide",
        "_ZN4shop5Shelf4fill17h0123456789abcdefE": "shop::Shelf::fill",
        "_ZN4shop16Bin$LT$a..b$GT$s3new17h0123456789abcdefE.llvm.123": "shop::Bin<a::b>s::new",
        "_RNvNtCs1234_4shop5shelf4fill": "shop::shelf::fill",
        "_RINvCs1234_4shop4fillhEB2_.llvm.45": "shop::fill::<u8>",
        "a.cold": "a",
        "b.part.0": "b",
        "c.constprop.0.isra.0": "c",
        "d.lto_priv.0": "d",
        "e.cold.1": "e",
        "main.init.0": "main.init.0",
        "main.part": "main.part",
        "_Znot_mangled": "_Znot_mangled",
    }
    assert names_for(host, tmp_path, list(shown)) == list(shown.values())


def test_hostile_symbols(host, tmp_path):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    doubling = "_Z1fI1pIiiE" + "".join(f"S0_IS{d}_S{d}_E" for d in digits[1:]) + "Evv"
    silent_loop = "_RNvC1a1bINvC1a1bFGzzzzzzzzzz_EuE"
    deep = "_Z1fI" + "P" * 3000 + "iEvv"
    shown = names_for(host, tmp_path, [doubling, silent_loop, deep, "x" * 100_000])
    assert shown[0].startswith("f<p<int, int>, p<p<int, int>, ") and len(shown[0]) == 4096
    assert shown[1] in (silent_loop, "a::b")  # the second if libiberty has a limit of its own
    assert shown[2:] == [deep, "x" * 4096]


@pytest.mark.parametrize("debug_files", ["installed", "hidden"])
def test_the_public_alias_is_chosen(host, tmp_path, debug_files):
    program = compile_to(tmp_path / "program", "inlined.c")
    if debug_files == "hidden":
        see_as_debug_folder(host, tmp_path / "empty")
    assert names(stack_of(profile(host, program), 10))[:2] == ["strdup", "main"]


def add_minidebug(program, packed):
    section = place(program.with_name("packed"), packed)
    tool("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={section}", program)


def test_minidebuginfo(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c", "-g0")
    tool("objcopy", "--only-keep-debug", program, tmp_path / "symbols")
    add_minidebug(program, lzma.compress((tmp_path / "symbols").read_bytes()))
    assert places(profile(host, program), 2) == SYMBOLS_ONLY


def test_minidebuginfo_that_unpacks_to_too_much(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c", "-g0")
    add_minidebug(program, lzma.compress(program.read_bytes() + bytes(130 << 20), preset=0))
    assert is_nameless(profile(host, program))


def section_of(program, name):
    """Its offset and size."""
    listing = tool("readelf", "--wide", "--sections", program)
    found = re.search(rf" {re.escape(name)} +PROGBITS +\w+ (\w+) (\w+)", listing)
    return int(found[1], 16), int(found[2], 16)


def test_dwarf_that_claims_to_be_huge(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c", "-gz=zlib")
    content = bytearray(program.read_bytes())
    struct.pack_into("<Q", content, section_of(program, ".debug_info")[0] + 8, 1 << 40)
    program.write_bytes(content)
    report = host.profile("stacks", program)
    assert (places(only(report), 2), notices(report)) == (SYMBOLS_ONLY, ["names_missing"])


def test_damaged_dwarf(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.cc", compiler="g++")
    count = 0
    for name in ("info", "abbrev", "line", "str", "line_str", "rnglists"):
        start, size = section_of(program, f".debug_{name}")
        for at in (*range(0, size, size // 20 + 1), size - 1):
            content = bytearray(program.read_bytes())
            content[start + at] ^= 0xFF
            place(tmp_path / f"program{count}", content).chmod(0o755)
            count += 1
    report = host.profile("stacks", "sh", "-c", 'for p in "$0"?*; do "$p"; done', program)
    runs = [p for p in processes(report) if p["comm"].startswith("program")]
    real = [[f["function"] for f in stack_of(p)["frames"] if "inlined" not in f][:2] for p in runs]
    assert real == [["shop::open", "main"]] * count
