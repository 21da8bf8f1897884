"""How long the naming of stacks holds up a report."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.figures import heading, row

from harness import SOURCES, Host, only

UNITS, SITES = 100, 34  # a site has three stacks
MAIN = r"""
#include <cstdio>
#include <vector>
std::vector<void (*)()> sites;
// A caller for each unit, or the stacks of its copies would be merged as the same source lines.
template <int Unit> __attribute__((noinline)) void run_from()
{
    for (int site = 0; site < SITES; site++)
        sites[Unit * SITES + site]();
    if constexpr (Unit + 1 < UNITS)
        run_from<Unit + 1>();
}
int main()
{
    for (const char *line : {"ready 0", "done"}) {
        puts(line), fflush(stdout), getchar();
        run_from<0>();
    }
}
"""


def build(folder: Path, compiler: str) -> Path:
    unit, program = folder / "unit.o", folder / "large"
    flags = [compiler, "-std=c++23", "-O2", "-g", f"-DSITES={SITES}", f"-DUNITS={UNITS}"]
    source = Path(__file__).with_name("sites.cc")
    subprocess.run([*flags, "-c", source, "-o", unit], check=True)
    (folder / "main.cc").write_text(MAIN)
    subprocess.run([*flags, folder / "main.cc", *[unit] * UNITS, "-o", program], check=True)
    return program


def measure(host: Host, name: str, program: Path) -> None:
    """Plain text shows ten stacks, but all are named before any is chosen."""
    seconds = {}
    for form in ("text", "json"):
        puppet = host.puppet(program)
        snoop = host.snoop("stacks", "--exact", "--format", form, "-p", puppet.pid)
        puppet.ask("go")
        start = time.monotonic()
        output = snoop.stop()
        seconds[form] = time.monotonic() - start
    stacks = only(json.loads(output))["stacks"]
    frames = [frame for stack in stacks for frame in stack["frames"]]
    addresses = {frame["offset"] for frame in frames if "line" in frame}
    row(
        f"{name}, {program.stat().st_size >> 20} MiB",
        f"{seconds['text']:5.2f} s; {seconds['json']:.2f} s as JSON; {len(stacks)} stacks, "
        f"{len(addresses)} addresses with lines, {len(frames)} frames",
        "10,000 in 2 s",
        len(addresses) >= 10_000 and max(seconds.values()) <= 2,
    )


def first_python_view(host: Host) -> None:
    python = host.start(sys.executable, SOURCES / "json_loop.py", stdout=subprocess.DEVNULL)
    time.sleep(0.5)
    start = time.monotonic()
    host.run("stacks", "--native", "-d", "100ms", "-p", python.pid)
    seconds = time.monotonic() - start
    row("Python, a whole run of 0.1 s", f"{seconds:5.2f} s", "at most 1 s", seconds <= 1)


def run() -> None:
    heading("From the interrupt to the end of the report")
    with Host() as host, tempfile.TemporaryDirectory() as folder:
        for compiler in ("clang++-22", "g++"):
            with Host() as inner:
                measure(inner, compiler, program := build(Path(folder), compiler))
        packed = program.with_name("packed")
        subprocess.run(["objcopy", "--compress-debug-sections", program, packed], check=True)
        measure(host, "g++, compressed", packed)
        first_python_view(host)
