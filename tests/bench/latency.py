"""How long a user waits for heapsnoop, and the memory that it takes on one target."""

import os
import pty
import select
import termios
import time
from statistics import median

from bench.figures import heading, row
from bench.scale import memory_bytes, populate

from harness import HEAPSNOOP, PATIENCE, SOURCES, WORKLOADS, Host, Namespace

ROUNDS = 5
MOST_MIB = 64
MOST_TO_REPORT = 0.3
MOST_TO_ANSWER = 0.05
# They move, sort, group, open and close a row, and filter. Each changes the screen.
KEYS = [b"j", b"j", b"k", b"s", b"S", b"g", b"g", b"g", b"\n", b"\n", b"/", b"p", b"\b", b"\n"]
TARGETS: dict[str, tuple[list[object], str, float]] = {
    "C": ([WORKLOADS / "puppet"], "pace 1000 64", 0.3),
    "Python": (["/usr/bin/python3", SOURCES / "appender.py"], "serve 200000", 1.0),
}


def measure(host: Host, command: str, pid: int, seconds: float = 0.3) -> tuple[float, float, float]:
    start = time.monotonic()
    snoop = host.snoop(*command.split(), "-p", pid)
    to_probes = time.monotonic() - start
    time.sleep(seconds)
    mib, start = memory_bytes(snoop.pid) / 2**20, time.monotonic()
    snoop.stop()
    return to_probes, time.monotonic() - start, mib


def drawn(terminal: int) -> float:
    """When the next burst of output ends."""
    assert select.select([terminal], [], [], PATIENCE)[0], "top drew nothing"
    while select.select([terminal], [], [], 0.02)[0]:
        os.read(terminal, 1 << 16)
        last = time.monotonic()
    return last


def keys(world: Host) -> None:
    populate(world, 1000)
    terminal, inner = pty.openpty()
    termios.tcsetwinsize(inner, (50, 160))
    world.start(HEAPSNOOP, "top", env={"TERM": "xterm"}, stdin=inner, stdout=inner, stderr=inner)
    for _ in range(4):  # until the screen is open, and has had figures
        drawn(terminal)
    waits = []
    for key in KEYS * 20:
        start = time.monotonic()
        os.write(terminal, key)
        waits.append(drawn(terminal) - start)
    row(
        "a key in top, 1,000 processes",
        f"{median(waits) * 1e3:.1f} ms; the worst of {len(waits)}, {max(waits) * 1e3:.0f} ms",
        f"at most {MOST_TO_ANSWER * 1e3:g} ms",
        max(waits) <= MOST_TO_ANSWER,
    )


def run() -> None:
    with Namespace() as world:
        heading("From a key to the screen")
        keys(world)
    heading("One target: to live probes; from Ctrl-C to the exit; memory, maps included")
    for name, (program, load, most) in TARGETS.items():
        with Host() as host:
            target = host.puppet(*program)
            target.do(load)
            for command in ("top", "hist", "stacks"):
                runs = [measure(host, command, target.pid) for _ in range(ROUNDS)]
                to_probes, to_report, mib = (median(run[i] for run in runs) for i in range(3))
                row(
                    f"{command}, {name}",
                    f"{to_probes:.2f} s; {to_report:.2f} s; {mib:.0f} MiB",
                    f"at most {most:g} s; {MOST_TO_REPORT} s; {MOST_MIB} MiB",
                    to_probes <= most and to_report <= MOST_TO_REPORT and mib <= MOST_MIB,
                )
