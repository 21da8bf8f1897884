"""The sampler counts exactly, estimates fairly, and leaves its target as it was."""

import json
import os
import random
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from test_counts import FAMILY
from test_python import ENV, KINDS

from harness import (
    ALLOCATORS,
    HEAPSNOOP,
    IN_GUEST,
    PATIENCE,
    PYTHONS,
    SOURCES,
    WORKLOADS,
    breakpoints,
    calls_of_size,
    children_of,
    notices,
    only,
    processes,
    read_line,
    under,
    wait_until,
)

pytestmark = pytest.mark.budgeted
builder = pytest.mark.builder
EVERY_BLOCK = ("--exact", "--inject")
LIBRARY_NAMES = ["glibc", "musl", *ALLOCATORS]
ALL_WORK = ["epoll", "malloc", "malloc", "compute", "fork", "dlopen", "signals"]


def build_for(allocator, program):
    return WORKLOADS / (f"{program}-musl" if allocator == "musl" else program)


def preload(allocator):
    return {"LD_PRELOAD": ALLOCATORS[allocator]} if allocator in ALLOCATORS else {}


def launch(host, allocator, command, program, *arguments, options=()):
    settings = [f"{name}={value}" for name, value in preload(allocator).items()]
    settings += ["NO_PVALLOC=1"] if allocator == "jemalloc" else []
    report = host.profile(command, "env", *settings, program, *arguments, options=options)
    return only(report, comm=program.name[:15])


def sizes(process):
    return [
        (row["layer"], row["min"], row["calls"], row["bytes"])
        for row in process["sizes"]
        if row["layer"] != "mmap" and row["calls"]
    ]


def mappings(pid):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, mode, offset, _, _, *name = line.split()
        yield *(int(end, 16) for end in span.split("-")), mode, int(offset, 16), "".join(name[:1])


def samplers(pid):
    return [range(m[0], m[1]) for m in mappings(pid) if m[4] == "/memfd:heapsnoop-sampler"]


def hooks(pid):
    """How many words of a process's files lead to the sampler, or have changed in a symbol table."""
    (code,) = samplers(pid)
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, mode, offset, name in mappings(pid):
            if "x" in mode or "r" not in mode or not name.startswith("/") or "memfd" in name:
                continue
            content = os.pread(memory.fileno(), end - start, start)
            if offset == 0:
                count += not content.startswith(Path(name).read_bytes()[: end - start])
            else:
                count += sum(word in code for (word,) in struct.iter_unpack("Q", content))
    return count


def refusal(process):
    assert process["method"] != "sampler"
    (message,) = (n["message"] for n in process["notices"] if n["code"] == "no_sampler")
    return message


def start_steadfast(host, *kinds, allocator="glibc"):
    env = {"PLUGIN": WORKLOADS / "plugin_one.so"} | preload(allocator)
    return host.puppet(build_for(allocator, "steadfast"), *kinds, env=env)


def assert_steady(target):
    output, _ = target.process.communicate(timeout=PATIENCE)
    assert (target.process.returncode, output.split()[:1]) == (0, [b"steady"])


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
    program = (PYTHONS[python], SOURCES / "objects.py")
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


@pytest.mark.parametrize(
    "allocator", ["glibc", *(pytest.param(name, marks=builder) for name in LIBRARY_NAMES[1:])]
)
def test_inject_detach_and_again(host, allocator):
    puppet = host.puppet(build_for(allocator, "puppet"), env=preload(allocator))
    descriptors = sorted(os.listdir(f"/proc/{puppet.pid}/fd"))
    for count in (100, 70):
        snoop = host.snoop("stacks", "--inject", "-p", puppet.pid)
        assert hooks(puppet.pid) > 0
        puppet.do(f"leak {count} 3000")
        process = only(snoop.report())
        assert (process["method"], process["calls"], process["notices"]) == ("sampler", count, [])
        assert (process["live_blocks"], under(process, "leak")[0]) == (count, count)
        assert hooks(puppet.pid) == 0 and puppet.do("alloc 10 10") == 10
    assert sorted(os.listdir(f"/proc/{puppet.pid}/fd")) == descriptors
    wait_until(lambda: breakpoints(puppet.pid) == 0, "the breakpoints to go")


@builder
def test_a_running_process_is_left_alone_by_default(host):
    puppet = host.puppet()
    host.snoop("leaks", "-p", puppet.pid).stop()
    assert not samplers(puppet.pid)


@builder
def test_libraries_forks_and_execs_of_an_injected_process(host):
    puppet = host.puppet()
    puppet.do(f"load {WORKLOADS}/plugin_one.so")
    snoop = host.snoop("hist", "--inject", "-p", puppet.pid)
    puppet.do("call 11 70000")
    puppet.do(f"load {WORKLOADS}/plugin_two.so")
    puppet.do("call 13 70000")
    child = puppet.do("fork")
    puppet.do("alloc 17 70000")
    puppet.send("exec")
    read_line(puppet.process.stdout)
    wait_until(lambda: samplers(child) and hooks(child) > 3, "the new program to be hooked")
    puppet.do("alloc 19 70000")
    os.kill(child, signal.SIGKILL)
    read_line(puppet.process.stdout)
    report = snoop.report()
    assert [calls_of_size(p, 70000) for p in processes(report, pid=puppet.pid)] == [24]
    assert sorted(calls_of_size(p, 70000) for p in processes(report, pid=child)) == [17, 19]
    assert hooks(puppet.pid) == 0


