"""The sampler counts exactly and estimates fairly."""

import subprocess

import pytest
from known import ENV, FAMILY, FIXED_ADDRESSES, KINDS
from samplers import EVERY_BLOCK, LIBRARY_NAMES, build_for, hooks, launch, preload, refusal

from harness import (
    ALLOCATORS,
    HEAPSNOOP,
    PYTHONS,
    SOURCES,
    WORKLOADS,
    calls_of_size,
    notices,
    only,
    processes,
    under,
    wait_until,
)

pytestmark = pytest.mark.budgeted
builder = pytest.mark.builder


def sizes(process):
    return [
        (row["layer"], row["min"], row["calls"], row["bytes"])
        for row in process["sizes"]
        if row["layer"] != "mmap" and row["calls"]
    ]


@builder
@pytest.mark.parametrize("allocator", LIBRARY_NAMES)
def test_each_entry_point_counts_once(host, allocator):
    program = build_for(allocator, "family")
    process = launch(host, allocator, "stacks", program, options=EVERY_BLOCK)
    assert (process["method"], process["allocators"]) == ("sampler", [allocator])
    assert not process["lost"] and not notices(process)
    for name, size in FAMILY.items():
        if name != "by_pvalloc" or allocator not in ("musl", "jemalloc"):
            first = 1000 if name in ("by_realloc_in_place", "by_realloc_moving") else 0
            assert under(process, name, allocator) == (1000 + first, 1000 * size + first * 200)
    assert process["oversize_calls"] == 6
    assert process["calls"] == sum(stack["calls"] for stack in process["stacks"])
    (kept,) = (s for s in process["stacks"] if s["calls"] == 200000)
    assert (kept["live_blocks"], kept["live_bytes"]) == (200000, 200000 * 24)
    assert process["live_blocks"] - 200000 in range(10)

    # Thinned out or not, the sizes are those that probes find.
    by_class = ("--by", "class")
    thinned = launch(host, allocator, "hist", program, options=by_class)
    probed = launch(host, allocator, "hist", program, options=("--exact", *by_class))
    assert thinned["method"] == "sampler" and sizes(thinned) == sizes(probed)


@builder
@pytest.mark.parametrize("allocator", ["glibc", *ALLOCATORS])
def test_new_counts_once_and_bad_alloc_stays_caught(host, allocator):
    process = launch(host, allocator, "stacks", WORKLOADS / "objects", options=EVERY_BLOCK)
    expected = {"take_orders": 72, "fill_crates": 333, "build_shelves": 256, "ask_politely": 444}
    for caller, size in expected.items():
        assert under(process, f"shop::{caller}", allocator) == (1000, 1000 * size)
    assert process["live_blocks"] < 10 and not process["lost"]

    # Debian's mimalloc is built as C, and aborts where it should throw.
    program = ["env", *(f"{n}={v}" for n, v in preload(allocator).items()), WORKLOADS / "objects"]
    alone = subprocess.run([*program, "fail"], capture_output=True)
    watched = subprocess.run([HEAPSNOOP, "stacks", "--", *program, "fail"], capture_output=True)
    assert watched.stdout.startswith(b"caught\n") == (alone.returncode == 0)
    assert alone.returncode == 0 or allocator == "mimalloc"


def test_a_launched_command_and_its_children(host):
    script = f"{WORKLOADS}/puppet 'alloc 100 3000' 'brood 3 5000' 'leak 7 9000'; true"
    report = host.profile("hist", "sh", "-c", script, options=())
    puppets = processes(report, comm="puppet")
    assert {process["method"] for process in puppets} == {"sampler"}
    assert sorted(process["calls"] for process in puppets) == [10, 10, 10, 107]
    assert not any(process["lost"] for process in puppets)
    assert not [n for p in puppets for n in p["notices"] if "calls to mmap" not in n["message"]]
    assert max(process["live_bytes"] for process in puppets) == 7 * 9000


