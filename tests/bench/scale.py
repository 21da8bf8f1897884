"""What heapsnoop itself takes on a host with many processes, and what it does to fork.

It runs in a PID namespace, where each process needs links of its own. `make bench-vm` runs it in a
guest, where there is one link for each file, but where emulation inflates every time.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from bench.figures import heading, row

from harness import IN_GUEST, WORKLOADS, Host, Namespace, descriptor_details

SECONDS = 6
Result = TypeVar("Result")


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def own_bytes(pid: int, field: str) -> int:
    """A figure of its status, less the BPF maps that it has mapped."""
    (whole,) = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    views = re.findall(r"bpf-map\n(?:.*\n)*?Rss:\s+(\d+)", smaps)
    return (int(whole) - sum(map(int, views))) * 1024


def maps_bytes(pid: int) -> int:
    maps = re.findall(r"memlock:\s+(\d+)\nmap_id:\s+(\d+)", descriptor_details(pid))
    return sum({number: int(size) for size, number in maps}.values())


def memory_bytes(pid: int) -> int:
    """Its own peak, and its BPF maps."""
    return own_bytes(pid, "VmHWM") + maps_bytes(pid)


def populate(world: Host, count: int) -> None:
    """Every tenth process allocates 100 times a second, and one without pause."""
    puppet = WORKLOADS / "puppet"
    script = f"""for i in $(seq {count}); do
        if [ $((i % 10)) = 0 ]; then {puppet} 'trickle' & else {puppet} 'rest 3600000' & fi
    done; echo ready 0; wait"""
    world.puppet("sh", "-c", script)
    world.puppet().do("churn 1000")


def measure(world: Host, count: int, command: str) -> None:
    populate(world, count)
    forker = world.puppet()

    def longest_fork_ms(action: Callable[[], Result]) -> tuple[Result, float]:
        forker.do("time-forks")
        result = action()
        return result, forker.do("stop") / 1e6

    _, alone = longest_fork_ms(lambda: time.sleep(SECONDS))
    start = time.monotonic()
    snoop, attaching = longest_fork_ms(
        lambda: world.snoop(command, "--format", "text", "-i", "1s", "-n", "10")
    )
    ready = time.monotonic() - start
    time.sleep(2)
    before = cpu_seconds(snoop.pid)
    _, steady = longest_fork_ms(lambda: time.sleep(SECONDS))
    share = (cpu_seconds(snoop.pid) - before) / SECONDS
    memory = memory_bytes(snoop.pid) / (1 << 20)
    start = time.monotonic()
    _, detaching = longest_fork_ms(snoop.stop)

    row("heapsnoop's CPU", f"{share:6.1%} of a core", "at most 2%", share <= 0.02)
    row("its memory, maps included", f"{memory:6.0f} MiB", "at most 256", memory <= 256)
    row("to live probes; to its exit", f"{ready:6.2f} s; {time.monotonic() - start:.2f} s")
    row(
        "longest fork",
        f"{alone:6.2f} ms alone; attach {attaching:.2f}; steady {steady:.2f}; detach {detaching:.2f}",
    )


def run() -> None:
    for count in (100, 1000):
        for command in ("top", "stacks"):
            heading(
                f"`{command}` over {count} processes, with links for each {'file' if IN_GUEST else 'process'}"
            )
            with Host() if IN_GUEST else Namespace() as world:
                measure(world, count, command)
