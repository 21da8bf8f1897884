"""What the default budget costs programs under load, and how good its estimates are.

The truth is the work done times the calls for each unit of work, from a run with --exact.
BENCH_ROUNDS, BENCH_SECONDS and BENCH_LOADS (names, with commas) change the defaults.
"""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.figures import heading, row
from bench.loads import Flask, Load, Loop, Puma, Redis, SlowSqlite, Sqlite, Work
from bench.peers import start_bpftrace

from harness import ALLOCATORS, LIBRARIES, Host

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "10"))
SECONDS = float(os.environ.get("BENCH_SECONDS", "4"))
WARM_UP = 1  # spends the first allowance, which the promise leaves out
LOADS: dict[str, Callable[[Host], Load]] = {
    "redis": Redis,
    "flask": Flask,
    "puma": Puma,
    "sqlite3": Sqlite,
    "slow sqlite3": SlowSqlite,
    "bare loop": lambda host: Loop(host, "churn 0"),
    "light loop": lambda host: Loop(host, "churn 200"),
    "heavy loop": lambda host: Loop(host, "churn 4000"),
    "bursts": lambda host: Loop(host, "pace 200000 16"),
}


@dataclass
class Result:
    work: Work  # after the warm-up
    units: float
    fields: Counter[str]
    shares: dict[int, float]


def profile(host: Host, load: Load, seconds: float, *options: str) -> Result:
    snoop = host.snoop("stacks", *options, "-p", load.pid)
    units = load.drive(WARM_UP).units
    work = load.drive(seconds)
    fields: Counter[str] = Counter()
    sizes: Counter[int] = Counter()
    for process in snoop.report()["processes"]:
        for name in ("calls", "bytes"):
            low, high = process.get(f"{name}_interval", [process[name]] * 2)
            fields.update({name: process[name], f"{name} low": low, f"{name} high": high})
        for size in process["sizes"]:
            sizes[size["min"]] += size["calls"]
    return Result(
        work,
        units + work.units,
        fields,
        {size: calls / fields["calls"] for size, calls in sizes.items()},
    )


def report_cost(alone: list[Work], results: list[Result], exact: Result, peer: Work) -> None:
    # Each run is set against the runs without probes on either side of it.
    loss = median(
        1 - 2 * r.work.rate / (a.rate + b.rate)
        for r, a, b in zip(results, alone, alone[1:], strict=False)
    )
    row(
        "throughput lost",
        f"{loss:6.1%}   (--exact {1 - exact.work.rate / alone[0].rate:.0%}, bpftrace {1 - peer.rate / alone[0].rate:.0%})",
        "at most 3%",
        loss <= 0.03,
    )
    if alone[0].p99_ms:
        rise = median(r.work.p99_ms or 0 for r in results) - median(
            work.p99_ms or 0 for work in alone
        )
        row("p99 rise", f"{rise:+6.2f} ms", "at most 1 ms", rise <= 1)


def report_accuracy(results: list[Result], exact: Result, is_slow: bool) -> None:
    for name in ("calls", "bytes"):
        truths = [result.units * exact.fields[name] / exact.units for result in results]
        errors = [r.fields[name] / truth - 1 for r, truth in zip(results, truths, strict=True)]
        bounds = [(r.fields[f"{name} low"], r.fields[f"{name} high"]) for r in results]
        held = sum(low <= truth <= high for (low, high), truth in zip(bounds, truths, strict=True))
        span = median(high / max(low, 1) for low, high in bounds)
        most = 0.05 if is_slow else 0.2
        row(
            f"{name}: error",
            f"{median(errors):+6.1%}   ({min(errors):+.1%} to {max(errors):+.1%})",
            f"within {most:.0%}",
            max(abs(error) for error in errors) <= most,
        )
        row(
            f"{name}: interval",
            f"holds {held} of {len(results)}, spans {span:.2f}x",
            "9 in 10, at most 2x",
            held >= 0.9 * len(results) and span <= 2,
        )
    gap = max(
        abs(r.shares.get(size, 0) - share) for r in results for size, share in exact.shares.items()
    )
    row("histogram shares", f"{100 * gap:6.1f} points off at most", "within 3", gap <= 0.03)


def run() -> None:
    for name in os.environ.get("BENCH_LOADS", ",".join(LOADS)).split(","):
        with tempfile.TemporaryDirectory() as folder, Host() as host:
            copies = [
                Path(shutil.copy(library, folder))
                for library in (LIBRARIES / "libc.so.6", ALLOCATORS["jemalloc"])
            ]
            host.prefix = ["env", f"LD_LIBRARY_PATH={folder}"]
            load = LOADS[name](host)
            host.prefix = []
            stop_bpftrace = start_bpftrace(host, *copies)
            load.drive(WARM_UP)
            peer = load.drive(2)
            stop_bpftrace()
            exact = profile(host, load, 2, "--exact")
            load.drive(WARM_UP)
            alone, results = [load.drive(SECONDS)], []
            for _ in range(ROUNDS):
                results.append(profile(host, load, SECONDS))
                alone.append(load.drive(SECONDS))
        rate = median(work.rate for work in alone) * exact.fields["calls"] / exact.units
        heading(f"`stacks` under the default budget: {name}, {rate / 1e6:.2f} M calls/s")
        report_cost(alone, results, exact, peer)
        report_accuracy(results, exact, rate < 300_000)
