"""What the sampler costs: for a call, for whole programs beside the peers, and to inject."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from bench.figures import heading, row
from bench.loads import SERVER, Flask, Load, Redis
from bench.peers import start_bpftrace, start_memleak

from harness import (
    ALLOCATORS,
    BUILD,
    HEAPSNOOP,
    LIBRARIES,
    SOURCES,
    WORKLOADS,
    Host,
    children_of,
    only,
)

ROUNDS = 5
PAIRS = 5_000_000
PYTHON = "/usr/bin/python3"
Command = Sequence[object]


def pair_costs(allocator: str) -> dict[int, tuple[float, float]]:
    """By the number of threads: nanoseconds for a pair alone, and what the sampler adds."""
    times: dict[tuple[bool, int], list[float]] = {}
    env = {"LD_PRELOAD": ALLOCATORS[allocator]} if allocator in ALLOCATORS else {}
    with Host() as host:
        target = host.puppet(BUILD / "tests/bench/pairs", env=env)
        for is_watched in [False, True] * 2:
            snoop = host.snoop("leaks", "--inject", "-p", target.pid) if is_watched else None
            for threads in (1, 2) * 2 * ROUNDS:
                picoseconds = target.do(f"{threads} {PAIRS}")
                times.setdefault((is_watched, threads), []).append(picoseconds / 1000)
            assert not snoop or only(snoop.report())["method"] == "sampler"
    return {n: (min(times[False, n]), min(times[True, n]) - min(times[False, n])) for n in (1, 2)}


def cpu_seconds(tool: Command, program: Command) -> float:
    """The time that a program takes under a tool, from its exec to its end."""
    timed = ["bash", "-c", 'TIMEFORMAT="took %3U %3S"; time "$@" > /dev/null', "-", *program]
    result = subprocess.run(list(map(str, [*tool, *timed])), capture_output=True, text=True)
    ((user, system),) = re.findall(r"took (\S+) (\S+)", result.stderr)
    if tool:
        process = max(json.loads(result.stdout)["processes"], key=lambda p: p.get("calls", 0))
        assert process["method"] == "sampler" and process["stacks"]
    return float(user) + float(system)


def whole_run(name: str, program: Callable[[int], Command], size: int, most: float) -> None:
    tool = [HEAPSNOOP, "leaks", "--format", "json", "--"]
    command = [*SERVER, *program(size)]
    runs = [(cpu_seconds([], command), cpu_seconds(tool, command)) for _ in range(ROUNDS)]
    alone, watched = min(run[0] for run in runs), min(run[1] for run in runs)
    cost = watched / alone - 1
    row(name, f"{cost:+7.1%} of {alone:.1f} s", f"at most {most:.0%}", cost <= most)


def peer(name: str, program: Command, under_peer: Command) -> None:
    if not shutil.which(str(under_peer[0])):
        row(f"  {name}", "not installed")
        return
    row(f"  {name}", f"{cpu_seconds([], under_peer) / cpu_seconds([], program) - 1:+7.0%}")


def sqlite(rows: int) -> Command:
    return ["sqlite3", "-cmd", f".parameter set @rows {rows}", "", f".read {SOURCES}/orders.sql"]


def python(script: str) -> Callable[[int], Command]:
    return lambda rounds: [PYTHON, SOURCES / script, rounds]


def whole_runs(folder: Path) -> None:
    whole_run("sqlite3", sqlite, 400_000, 0.02)
    peer("heaptrack", sqlite(200_000), ["heaptrack", "-o", folder / "trace", *sqlite(200_000)])
    # memray brings its own interpreter, so that is the one to compare it with.
    memray = Path(shutil.which("memray") or "memray")
    interpreter = memray.with_name("python3") if memray.with_name("python3").exists() else PYTHON
    detail = ["run", "--native", "--trace-python-allocators", "-q", "-f", "-o", folder / "trace"]
    for name, script, rounds in (("json", "json_loop.py", 6000), ("ast", "ast_loop.py", 160)):
        whole_run(f"Python, {name}", python(script), rounds, 0.08)
        arguments = python(script)(rounds // 10)[1:]
        peer("memray", [interpreter, *arguments], [memray, *detail, *arguments])


def cpu_per_unit(load: Load) -> float:
    def cpu_ns() -> int:
        pids = [load.pid, *children_of(load.pid)]
        tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)

    before = cpu_ns()
    units = load.drive(1).units
    return (cpu_ns() - before) / units


def server_cost(start: Callable[[Host], Load], allocator: Path) -> tuple[float, float, float]:
    """As measured, as heapsnoop shows it, and the peer's."""
    ratios, shown = [], []
    with tempfile.TemporaryDirectory() as folder, Host() as host:
        copy = Path(shutil.copy(allocator, folder))
        host.prefix = ["env", f"LD_LIBRARY_PATH={folder}"]
        load = start(host)
        host.prefix = []
        load.drive(1)
        alone = cpu_per_unit(load)
        for _ in range(ROUNDS):
            snoop = host.snoop("leaks", "--inject", "-p", load.pid)
            watched = (cpu_per_unit(load) + cpu_per_unit(load)) / 2
            processes = snoop.report()["processes"]
            assert all(p["method"] == "sampler" for p in processes)
            shown.append(sum(p["overhead_pct"] for p in processes) / 100)
            before, alone = alone, cpu_per_unit(load)
            ratios.append(2 * watched / (before + alone))
        if start is Redis:  # memleak cannot attach to jemalloc
            stop = start_bpftrace(host, copy)
        else:
            stop = start_memleak(host, children_of(load.pid)[0], copy)
        theirs = cpu_per_unit(load) / alone - 1
        stop()
    return median(ratios) - 1, median(shown), theirs


def longest_stop_ms(watch: bool) -> float:
    """As a thread finds it that does nothing but read the clock."""
    with Host() as host:
        target = host.puppet(*SERVER, "nice", "-n", "-20", WORKLOADS / "steadfast", "clock")
        options = ["--inject"] if watch else []
        host.prefix = ["taskset", "-c", "1"]
        host.snoop("leaks", *options, "-p", target.pid).stop()
        answer = target.process.communicate()[0]
    return int(answer.split()[1]) / 1e6


def run() -> None:
    heading("What the sampler adds to a malloc and its free: with one thread; with two")
    for allocator in ("glibc", *ALLOCATORS):
        (alone, one), (_, two) = pair_costs(allocator).values()
        text = f"{one:+5.2f} ns; {two:+5.2f} ns on {alone:.1f} ns"
        row(allocator, text, "at most 2 ns", max(one, two) <= 2)

    heading("CPU time of whole runs under `leaks`, with the live heap and full stacks")
    with tempfile.TemporaryDirectory() as folder:
        whole_runs(Path(folder))
    servers = ("redis", Redis, ALLOCATORS["jemalloc"]), ("Flask", Flask, LIBRARIES / "libc.so.6")
    for name, start, library in servers:
        cost, shown, theirs = server_cost(start, library)
        text = f"{cost:+7.1%} a request, shown as {shown:.1%}"
        row(f"{name}, with --inject", text, "at most 3%", cost <= 0.03)
        row("  bpftrace" if start is Redis else "  bcc memleak", f"{theirs:+7.0%}")

    heading("The longest stop of a running process: the median of the runs; the worst")
    for name, watch in (("probes alone", False), ("--inject", True)):
        stops = [longest_stop_ms(watch) for _ in range(ROUNDS)]
        target = "at most 10 ms" if watch else ""
        text = f"{median(stops):5.2f} ms; {max(stops):5.2f} ms"
        row(name, text, target, not watch or max(stops) <= 10)
