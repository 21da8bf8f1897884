"""Builds programs, moves their symbols about, and reads the names that heapsnoop gives their frames."""

import re
import subprocess
from pathlib import Path

from harness import LIBRARIES, SOURCES, children_of, only

SIZE = 2001


def tool(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def compile_to(program, source, *flags, compiler="gcc"):
    program.parent.mkdir(parents=True, exist_ok=True)
    usual = ("-O2", "-g", "-fno-builtin", "-Wl,--build-id")
    tool(compiler, *usual, *flags, source, "-o", program, cwd=SOURCES)
    return program


def place(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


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


def make_root(folder):
    """The files of a container."""
    for path in (LIBRARIES / "libc.so.6", Path("/lib64/ld-linux-x86-64.so.2")):
        place(folder / path.relative_to("/"), path.read_bytes()).chmod(0o755)
    (folder / "tmp").mkdir()
    return folder


def contain(host, root, *command, user=0):
    """Its root is a mount that only it has, and its pid is 1."""
    script = 'mount --bind "$0" "$0" && exec chroot "$@"'
    puppet = host.puppet(
        *("unshare", "--mount", "--pid", "--fork", "sh", "-c", script, root),
        *(f"--userspec=+{user}:+{user}", "--groups=", root, *command),
    )
    (puppet.pid,) = children_of(puppet.process.pid)
    return puppet


def see_as_debug_folder(host, folder):
    """From now on, what the host starts has this in place of /usr/lib/debug."""
    (folder / "mount-point/debug").mkdir(parents=True)
    script = """[ -d /usr/lib/debug ] || mount -t overlay -o "lowerdir=$0/mount-point:/usr/lib" none /usr/lib
        mount --bind "$0" /usr/lib/debug && exec "$@" """
    host.prefix = ["unshare", "--mount", "sh", "-c", script, folder]
