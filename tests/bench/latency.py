"""How long a user waits for heapsnoop on one target, and the memory that it then takes."""

import time
from statistics import median

from bench.figures import heading, row
from bench.scale import memory_bytes

from harness import SOURCES, WORKLOADS, Host

ROUNDS = 5
MOST_MIB = 64
MOST_TO_REPORT = 0.3
TARGETS: dict[str, tuple[list[object], str, float]] = {
    "C": ([WORKLOADS / "puppet"], "pace 1000 64", 0.3),
    "Python": (["/usr/bin/python3", SOURCES / "appender.py"], "serve 200000", 1.0),
}


def measure(host: Host, command: str, pid: int) -> tuple[float, float, float]:
    start = time.monotonic()
    snoop = host.snoop(command, "-p", pid)
    to_probes = time.monotonic() - start
    time.sleep(0.3)
    mib, start = memory_bytes(snoop.pid) / 2**20, time.monotonic()
    snoop.stop()
    return to_probes, time.monotonic() - start, mib


def run() -> None:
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
