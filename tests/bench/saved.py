"""How long a large profile takes to save, and to report."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from bench.figures import heading, row

from harness import HEAPSNOOP, WORKLOADS, Host, only

BITS = 17  # of the path through `chains`, each of which is a stack of 39 frames
ROUNDS = 3


def ending(host: Host, command: str, *options: str | Path) -> float:
    """From the interrupt to the exit, which also collects and names the stacks."""
    puppet = host.puppet(WORKLOADS / "chains", BITS, "wait")
    snoop = host.snoop(command, "--exact", "-p", puppet.pid, *options)
    puppet.ask("go")
    start = time.monotonic()
    snoop.stop()
    return time.monotonic() - start


def reporting(*arguments: str | Path) -> float:
    def once() -> float:
        start = time.monotonic()
        subprocess.run([HEAPSNOOP, "report", *arguments], stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - start

    return min(once() for _ in range(ROUNDS))


def measure(host: Host, command: str, folder: Path) -> None:
    path = folder / f"{command}.pb.gz"
    as_text, as_file = ending(host, command, "--format", "text"), ending(host, command, "-o", path)
    counts = host.run("report", path, "--format", "json", "--by", "module")[0]
    stacks = len(
        host.run("report", path, "--format", "folded", "--weight", "calls")[0].splitlines()
    )
    assert only(json.loads(counts))["calls"] == 1 << BITS
    scale = 100_000 / stacks

    def timed(name: str, seconds: float) -> None:
        row(name, f"{seconds * scale:5.2f} s", "at most 1 s", seconds * scale <= 1)

    heading(
        f"A profile from `{command}`: {stacks} stacks in {path.stat().st_size >> 10} KiB; times for 100,000"
    )
    row(
        "from the interrupt to the file",
        f"{as_file * scale:5.2f} s; {as_text * scale:.2f} s to ten stacks as text",
    )
    timed("reading it and saving it again", reporting(path, "-o", folder / "again.pb.gz"))
    for form in ("text", "json", "csv", "folded"):
        timed(f"report as {form}", reporting(path, "--format", form, "--weight", "bytes"))
    timed("report --by line", reporting(path, "--by", "line"))
    row("report --base", f"{reporting(path, '--base', path) * scale:5.2f} s for two files")
    start = time.monotonic()
    subprocess.run(["go", "tool", "pprof", "-top", path], capture_output=True, check=True)
    row("go tool pprof -top", f"{(time.monotonic() - start) * scale:5.2f} s")


def run() -> None:
    with Host() as host, tempfile.TemporaryDirectory() as folder:
        for command in ("stacks", "leaks"):
            measure(host, command, Path(folder))