@builder
def test_ctrl_z_takes_the_hooks_out(host):
    puppet = host.puppet()
    snoop = host.snoop("hist", "--inject", "-p", puppet.pid)
    puppet.do("alloc 5 3000")
    os.kill(snoop.pid, signal.SIGTSTP)
    wait_until(lambda: ") T " in Path(f"/proc/{snoop.pid}/stat").read_text(), "heapsnoop to stop")
    assert hooks(puppet.pid) == breakpoints(puppet.pid) == 0
    puppet.do("alloc 100 3000")
    os.kill(snoop.pid, signal.SIGCONT)
    wait_until(lambda: hooks(puppet.pid) > 3, "the hooks to come back")
    puppet.do("alloc 7 3000")
    assert calls_of_size(only(snoop.report()), 3000) == 12


def test_a_run_after_a_killed_one(host):
    puppet = host.puppet()
    killed = host.snoop("stacks", *EVERY_BLOCK, "-p", puppet.pid)
    puppet.do("leak 50 3000")
    host.end(killed.process)
    wait_until(lambda: breakpoints(puppet.pid) == 0, "the breakpoints to go")
    assert hooks(puppet.pid) > 0 and puppet.do("alloc 1000 3000") == 1000

    snoop = host.snoop("stacks", "--inject", "-p", puppet.pid)
    puppet.do("leak 20 3000")
    process = only(snoop.report())
    assert (process["calls"], process["live_blocks"], hooks(puppet.pid)) == (20, 20, 0)


@pytest.mark.parametrize(
    "allocator,cycles",
    [("glibc", 1000), *(pytest.param(name, 100, marks=builder) for name in LIBRARY_NAMES[1:])],
)
def test_cycles_change_no_result(host, allocator, cycles):
    kinds = [kind for kind in ALL_WORK if (kind, allocator) != ("dlopen", "musl")]
    target = start_steadfast(host, *kinds, allocator=allocator)
    injector = host.start(WORKLOADS / "injector", target.pid, 20 if IN_GUEST else cycles)
    assert injector.wait(PATIENCE) == 0 and len(samplers(target.pid)) == 1
    assert_steady(target)


@builder
@pytest.mark.parametrize("kind", ["epoll", "compute", "signals", "sleep", "malloc", "fork"])
def test_the_borrowed_thread_notices_nothing(host, kind):
    target = start_steadfast(host, kind)
    assert host.start(WORKLOADS / "injector", target.pid, 100).wait(PATIENCE) == 0
    assert_steady(target)


@pytest.mark.parametrize(
    "kind", ["compute", *(pytest.param(kind, marks=builder) for kind in ("signals", "sleep"))]
)
def test_sigkill_while_a_thread_is_borrowed(host, kind):
    target = start_steadfast(host, kind)
    for _ in range(8 if IN_GUEST else 60):
        injector = host.puppet(WORKLOADS / "injector", target.pid, -1)
        time.sleep(random.uniform(0, 0.1 if IN_GUEST else 0.005))
        assert injector.process.poll() is None
        host.end(injector.process)
    assert_steady(target)


@builder
@pytest.mark.slow
def test_whole_runs_that_end_in_any_way(host):
    target = start_steadfast(host, *ALL_WORK)
    start = time.monotonic()
    host.snoop("stacks", "--inject", "-p", target.pid).stop()
    life = time.monotonic() - start
    for number in [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL] * 2:
        if number == signal.SIGKILL:
            options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = host.start(HEAPSNOOP, "stacks", "--inject", "-p", target.pid, **options)
            time.sleep(random.uniform(life / 2, life))
            host.end(process)
        else:
            snoop = host.snoop("stacks", "--inject", "-p", target.pid)
            os.kill(snoop.pid, number)
            assert only(json.loads(snoop.wait()), pid=target.pid)["method"] == "sampler"
    assert_steady(target)


@builder
@pytest.mark.parametrize(
    "prefix,command,cause",
    [
        ((), "confine", "seccomp"),
        ((), "forbid-code", "MemoryDenyWriteExecute"),
        (("prlimit", "--as=1000000000"), "rest 0", "address space"),
    ],
)
def test_refusals_leave_it_on_probes(host, prefix, command, cause):
    puppet = host.puppet(*prefix, WORKLOADS / "puppet")
    if puppet.do(command):
        pytest.skip("this kernel has no such protection")
    snoop = host.snoop("hist", "--inject", "-p", puppet.pid)
    assert puppet.do("alloc 100 3000") == 100
    process = only(snoop.report())
    assert cause in refusal(process) and process["calls"] == 100 and not samplers(puppet.pid)


