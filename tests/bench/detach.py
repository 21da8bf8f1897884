"""How long heapsnoop takes to exit when it has probes in many files."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from bench.figures import heading, row

from harness import IN_GUEST, LIBRARIES, Host, Namespace, breakpoints, wait_until

COPIES = 30
ROUNDS = 5


def start_on_copies(world: Host) -> list[int]:
    """Each process maps a C library of its own, as in as many container images."""
    folder = Path(world.enter_context(tempfile.TemporaryDirectory()))
    pids = []
    for number in range(COPIES):
        (own := folder / str(number)).mkdir()
        copy = shutil.copy(LIBRARIES / "libc.so.6", own)
        pids.append(world.puppet(env={"LD_LIBRARY_PATH": own}).outer_pid)
        assert str(copy) in Path(f"/proc/{pids[-1]}/maps").read_text()
    return pids


def time_exit(world: Host, pids: list[int]) -> tuple[float, float]:
    """The seconds from SIGINT to the exit, and to the last breakpoint's removal."""
    snoop = world.snoop("stacks", "--exact")
    wait_until(lambda: all(map(breakpoints, pids)), "probes in every process")
    start = time.monotonic()
    snoop.stop()
    exited = time.monotonic() - start
    wait_until(lambda: not any(map(breakpoints, pids)), "the probes to go")
    return exited, time.monotonic() - start


def run() -> None:
    heading(f"Exit, with {COPIES} processes on {COPIES} copies of the C library")
    with Host() if IN_GUEST else Namespace() as world:
        pids = start_on_copies(world)
        exits, clean = zip(*(time_exit(world, pids) for _ in range(ROUNDS)), strict=True)
    row("from SIGINT to the exit", f"{statistics.median(exits):6.2f} s; at worst {max(exits):.2f}")
    row("until seen to have no breakpoint", f"{statistics.median(clean):6.2f} s")
