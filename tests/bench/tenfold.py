"""Whether time and memory grow faster than the job, at ten times the usual size."""

import os
import signal
import time
from collections.abc import Callable

from bench.figures import heading, row
from bench.objects import census, evaluate
from bench.scale import cpu_seconds, memory_bytes

from harness import SOURCES, WORKLOADS, Host, Namespace

MOST_EXCESS = 1.5  # over growth in proportion
Costs = tuple[float, float]  # seconds of CPU, and bytes


def until_exit(pid: int) -> Costs:
    os.kill(pid, signal.SIGINT)
    usage = os.wait4(pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def processes(host: Host, count: int) -> Costs:
    """The start and 3 s of `top`, among idle processes and one that keeps forking."""
    script = f"for i in $(seq {count}); do $0 'rest 3600000' & done; echo ready 0; wait"
    host.puppet("sh", "-c", script, WORKLOADS / "puppet-musl-static")
    host.puppet().do("time-forks")
    snoop = host.snoop("top", "--format", "text")
    time.sleep(3)
    costs = cpu_seconds(snoop.pid), memory_bytes(snoop.pid)
    snoop.stop()
    return costs


def threads(host: Host, count: int) -> Costs:
    puppet = host.puppet()
    snoop = host.snoop("leaks", "--inject", "-p", puppet.pid)
    puppet.do(f"crowd {count} 64")
    return until_exit(snoop.pid)


def stacks(host: Host, count: int) -> Costs:
    puppet = host.puppet(WORKLOADS / "chains", count.bit_length() - 1, "wait")
    snoop = host.snoop("stacks", "--exact", "--format", "pprof", "-p", puppet.pid)
    puppet.ask("go")
    return until_exit(snoop.pid)


def objects(host: Host, count: int) -> Costs:
    puppet = host.puppet("/usr/bin/python3", SOURCES / "heaps.py")
    evaluate(puppet, f"ROWS.append(memoryview(bytes(8 * {count})).cast('d').tolist())")
    run = census(puppet)
    assert run.objects > count
    return run.cpu_seconds, run.peak_bytes


def compare(measure: Callable[[Host, int], Costs], usual: int, large: int) -> None:
    costs = []
    for count in (usual, large):
        with Namespace() if measure is processes else Host() as host:
            costs.append(measure(host, count))
    row(
        f"{usual:,} and {large:,} {measure.__name__}",
        "; ".join(f"{seconds:.2f} s, {size / 2**20:.0f} MiB" for seconds, size in costs),
        f"within {MOST_EXCESS}x of linear",
        all(b / a <= MOST_EXCESS * large / usual for a, b in zip(*costs, strict=True)),
    )


def run() -> None:
    heading("heapsnoop's CPU time and memory, on a job and on a far larger one")
    compare(processes, 900, 9000)  # two descriptors each, within a limit of 20,000
    compare(threads, 100, 1000)
    compare(stacks, 1 << 17, 1 << 20)
    compare(objects, 10**7, 10**8)
