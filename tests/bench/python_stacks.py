"""What Python's frames add to a hit, and how soon a Python process is first shown."""

import time
from statistics import median

from bench.figures import heading, row

from harness import PYTHONS, SOURCES, Host, only, wait_until

ROUNDS = 5
DEPTH = 30
CALLS = 100_000


def hit_costs(python: str) -> dict[tuple[str, int], float]:
    """Nanoseconds for one allocation, by command and by the depth of the Python stack."""
    times: dict[tuple[str, int], list[int]] = {}
    with Host() as host:
        target = host.puppet(PYTHONS[python], SOURCES / "depths.py")
        for command in ["hist", "stacks"] * ROUNDS:
            snoop = host.snoop(command, "--exact", "-p", target.pid)
            for depth in (1, DEPTH, 1, DEPTH):
                times.setdefault((command, depth), []).append(target.do(f"{depth} {CALLS}"))
            process = only(snoop.report())
            assert round(process["calls"] / CALLS) == 4 and not process["lost"]
            if command == "stacks":
                kinds = [[f["kind"] for f in stack["frames"]] for stack in process["stacks"][:2]]
                assert sorted(frames.count("python") for frames in kinds) == [1, DEPTH]
    return {key: median(values) for key, values in times.items()}


def first_view(python: str) -> float:
    """From starting heapsnoop to named Python frames on its output."""
    with Host() as host:
        target = host.puppet(PYTHONS[python], SOURCES / "depths.py")
        target.send(f"{DEPTH} {10**10}")
        start = time.monotonic()
        snoop = host.snoop("stacks", "-i", "100ms", "-p", target.pid)
        wait_until(lambda: '"descend"' in snoop.text())
        seconds = time.monotonic() - start
    return seconds


def run() -> None:
    heading(f"What {DEPTH} Python frames add to a hit: over one frame; over no walk at all")
    for python in PYTHONS:
        cost = hit_costs(python)
        added = cost["stacks", DEPTH] - cost["stacks", 1]
        walk = cost["stacks", DEPTH] - cost["hist", DEPTH]
        row(python, f"{added:5.0f} ns; {walk:5.0f} ns", "at most 1,000 ns", added <= 1000)
    heading("The first view of a Python process, with -i 100ms")
    for python in PYTHONS:
        seconds = median(first_view(python) for _ in range(3))
        row(python, f"{seconds:5.2f} s", "within 1 s", seconds <= 1)
