"""What one call costs with every call counted, beside the floor and bpftrace."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench.figures import heading, row
from bench.peers import start_bpftrace

from harness import ALLOCATORS, BUILD, LIBRARIES, Host, Puppet, only, under

ROUNDS = 5
Tool = Callable[[Host, Puppet, Path], Callable[[], object]]


def nothing(host: Host, target: Puppet, library: Path) -> Callable[[], object]:
    return lambda: None


def floor(host: Host, target: Puppet, library: Path) -> Callable[[], object]:
    plan = only(json.loads(host.run("doctor", "--format", "json", "-p", target.pid)[0]))
    (probes,) = (file["probes"] for file in plan["files"] if file["path"] == str(library))
    (offset,) = (probe["offset"] for probe in probes if probe["function"] == "malloc")
    return host.puppet(BUILD / "tests/bench/floor", target.pid, library, offset).process.communicate


def heapsnoop(command: str) -> Tool:
    def attach(host: Host, target: Puppet, library: Path) -> Callable[[], object]:
        snoop = host.snoop(command, "--exact", "-p", target.pid)

        def check() -> None:
            process = only(snoop.report())
            if command == "stacks":
                stack = process["stacks"][0]
                assert stack["complete"] and len(stack["frames"]) == 12
                assert under(process, "descend")[0] > 0.99 * process["calls"]

        return check

    return attach


def bpftrace(host: Host, target: Puppet, library: Path) -> Callable[[], object]:
    return start_bpftrace(host, library)


TOOLS = {
    "alone": nothing,
    "floor": floor,
    "hist --exact": heapsnoop("hist"),
    "stacks --exact": heapsnoop("stacks"),
    "bpftrace": bpftrace,
}


def measure(original: Path) -> dict[tuple[str, int], float]:
    """The nanoseconds that each tool adds to a call, with one thread and with two."""
    times: dict[tuple[str, int], list[float]] = {}
    with Host() as host, tempfile.TemporaryDirectory() as folder:
        # A private copy, since bpftrace probes every user of a file.
        library = Path(shutil.copy(original, folder))
        target = host.puppet(BUILD / "tests/bench/pairs", env={"LD_PRELOAD": library})
        for _ in range(ROUNDS):
            for name, tool in TOOLS.items():
                detach = tool(host, target, library)
                count = int(1e11 / target.do("1 20000"))
                for threads in (1, 2, 1, 2):
                    times.setdefault((name, threads), []).append(
                        target.do(f"{threads} {count}") / 1000
                    )
                detach()
    return {
        (name, n): median(values) - median(times["alone", n]) for (name, n), values in times.items()
    }


def run() -> None:
    for allocator, library in (
        ("glibc", LIBRARIES / "libc.so.6"),
        ("jemalloc", ALLOCATORS["jemalloc"]),
    ):
        heading(
            f"Cost of one malloc in {allocator}, 12 frames deep (ns, times the floor; then with two threads)"
        )
        cost = measure(library)
        floor_ns = cost["floor", 1]
        targets = {
            "hist --exact": ("at most 1.3x the floor", 1.3 * floor_ns),
            "stacks --exact": ("at most bpftrace", cost["bpftrace", 1])
            if allocator == "glibc"
            else ("at most 2.4x the floor", 2.4 * floor_ns),
        }
        for name in list(TOOLS)[1:]:
            target, most = targets.get(name, ("", float("inf")))
            row(
                name,
                f"{cost[name, 1]:6.0f} ns {cost[name, 1] / floor_ns:5.2f}x",
                target,
                cost[name, 1] <= most,
            )
        rises = {name: cost[name, 2] / cost[name, 1] - 1 for name in list(TOOLS)[1:]}
        for name, rise in rises.items():
            target = "at most 25 points over the floor" if name in targets else ""
            met = not target or rise <= rises["floor"] + 0.25
            row(f"{name}, two threads", f"{cost[name, 2]:6.0f} ns {rise:+6.0%}", target, met)
