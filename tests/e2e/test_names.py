"""Native frames get their functions, lines and inlined calls, wherever those are recorded."""

import contextlib
import http.server
import json
import lzma
import os
import re
import shutil
import stat
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from harness import LIBRARIES, SOURCES, children_of, names, only, processes, wait_until

pytestmark = pytest.mark.builder

SIZE = 2001
BUILD_ID = "5eed" * 10
BY_ID = f"usr/lib/debug/.build-id/{BUILD_ID[:2]}/{BUILD_ID[2:]}.debug"
WITH_ID = f"-Wl,--build-id=0x{BUILD_ID}"
NOBODY = 65534


def tool(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def compile_to(program, source, *flags, compiler="gcc"):
    program.parent.mkdir(parents=True, exist_ok=True)
    tool(compiler, "-O2", "-g", "-fno-builtin", *flags, source, "-o", program, cwd=SOURCES)
    return program


def place(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def split(program, debug, *flags):
    """Strips a program, and links it to a file with what was stripped."""
    debug.parent.mkdir(parents=True, exist_ok=True)
    tool("objcopy", "--only-keep-debug", *flags, program, debug)
    tool("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
    return debug


def chain(source, *functions, inlined=2):
    """The frames that are expected, each at the line that is marked with its name."""
    lines = (SOURCES / source).read_text().splitlines()
    marked = {line.partition("// at: ")[2]: number for number, line in enumerate(lines, 1)}
    return [
        (function, str(SOURCES / source), marked[re.split(r"\W", function)[-1]], depth < inlined)
        for depth, function in enumerate(functions)
    ]


WHOLE = chain("inlined.c", "innermost", "middle", "outer", "main")
SYMBOLS_ONLY = [("outer", None, None, False), ("main", None, None, False)]


def stack_of(process, size=SIZE):
    (stack,) = (s for s in process["stacks"] if s["bytes"] == size * s["calls"])
    return stack


def places(process, depth=4):
    return [
        (frame["function"], frame.get("file"), frame.get("line"), frame.get("inlined", False))
        for frame in stack_of(process)["frames"][:depth]
    ]


def is_nameless(process):
    frame = stack_of(process)["frames"][0]
    expected = f"{Path(frame['module']).name}+{frame['offset']:#x}"
    return places(process, 1) == [(expected, None, None, False)]


def profile(host, program):
    return only(host.profile("stacks", program))


def codes(report):
    return [notice["code"] for notice in report["notices"]]


@pytest.fixture
def root(tmp_path):
    """The files of a container."""
    for path in (LIBRARIES / "libc.so.6", Path("/lib64/ld-linux-x86-64.so.2")):
        place(tmp_path / "root" / path.relative_to("/"), path.read_bytes()).chmod(0o755)
    (tmp_path / "root/tmp").mkdir()
    return tmp_path / "root"


def contain(host, root, *command, user=0):
    """Its root is a mount that only it has, and its pid is 1."""
    script = 'mount --bind "$0" "$0" && exec chroot "$@"'
    puppet = host.puppet(
        *("unshare", "--mount", "--pid", "--fork", "sh", "-c", script, root),
        *(f"--userspec=+{user}:+{user}", "--groups=", root, *command),
    )
    (puppet.pid,) = children_of(puppet.process.pid)
    return puppet


def profile_contained(host, root):
    """By the time that names are looked up, the container and its files have gone."""
    puppet = contain(host, root, "/app/program", "wait")
    keeper = host.puppet()
    snoop = host.snoop("stacks", "--exact", "-p", f"{puppet.pid},{keeper.pid}")
    puppet.send("go")
    puppet.process.wait()
    shutil.rmtree(root)
    return only(snoop.report(), pid=puppet.pid)


def see_as_debug_folder(host, folder):
    """From now on, what the host starts has this in place of /usr/lib/debug."""
    (folder / "mount-point/debug").mkdir(parents=True)
    script = """[ -d /usr/lib/debug ] || mount -t overlay -o "lowerdir=$0/mount-point:/usr/lib" none /usr/lib
        mount --bind "$0" /usr/lib/debug && exec "$@" """
    host.prefix = ["unshare", "--mount", "sh", "-c", script, folder]


# Lines and inlined calls


@pytest.mark.parametrize(
    "build",
    [
        "gcc",
        "gcc -gdwarf-4 -no-pie",
        "gcc -gdwarf64",
        "gcc -flto",
        "gcc -gz=zlib",
        "gcc -gz=zlib-gnu",
        "clang",
        "clang -gdwarf-4 -ffunction-sections -Wl,--gc-sections",
    ],
)
def test_a_call_at_the_end_of_an_inlined_function(host, tmp_path, build):
    compiler, *flags = build.split()
    process = profile(
        host, compile_to(tmp_path / "program", "inlined.c", *flags, compiler=compiler)
    )
    assert process["exited"] and places(process) == WHOLE


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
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


# Symbols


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


# Debug files


@pytest.mark.parametrize(
    "path, link_flag",
    [
        (BY_ID, WITH_ID),
        ("app/program.debug", WITH_ID),
        ("app/.debug/program.debug", "-Wl,--build-id=none"),
        ("usr/lib/debug/app/program.debug", "-Wl,--build-id=none"),
    ],
)
def test_a_compressed_debug_file_in_a_container(host, root, path, link_flag):
    program = compile_to(root / "app/program", "inlined.c", link_flag)
    split(program, root / path, "--compress-debug-sections=zlib")
    assert places(profile_contained(host, root)) == WHOLE


@pytest.mark.slow
def test_names_outlast_the_retiring_of_a_file(host, root):
    split(compile_to(root / "app/program", "inlined.c", WITH_ID), root / BY_ID)
    puppet, keeper = contain(host, root, "/app/program", "wait"), host.puppet()
    snoop = host.snoop("stacks", "--exact", "-p", f"{puppet.pid},{keeper.pid}")
    inodes = {path.stat().st_ino for path in (root / "app/program", root / BY_ID, root / "tmp")}
    device = root.stat().st_dev

    def has_let_go():
        with contextlib.suppress(FileNotFoundError):
            held = [path.stat() for path in Path(f"/proc/{snoop.pid}/fd").iterdir()]
            return not any(file.st_dev == device and file.st_ino in inodes for file in held)

    assert not has_let_go()
    puppet.send("go")
    wait_until(has_let_go, "the container's files to be closed")
    shutil.rmtree(root)
    assert places(only(snoop.report(), pid=puppet.pid)) == WHOLE


def test_the_hosts_debug_file_serves_a_container(host, root, tmp_path):
    split(compile_to(root / "app/program", "inlined.c", WITH_ID), tmp_path / BY_ID)
    see_as_debug_folder(host, tmp_path / "usr/lib/debug")
    assert places(profile_contained(host, root)) == WHOLE


@pytest.mark.parametrize("link_flag", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_another_builds_debug_file_is_passed_over(host, tmp_path, link_flag):
    program = compile_to(tmp_path / "program", "inlined.c", link_flag)
    right = split(program, tmp_path / "program.debug").rename(tmp_path / "right")
    compile_to(tmp_path / "program.debug", "inlined.c", link_flag, "-Douter=other")
    assert is_nameless(profile(host, program))
    place(tmp_path / ".debug/program.debug", right.read_bytes())
    assert places(profile(host, program)) == WHOLE


def share_with_dwz(program, shared, link):
    shared.parent.mkdir(parents=True, exist_ok=True)
    tool("dwz", "-m", shared, "-M", link, program, shutil.copy(program, f"{program}.twin"))


@pytest.mark.parametrize("link", ["/usr/lib/debug/.dwz/shared", "../../.dwz/shared"])
def test_a_dwz_file_in_a_container(host, root, link):
    program = compile_to(root / "app/program", "inlined.c", WITH_ID)
    share_with_dwz(program, root / "usr/lib/debug/.dwz/shared", link)
    split(program, root / BY_ID)
    assert places(profile_contained(host, root)) == WHOLE


@pytest.mark.parametrize("trap", ["fifo", "device", "symlink", "climbing symlink", "loop"])
def test_what_is_no_debug_file_of_the_containers(host, root, tmp_path, trap):
    outside = split(compile_to(root / "app/program", "inlined.c", WITH_ID), tmp_path / "debug")
    for path in (root / BY_ID, root / "app/debug"):
        path.parent.mkdir(parents=True, exist_ok=True)
        if trap == "fifo":
            os.mkfifo(path)
        elif trap == "device":
            os.mknod(path, stat.S_IFCHR, os.stat("/dev/zero").st_rdev)
        else:
            targets = {"symlink": outside, "loop": path.name}
            path.symlink_to(targets.get(trap, os.path.relpath(outside, path.parent)))
    assert is_nameless(profile_contained(host, root))


@pytest.mark.parametrize("kind", ["file", "fifo"])
def test_a_dwz_link_does_not_reach_the_host(host, root, tmp_path, kind):
    shared = tmp_path / "shared"
    share_with_dwz(compile_to(root / "app/program", "inlined.c"), shared, shared)
    if kind == "fifo":
        shared.unlink()
        os.mkfifo(shared)
    assert places(profile_contained(host, root), 2) == WHOLE[2:]


def test_split_dwarf_is_not_opened(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c", "-gsplit-dwarf")
    (part,) = tmp_path.glob("*.dwo")
    part.unlink()
    os.mkfifo(part)
    assert places(profile(host, program), 2) == [("outer", *WHOLE[0][1:3], False), WHOLE[3]]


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
    assert (places(only(report), 2), codes(report)) == (SYMBOLS_ONLY, ["names_missing"])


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


# debuginfod


@pytest.fixture
def server(tmp_path):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            server.may_answer.wait()
            content = server.files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.files, server.may_answer = [], {}, threading.Event()
        server.may_answer.set()
        server.env = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": tmp_path / "cache",
            "no_proxy": "*",
            "LSAN_OPTIONS": "detect_leaks=0",  # libdebuginfod 0.188 leaks a buffer for each request
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_answer.set()
        server.shutdown()


ASKING = ("--exact", "--debuginfod")
REQUEST = f"/buildid/{BUILD_ID}/debuginfo"


def test_debuginfod_is_asked_only_on_request(host, tmp_path, server):
    program = compile_to(tmp_path / "program", "inlined.c", WITH_ID)
    share_with_dwz(program, tmp_path / "served/shared", "/nowhere")
    shared_id = re.search(r"Build ID: (\w+)", tool("readelf", "-n", tmp_path / "served/shared"))[1]
    server.files[f"/buildid/{shared_id}/debuginfo"] = (tmp_path / "served/shared").read_bytes()
    server.files[REQUEST] = split(program, tmp_path / "served/debug").read_bytes()

    assert is_nameless(only(host.profile("stacks", program, env=server.env)))
    assert server.asked == []
    report = host.profile("stacks", program, options=ASKING, env=server.env)
    assert (places(only(report)), codes(report), server.asked.count(REQUEST)) == (WHOLE, [], 1)


def test_debuginfod_serves_another_build(host, tmp_path, server):
    server.files[REQUEST] = compile_to(tmp_path / "other", "inlined.c").read_bytes()
    program = compile_to(tmp_path / "program", "inlined.c", WITH_ID, "-s")
    assert is_nameless(only(host.profile("stacks", program, options=ASKING, env=server.env)))


def test_debuginfod_does_not_answer(host, tmp_path, server):
    server.may_answer.clear()
    program = compile_to(tmp_path / "program", "inlined.c", "-g0")
    env = server.env | {"DEBUGINFOD_TIMEOUT": 1}
    report = host.profile("stacks", program, options=ASKING, env=env)
    assert (places(only(report), 2), codes(report)) == (SYMBOLS_ONLY, ["debuginfod_failed"])
    assert len(server.asked) <= 1


def test_debuginfod_needs_a_server(host, tmp_path):
    command = ("stacks", "--debuginfod", "--", "touch", tmp_path / "ran")
    _, errors = host.run(*command, env={"DEBUGINFOD_URLS": ""}, status=1)
    assert "set DEBUGINFOD_URLS" in errors and not (tmp_path / "ran").exists()


# Generated code

CALL_OFFSET = 5  # the last byte of the call in generated.c


@pytest.fixture
def jit(host, root):
    compile_to(root / "generated", "generated.c", "-fno-omit-frame-pointer")
    puppet = contain(host, root, "/generated", user=NOBODY)
    puppet.code, puppet.map = puppet.do(0), root / "tmp/perf-1.map"
    return puppet


def test_a_perf_map_that_grows_and_is_written_anew(host, jit):
    snoop = host.snoop("stacks", "--exact", "-i", "50ms", "-p", jit.pid)
    sizes = iter(range(SIZE, 2 * SIZE))

    def name_after(text, mode="a"):
        with open(jit.map, mode) as file:
            file.write(text)
        os.chown(jit.map, NOBODY, NOBODY)
        jit.do(size := next(sizes))

        def stacks():
            return [s for p in snoop.periods() for s in only(p)["stacks"] if s["bytes"] == size]

        first, generated, caller = names(wait_until(stacks)[0])[:3]
        assert (first, caller) == ("allocate", "main")
        return generated

    code = jit.code
    assert name_after(f"{code:x} 5 ends before\n") == f"[jit]+{code + CALL_OFFSET:#x}"
    assert name_after(f"{code:x} 8 JS:*first app.js:1:2\n") == "JS:*first app.js:1:2"
    assert name_after(f"{code - 16:#x} 0x100 around\n{code:x} 8 half writ") == "around"
    assert name_after("ten\n") == "half written"
    assert name_after(f"{code:x} 2 left\n{code + 6:x} 9 right\n") == "half written"
    junk = f"nonsense\n{code:x}\n{code:x} {2**64 - 1:x} wraps\n{code:x} 8 \n{'0' * 100_000} 1 x\n"
    assert name_after(junk) == "half written"
    assert name_after(f"{code:x} 8 \x1b[2J\n") == r"\x1b[2J"
    assert name_after(f"{code:x} 8 anew\n" + "1 1 other\n" * 20_000, "w") == "anew"


@pytest.mark.parametrize(
    "state, is_read",
    [
        ("root's", True),
        ("huge", True),
        ("another user's", False),
        ("stale", False),
        ("symlink", False),
        ("fifo", False),
    ],
)
def test_a_perf_map_that_is_written_at_the_end(host, jit, state, is_read):
    snoop = host.snoop("stacks", "--exact", "-p", jit.pid)
    jit.do(SIZE)
    with open(jit.map, "w") as file:
        file.seek(1 << 40 if state == "huge" else 0)
        file.write(f"\n{jit.code:x} 8 compiled\n")
    if state == "another user's":
        os.chown(jit.map, 1234, 1234)
    elif state == "stale":
        os.utime(jit.map, (1, 1))
    elif state == "symlink":
        jit.map.symlink_to(jit.map.rename(jit.map.with_name("other")).name)
    elif state == "fifo":
        jit.map.unlink()
        os.mkfifo(jit.map)
    jit.process.stdin.close()
    expected = "compiled" if is_read else f"[jit]+{jit.code + CALL_OFFSET:#x}"
    assert names(stack_of(only(json.loads(snoop.wait()))))[1] == expected