@builder
def test_size_filters_are_exact(host):
    calls = [f"alloc 7 {size}" for size in (99, 100, 4096, 5000, 5001)]
    limits = ("--min-size", "100", "--max-size=5000")
    process = launch(host, "glibc", "stacks", WORKLOADS / "puppet", *calls, options=limits)
    expected = (21, 7 * 9196)
    assert (process["calls"], process["bytes"]) == under(process, "allocate_blocks") == expected


@builder
@pytest.mark.parametrize("python", PYTHONS)
def test_python_counts_are_those_of_a_hook_in_the_interpreter(host, python):
    program = (*FIXED_ADDRESSES, PYTHONS[python], SOURCES / "objects.py")
    twin = host.puppet(*program, WORKLOADS / "count_hook.so", env=ENV)
    target = host.puppet(*program, env=ENV)
    snoop = host.snoop("hist", "--inject", "-p", target.pid)
    answers = [[int(word) for word in twin.ask(kind)] for kind in KINDS]
    for kind in KINDS:
        target.ask(kind)
    process = only(snoop.report())
    assert process["method"] == "sampler" and not process["notices"] and not process["lost"]
    counted = [sum(row[column] for row in sizes(process)) for column in (2, 3)]
    assert counted == pytest.approx(
        [sum(column) for column in zip(*answers, strict=True)], rel=0.001
    )
    assert hooks(target.pid) == 0 and target.ask("ints")


@builder
@pytest.mark.parametrize("python", PYTHONS)
def test_a_launched_python_counts_as_under_probes(host, python):
    def profile(*options):
        program = (PYTHONS[python], "-S", "-c", "x = [bytes(i % 700) for i in range(5000)]")
        return only(host.profile("hist", *program, options=options, env=ENV))

    sampled, probed = profile(), profile("--exact")
    assert sampled["method"] == "sampler" and not sampled["notices"]
    assert sampled["allocators"] == probed["allocators"]
    assert sampled["calls"] == pytest.approx(probed["calls"], rel=0.002)


@builder
def test_pythons_own_choice_of_allocator(host):
    def profile(*arguments, **env):
        code = "import tracemalloc as t; t.start(); [bytes(300) for _ in range(9000)]; t.stop()"
        code += "; [bytes(300) for _ in range(1000)]"
        program = ("/usr/bin/python3", "-S", *arguments, "-c", code)
        return only(host.profile("hist", *program, options=("--by", "class"), env=env))

    for process in (profile(), profile(PYTHONMALLOC="malloc")):
        assert process["method"] == "sampler" and calls_of_size(process, 333) in range(10000, 10100)
    assert "PYTHONMALLOC" in refusal(profile(PYTHONMALLOC="debug"))
    assert "development mode" in refusal(profile("-X", "dev"))

    tracing = host.puppet("/usr/bin/python3", "-Xtracemalloc", SOURCES / "objects.py")
    assert "tracemalloc" in refusal(
        only(host.snoop("hist", "--inject", "-p", tracing.pid).report())
    )


@builder
@pytest.mark.parametrize("python", PYTHONS)
def test_tracemalloc_that_starts_over_the_hooks_and_stops_after_the_run(host, python):
    """It saves our hooks as the allocator, and puts them back when nobody is watching any more."""
    code = """if True:
        import sys, tracemalloc
        print("ready 0", flush=True)
        for line in sys.stdin:
            exec(line)
            print(len([bytes(300) for _ in range(1000)]), flush=True)"""
    target = host.puppet(PYTHONS[python], "-c", code)
    snoop = host.snoop("hist", "--inject", "-p", target.pid)
    assert target.do("tracemalloc.start()") == 1000
    snoop.stop()
    assert target.do("assert tracemalloc.get_traced_memory()[1] > 300000") == 1000
    assert target.do("tracemalloc.stop()") == 1000
    snoop = host.snoop("hist", "--inject", "--min-size=333", "--max-size=350", "-p", target.pid)
    assert target.do("pass") == 1000
    process = only(snoop.report())
    assert process["method"] == "sampler" and process["calls"] in range(1000, 1010)
    assert target.do("pass") == 1000


