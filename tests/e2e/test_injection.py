"""The sampler enters and leaves a target without harm, or is refused with a reason."""

import json
import os
import random
import signal
import subprocess
import time

import pytest
from samplers import (
    EVERY_BLOCK,
    LIBRARY_NAMES,
    assert_steady,
    build_for,
    hooks,
    launch,
    mappings,
    preload,
    refusal,
    samplers,
    start_steadfast,
)

from harness import (
    HEAPSNOOP,
    IN_GUEST,
    PATIENCE,
    WORKLOADS,
    breakpoints,
    calls_of_size,
    children_of,
    only,
    processes,
    read_line,
    under,
    wait_until,
    wait_until_stopped,
)

pytestmark = pytest.mark.budgeted
builder = pytest.mark.builder

ALL_WORK = ["epoll", "malloc", "malloc", "compute", "fork", "dlopen", "signals"]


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
    hooked = hooks(puppet.pid)
    os.kill(snoop.pid, signal.SIGTSTP)
    wait_until_stopped(snoop.pid)
    assert hooks(puppet.pid) == breakpoints(puppet.pid) == 0
    puppet.do("alloc 100 3000")
    os.kill(snoop.pid, signal.SIGCONT)
    wait_until(lambda: hooks(puppet.pid) == hooked, "the hooks to come back")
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
    assert injector.wait(3 * PATIENCE) == 0 and len(samplers(target.pid)) == 1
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
        (
            ("setpriv", "--groups", ",".join(map(str, range(10**9, 10**9 + 3000)))),
            "confine",
            "seccomp",
        ),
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
def test_hooks_from_birth_outlast_ctrl_z(host):
    target = host.puppet(HEAPSNOOP, "hist", "-o", "/dev/null", "--", WORKLOADS / "wary")
    first = target.process.pid
    os.kill(first, signal.SIGTSTP)
    wait_until_stopped(first)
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
