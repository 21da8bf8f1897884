"""What following every block costs on probes alone, beside bcc memleak, and the memory it takes.

BENCH_CHURN_MINUTES changes the length of the run whose memory must level off.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from bench.figures import heading, row
from bench.peers import start_memleak
from bench.scale import memory_bytes

from harness import BUILD, LIBRARIES, WORKLOADS, Host, only

ROUNDS = 3
PAIRS = 100_000
BLOCKS = 10_000_000
MOST_MIB = 600
CHURN_MINUTES = float(os.environ.get("BENCH_CHURN_MINUTES", "10"))


def pair_cost() -> None:
    heading("What is added to a malloc and its free, 12 frames deep")
    times: dict[str, list[float]] = {}
    with Host() as host, tempfile.TemporaryDirectory() as folder:
        library = Path(shutil.copy(LIBRARIES / "libc.so.6", folder))
        target = host.puppet(BUILD / "tests/bench/pairs", env={"LD_PRELOAD": library})
        tools = {
            "alone": lambda: lambda: None,
            "leaks": lambda: host.snoop("leaks", "--exact", "-p", target.pid).stop,
            "memleak": lambda: start_memleak(host, target.pid, library),
        }
        for name in list(tools) * ROUNDS:
            stop = tools[name]()
            times.setdefault(name, []).extend(target.do(f"1 {PAIRS}") / 1000 for _ in range(3))
            stop()
    ours, theirs = (median(times[name]) - median(times["alone"]) for name in ("leaks", "memleak"))
    row("bcc memleak", f"{theirs:6.0f} ns")
    row(
        "leaks --exact",
        f"{ours:6.0f} ns {ours / theirs:5.2f}x",
        "at most a quarter",
        ours <= theirs / 4,
    )


def many_blocks() -> None:
    heading(f"{BLOCKS:,} live blocks under --exact")
    with Host() as host:
        target = host.puppet(WORKLOADS / "live")
        snoop = host.snoop("leaks", "--exact", "-p", target.pid)
        for _ in range(10):
            target.do(f"many {BLOCKS // 10}")
        mib, start = memory_bytes(snoop.pid) / 2**20, time.monotonic()
        process = only(snoop.report())
    held, lost = process["live_blocks"], process["lost"].get("live_table_full", 0)
    row("held, reported as lost", f"{held:,}, {lost:,}", "all", held + lost == BLOCKS)
    row("memory, with maps", f"{mib:.0f} MiB", f"at most {MOST_MIB}", mib <= MOST_MIB)
    row("from Ctrl-C to the end", f"{time.monotonic() - start:.1f} s")


def long_churn() -> None:
    heading(f"heapsnoop's memory over {CHURN_MINUTES:g} minutes of churn and short-lived children")
    loop = 'echo ready 0; "$0" "churn 200" "rest 86400000" & while :; do "$0" "leak 50 99" "rest 200"; done'
    with Host() as host:
        snoop = host.snoop("leaks", "-i", "5s", "--", "sh", "-c", loop, WORKLOADS / "puppet")
        levels = []
        for _ in range(5):
            time.sleep(CHURN_MINUTES * 60 / 5)
            levels.append(memory_bytes(snoop.pid) / 2**20)
    text = ", ".join(f"{level:.1f}" for level in levels)
    row("after each fifth", f"{text} MiB", "level", levels[-1] <= levels[2] * 1.01)


def run() -> None:
    pair_cost()
    many_blocks()
    long_churn()