@builder
def test_a_process_that_another_tool_has(host):
    traced = host.puppet("strace", "-o", "/dev/null", WORKLOADS / "puppet")
    process = only(host.snoop("hist", "--inject", "-p", traced.pid).report())
    assert "another tracer" in refusal(process) and not samplers(traced.pid)

    puppet = host.puppet()
    first = host.snoop("hist", "--inject", "-p", puppet.pid)
    second = host.snoop("hist", "--inject", "-p", puppet.pid)
    puppet.do("alloc 100 3000")
    process = only(second.report())
    assert "another heapsnoop" in refusal(process) and process["calls"] == 100
    puppet.do("alloc 100 3000")
    assert only(first.report())["calls"] == 200


@builder
def test_direct_calls_stay_on_probes(host):
    static = launch(host, "glibc", "hist", WORKLOADS / "puppet-musl-static", "alloc 100 3000")
    assert "direct calls" in refusal(static) and static["calls"] == 100

    process = launch(host, "glibc", "stacks", WORKLOADS / "prefixed", options=EVERY_BLOCK)
    assert under(process, "by_malloc", "jemalloc") == (1000, 101000)
    assert under(process, "by_libc", "glibc") == (1000, 103000) and process["calls"] == 4000


@builder
def test_an_allocator_that_switches_stacks(host):
    puppet = host.puppet(env={"LD_PRELOAD": WORKLOADS / "switching.so"})
    snoop = host.snoop("hist", "--inject", "-p", puppet.pid)
    assert puppet.do("alloc 100 3000") == 100
    process = only(snoop.report())
    assert "wrapped" in refusal(process) and process["calls"] == 100


@builder
def test_go_with_cgo(host):
    target = host.puppet(WORKLOADS / "cgo")
    snoop = host.snoop("stacks", "--inject", "-p", target.pid)
    assert target.do("go") == 1000
    assert calls_of_size(only(snoop.report()), 3000) == 1000
    injector = host.start(WORKLOADS / "injector", target.pid, 100)
    while injector.poll() is None:
        assert target.do("go") == 1000
    assert injector.returncode == 0


@builder
def test_a_fork_that_overwrites_the_counts_harms_nobody(host):
    target = host.puppet(HEAPSNOOP, "hist", "-o", "/dev/null", "--", WORKLOADS / "wary")
    ((start, end),) = (m[:2] for m in mappings(target.pid) if "heapsnoop-counts" in m[4])
    assert os.stat(f"/proc/{target.pid}/map_files/{start:x}-{end:x}").st_size == end - start
    assert [target.do(letter) for letter in "asafa"] == [1] * 5
    target.process.communicate(timeout=PATIENCE)
    assert target.process.returncode == 0


@builder
def test_limits_that_are_set_after_launch(host):
    limit = "import resource as r; r.setrlimit(r.RLIMIT_AS, (200 << 20,) * 2); bytearray(50 << 20)"
    for program in (
        ("bash", "-c", "ulimit -v 150000; x=$(seq 200000)"),
        ("/usr/bin/python3", "-c", limit),
    ):
        assert host.profile("hist", *program, options=())["processes"][0]["method"] == "sampler"
    assert "mlockall" in refusal(launch(host, "glibc", "hist", WORKLOADS / "wary-locking", "a"))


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
def test_hooks_from_birth_outlast_ctrl_z(host):
    target = host.puppet(HEAPSNOOP, "hist", "-o", "/dev/null", "--", WORKLOADS / "wary")
    first = target.process.pid
    os.kill(first, signal.SIGTSTP)
    wait_until(lambda: ") T " in Path(f"/proc/{first}/stat").read_text(), "heapsnoop to stop")
    assert breakpoints(target.pid) == 0 and target.do("a")
    os.kill(first, signal.SIGCONT)
    wait_until(lambda: breakpoints(target.pid), "the probes to come back")
    assert target.do("a")


@builder
def test_hooks_from_birth_outlast_every_run(host):
    program = ("-d", "500ms", "-o", "/dev/null", "--", WORKLOADS / "wary")
    target = host.puppet(HEAPSNOOP, "hist", *program)
    assert target.do("f")
    (child,) = children_of(target.pid)
    wait_until(lambda: target.process.poll() is not None, "heapsnoop to end")
    assert target.do("a")
    snoop = host.snoop("hist", "--inject", "-p", child)
    assert target.do("a")
    process = only(snoop.report())
    assert (process["method"], process["calls"]) == ("sampler", 100) and target.do("a")


@builder
@pytest.mark.parametrize("program", ["wary-indirect", "wary-fixed"])
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_the_allocator_that_malloc_is_bound_to(host, program, allocator):
    process = launch(host, allocator, "stacks", WORKLOADS / program, "a", options=EVERY_BLOCK)
    assert process["method"] == "sampler" and process["live_bytes"] >= 1000000
    assert under(process, "main", allocator) == (100, 1000000)
