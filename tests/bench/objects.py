"""How fast `objects` reads a heap, in how much memory, and how much of it it explains.

guppy3 comes from conda-forge, through micromamba. Its interpreter holds the heaps that are timed.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.figures import heading, row

from harness import BUILD, HEAPSNOOP, SOURCES, Host, Puppet, only, read_line

MILLION = 1_000_000
OBJECTS_PER_ROW = 5  # see make_rows() in the workload


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    shows_progress: bool
    process: dict[str, Any]

    @property
    def objects(self) -> int:
        return sum(kind["count"] for kind in self.process["types"])


def census(puppet: Puppet, *options: str) -> Run:
    command = [str(HEAPSNOOP), "objects", "-p", str(puppet.pid), "--format", "json", *options]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.monotonic()
        child = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - start
        child.returncode = status
        output.seek(0)
        errors.seek(0)
        assert status == 0, errors.read()
        return Run(
            seconds,
            usage.ru_utime + usage.ru_stime,
            usage.ru_maxrss * 1024,
            b" objects\n" in errors.read(),
            only(json.load(output)),
        )


def median(puppet: Puppet, *options: str, runs: int = 3) -> Run:
    return sorted((census(puppet, *options) for _ in range(runs)), key=lambda r: r.seconds)[
        runs // 2
    ]


def evaluate(puppet: Puppet, line: str) -> Any:
    puppet.send(line)
    return json.loads(read_line(puppet.process.stdout))


def guppy_python() -> Path | None:
    prefix = BUILD / "guppy3"
    if not (prefix / "bin/python3").exists() and shutil.which("micromamba"):
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, "python=3.11", "guppy3"], check=False)
    return prefix / "bin/python3" if (prefix / "bin/python3").exists() else None


def timing(run: Run) -> str:
    return f"{run.seconds:6.2f} s ({run.cpu_seconds:.2f} s of CPU)"


def holder_rows(name: str, run: Run) -> None:
    each = run.peak_bytes / run.objects
    row(name, timing(run), "at most 5 s", run.seconds <= 5)
    row("  our memory", f"{each:6.1f} bytes an object", "at most 32", each <= 32)


def ten_million(host: Host, python: Path, has_guppy: bool) -> None:
    heading("`objects` on 10 million objects: dict rows, instances, strings, ints and floats")
    puppet = host.puppet(python, SOURCES / "heaps.py")
    evaluate(puppet, f"make_rows({10 * MILLION // OBJECTS_PER_ROW})")
    by_type = median(puppet, "--no-holders")
    row("by type", timing(by_type), "at most 0.5 s", by_type.seconds <= 0.5)
    holder_rows("with holders", median(puppet))
    if has_guppy:
        seconds = evaluate(puppet, "time_guppy()")
        ratio = seconds / by_type.seconds
        row("guppy3, by type", f"{seconds:6.2f} s, or {ratio:.0f}x", "at least 20x", ratio >= 20)
    else:
        row("guppy3, by type", "not run: install micromamba", "at least 20x", False)
    evaluate(puppet, "import random; random.shuffle(ROWS)")
    holder_rows("with holders, rows shuffled", median(puppet))


def scaling(host: Host, python: Path) -> None:
    heading("`objects` from 1 to 50 million objects, in ns an object")
    puppet = host.puppet(python, SOURCES / "heaps.py")
    costs: list[tuple[float, float]] = []
    for millions in (1, 5, 20, 50):
        while evaluate(puppet, "len(ROWS)") * OBJECTS_PER_ROW < millions * MILLION:
            evaluate(puppet, f"make_rows({MILLION // OBJECTS_PER_ROW})")
        by_type, held = median(puppet, "--no-holders"), median(puppet)
        costs.append((by_type.seconds / by_type.objects, held.seconds / held.objects))
        row(
            f"{millions} million",
            f"{costs[-1][0] * 1e9:6.0f} by type; {costs[-1][1] * 1e9:.0f} with holders",
        )
    worst = max(last / min(column) for *column, last in zip(*costs, strict=True))
    row("50 million against the best", f"{worst:6.2f}x", "linear: at most 1.5x", worst <= 1.5)
    is_due = held.seconds > 1.5
    row(
        "progress",
        f"{held.shows_progress!s:>6}",
        "past a second",
        held.shows_progress or not is_due,
    )


def explained(host: Host, name: str, line: str, least: float) -> None:
    puppet = host.puppet("/usr/bin/python3", SOURCES / "heaps.py")
    evaluate(puppet, line)
    process = census(puppet).process
    totals = {total["name"]: total["bytes"] for total in process["totals"]}
    ownerless = (totals["malloc_in_use"] + totals["pymalloc_in_use"]) / process["anonymous_bytes"]
    share = process["explained_pct"]
    row(
        f"{name}, {process['anonymous_bytes'] >> 20} MiB",
        f"{share:6.1f}%, of which {ownerless:.1%} is in blocks of no object",
        f"at least {least}%",
        share >= least,
    )


def run() -> None:
    guppy = guppy_python()
    python = guppy or Path("/usr/bin/python3")
    with Host() as host:
        ten_million(host, python, guppy is not None)
    with Host() as host:
        scaling(host, python)
    heading("The share of anonymous RSS that `objects` explains")
    with Host() as host:
        explained(host, "a mixed heap", "make_mixture(1024)", 95)
        explained(host, "Flask, serving", "serve_flask()", 90)