@builder
def test_intervals_hold_the_truth(host):
    """Each run has a seed of its own. 90% intervals fail this once in 100,000 times."""
    pattern = ["leak 3000 24", "alloc 20000 40", "leak 1 2000000"] * 20
    truth = 20 * (3000 * 24 + 2000000)
    runs = [launch(host, "glibc", "stacks", WORKLOADS / "puppet", *pattern) for _ in range(12)]
    assert {process["calls"] for process in runs} == {20 * 23001}
    intervals = [process["live_bytes_interval"] for process in runs]
    for process in runs:
        (churned,) = (
            s for s in process["stacks"] if s["frames"][0]["function"] == "allocate_blocks"
        )
        intervals.append([end * truth / (20 * 20000 * 40) for end in churned["bytes_interval"]])
    assert sum(low <= truth <= high for low, high in intervals) >= 14


@builder
def test_it_thins_out_and_comes_back(host):
    puppet = host.puppet()
    snoop = host.snoop("stacks", "--inject", "-i", "100ms", "-p", puppet.pid)
    puppet.do("churn 0")
    wait_until(lambda: any("calls_interval" in s for s in only(snoop.next_period())["stacks"]))
    calls = puppet.do("stop")

    def is_seen_whole():
        seen = len(snoop.periods())
        puppet.do("alloc 20 8")
        snoop.next_period()
        found = [under(only(period), "allocate_blocks") for period in snoop.periods()[seen:]]
        return (20, 160) in found

    wait_until(is_seen_whole)
    snoop.stop()
    periods = [only(period) for period in snoop.periods()]
    assert sum(calls_of_size(p, 40) + calls_of_size(p, 600) for p in periods) == calls


@builder
def test_more_threads_and_processes_than_slots(host):
    puppet = host.puppet()
    snoop = host.snoop("hist", "--inject", "-p", puppet.pid)
    assert puppet.do("crowd 3000 3000") and puppet.do("brood 600 70000")
    report = snoop.report()
    assert calls_of_size(only(report, pid=puppet.pid), 3000) == 30000
    assert sum(calls_of_size(process, 70000) for process in report["processes"]) == 6000
    assert not report["notices"]


@builder
def test_a_thousand_processes_at_once_are_exact(host):
    code = """if True:
        import os
        gate, opener = os.pipe()
        for _ in range(1000):
            done, teller = os.pipe()
            if not os.fork():
                os.close(opener), bytes(70000), bytes(50), os.write(teller, b"x"), os.read(gate, 1)
                os._exit(0)
            os.read(done, 1), os.close(done), os.close(teller)
        os.close(opener)
        for _ in range(1000):
            os.wait()"""
    options = ("--min-size=70033", "--max-size=70033")
    report = host.profile("hist", "/usr/bin/python3", "-S", "-c", code, options=options)
    assert sum(process["calls"] for process in report["processes"]) == 1000
    assert "sampler_full" not in notices(report)


@builder
@pytest.mark.parametrize("program", ["wary-indirect", "wary-fixed"])
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_the_allocator_that_malloc_is_bound_to(host, program, allocator):
    process = launch(host, allocator, "stacks", WORKLOADS / program, "a", options=EVERY_BLOCK)
    assert process["method"] == "sampler" and process["live_bytes"] >= 1000000
    assert under(process, "main", allocator) == (100, 1000000)


@builder
def test_probes_from_before_an_exec_give_way_to_the_sampler(host):
    # The first program is refused the sampler.
    script = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    command = [PYTHONS["debian"], "-X", "dev", "-S", "-c", script, WORKLOADS / "puppet"]
    library = f"LD_PRELOAD={ALLOCATORS['jemalloc']}"
    report = host.profile("hist", "env", library, *command, "alloc 100 3000", options=EVERY_BLOCK)
    process = only(report, comm="puppet")
    assert (process["method"], calls_of_size(process, 3000)) == ("sampler", 100)
