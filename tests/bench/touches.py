"""What counting first touches costs a program that does nothing but fault."""

import time
from statistics import median

from bench.figures import heading, row

from harness import WORKLOADS, Host, Puppet

ROUNDS = 7
KIB = 1 << 20


def seconds(target: Puppet) -> float:
    start = time.perf_counter()
    target.do(f"churn {KIB}")
    return time.perf_counter() - start


def run() -> None:
    heading("First touches, in a program that does nothing but fault")
    ratios = []
    with Host() as host:
        target = host.puppet("taskset", "-c", "0", WORKLOADS / "toucher")
        for _ in range(ROUNDS):
            alone = min(seconds(target), seconds(target))
            snoop = host.snoop("stacks", "--first-touch", "-p", target.pid)
            ratios.append(min(seconds(target), seconds(target)) / alone)
            snoop.stop()
    cost = median(ratios) - 1
    text = f"{cost:+.1%} on {alone / (KIB / 4) * 1e9:.0f} ns a fault"
    row("stacks --first-touch", text, "at most 5%", cost <= 0.05)
