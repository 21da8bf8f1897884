"""What `triage --watch` costs a service, and how long a ranking takes."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench.figures import heading, row
from bench.loads import Flask, Load, Redis
from bench.scale import memory_bytes
from containers import inside, make_cgroup

from harness import WORKLOADS, Host, Namespace, children_of

ROUNDS = 9
CGROUPS = 200


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def watched(name: str, start: Callable[[Host], Load]) -> None:
    with Host() as host:
        cgroup = make_cgroup(host, 1 << 30)
        load = start(host)
        for pid in (load.pid, *children_of(load.pid)):
            (cgroup / "cgroup.procs").write_text(str(pid))
        load.drive(1)
        ratios, shares, rates = [], [], [load.drive(1).rate]
        for _ in range(ROUNDS):
            snoop = host.snoop("triage", "--watch", "--cgroup", cgroup)
            load.drive(1.2)  # while it reads the debug files for its first stacks
            used, began = cpu_seconds(snoop.pid), time.monotonic()
            rate = load.drive(1).rate
            shares.append((cpu_seconds(snoop.pid) - used) / (time.monotonic() - began))
            mib = memory_bytes(snoop.pid) / 2**20
            snoop.stop()
            rates.append(load.drive(1).rate)
            ratios.append(2 * rate / (rates[-1] + rates[-2]))
    cost = 100 * (1 - median(ratios))
    row(name, f"{cost:5.1f}% of its throughput", "at most 1%", cost <= 1)
    row("  heapsnoop itself", f"{100 * median(shares):5.1f}% of a CPU, {mib:.0f} MiB")


def ranking() -> None:
    heading(f"A ranking of {CGROUPS} cgroups, of which 0.5 s is the wait for growth")
    with Host() as host, Namespace() as alone:
        pod = make_cgroup(host, 8 << 30)
        for _ in range(CGROUPS):
            host.puppet(*inside(make_cgroup(host, 64 << 20, pod)), WORKLOADS / "filler")
        times = []
        for _ in range(5):
            began = time.monotonic()
            report = json.loads(alone.run("triage", "--format", "json")[0])
            times.append(time.monotonic() - began)
            assert sum(pod.name in entry["cgroup"] for entry in report["cgroups"]) == CGROUPS
    row("from start to end", f"{median(times):.2f} s", "under 1 s", median(times) < 1)


def run() -> None:
    heading("What triage --watch costs a service, after its first second")
    watched("redis", Redis)
    watched("Flask under gunicorn", Flask)
    ranking()
