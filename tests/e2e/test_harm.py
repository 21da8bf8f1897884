"""Targets come to no harm, whatever happens to heapsnoop."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import (
    ALLOCATORS,
    HEAPSNOOP,
    IN_GUEST,
    LIBRARIES,
    WORKLOADS,
    breakpoints,
    calls_of_size,
    descriptor_details,
    freeze,
    notices,
    only,
    processes,
    wait_until,
    wait_until_stopped,
)

pytestmark = pytest.mark.budgeted


def test_no_program_has_a_per_cpu_stack(host):
    snoop = host.snoop("stacks", "-p", host.puppet().pid)
    ids = set(re.findall(r"prog_id:\s+(\d+)", descriptor_details(snoop.pid)))
    lines = subprocess.check_output([WORKLOADS / "private_stack", *ids], text=True).splitlines()
    found = {name: (stack, call) for name, stack, call in map(str.split, lines)}
    control, _ = found.pop("control")
    assert found.pop("steer")[0] == "task"  # its type never gets one
    assert set(found) >= {
        "on_allocation",
        "on_fork",
        "on_exec",
        "on_exit",
        "on_switch",
        "with_tail_call",
    }
    # The tail call is what protects them on other kernels than this.
    assert found == dict.fromkeys(found, ("task", "tail"))
    # The check can see such a stack, on any kernel that makes them.
    assert control == "private" or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (
        6,
        13,
    )


def test_many_threads_on_one_cpu(host):
    """Where the kernel preempts BPF programs, they must not share their working memory."""
    puppet = host.puppet("taskset", "-c", "0", WORKLOADS / "puppet")
    waker = host.puppet("taskset", "-c", "0", "nice", "-n", "-20", WORKLOADS / "puppet")
    waker.do("pace 100 8")
    snoop = host.snoop("stacks", "--exact", "-p", puppet.pid)
    for _ in range(8):
        puppet.do("churn 0")
    time.sleep(2)
    calls = puppet.do("stop")
    process = only(snoop.report())
    (stack,) = (stack for stack in process["stacks"] if stack["frames"][0]["function"] == "churn")
    assert (stack["calls"], stack["complete"], process["lost"]) == (calls, True, {})


def links_of(snoop):
    return set(re.findall(r"link_id:\s+(\d+)", descriptor_details(snoop.pid)))


@pytest.mark.builder
def test_links_last_exactly_as_long_as_their_process(host):
    """Each attach and detach holds up every fork on the host, so windows must need none."""
    hot, brief = host.puppet(), host.puppet()
    snoop = host.snoop("hist", "-i", "100ms", "-p", f"{hot.pid},{brief.pid}")
    of_both = links_of(snoop)
    brief.send("quit")
    wait_until(lambda: links_of(snoop) < of_both, "its links to be closed")
    hot.do("churn 0")
    for _ in range(3):
        wait_until(lambda: only(snoop.next_period(), pid=hot.pid)["method"] == "windows")
        assert links_of(snoop) < of_both


def start_busy_target(world):
    puppet = world.puppet()
    for load in ("churn 0", "churn 300", f"storm {WORKLOADS}/plugin_one.so"):
        puppet.do(load)
    return puppet


@pytest.mark.slow
def test_sigkill_at_random_moments(world):
    puppet = start_busy_target(world)
    start = time.monotonic()
    world.snoop("hist").stop()
    life = time.monotonic() - start
    for kill in range(6 if IN_GUEST else 200):
        process = world.start(
            HEAPSNOOP,
            "stacks",
            "-d",
            f"{life / 2:.3f}",
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        time.sleep(random.uniform(0, 1.3 * life))
        if process.poll() is None:
            world.end(process)
        assert puppet.do("alloc 10 10") == 10, f"after kill {kill}"
    assert puppet.do("stop") > 0
    world.run("doctor", "--repair", "-p", puppet.pid)
    wait_until(lambda: breakpoints(puppet.outer_pid) == 0, "the breakpoints to go")


def test_forks_execs_and_dlcloses_in_mid_switch(world):
    puppet = start_busy_target(world)
    # The more, the more switches; but a target that gets little of a CPU stays within a large one.
    budgets = iter([50, 20, 8])

    def is_switched():
        snoop = world.snoop("stacks", "--budget", next(budgets, 2), "-d", "3s")
        return only(json.loads(snoop.wait()), pid=puppet.pid)["method"] == "windows"

    wait_until(is_switched, "a run in which the target went over budget")
    assert puppet.do("stop") > 0  # the storm aborts if any child of its comes to harm
    wait_until(lambda: breakpoints(puppet.outer_pid) == 0, "the breakpoints to go")


@pytest.mark.slow
def test_attach_and_detach_under_load(host):
    puppet = start_busy_target(host)
    for round in range(5 if IN_GUEST else 100):
        snoop = host.snoop("hist", "-p", puppet.pid)
        os.kill(snoop.pid, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)[round % 3])
        assert processes(json.loads(snoop.wait()), pid=puppet.pid)
    assert puppet.do("stop") > 0
    wait_until(lambda: breakpoints(puppet.pid) == 0, "the breakpoints to go")


@pytest.mark.parametrize("options", [[], ["--exact"]])
def test_ctrl_z_leaves_targets_at_full_speed(world, options):
    puppet, idle = world.puppet(), world.puppet()
    puppet.do("churn 0")
    snoop = world.snoop("hist", "-i", "100ms", *options)
    snoop.next_period()
    os.kill(snoop.pid, signal.SIGTSTP)
    wait_until_stopped(snoop.pid)
    assert breakpoints(puppet.outer_pid) == breakpoints(idle.outer_pid) == 0

    os.kill(snoop.pid, signal.SIGCONT)
    wait_until(
        lambda: (
            idle.do("alloc 1 3000") and calls_of_size(only(snoop.periods()[-1], pid=idle.pid), 3000)
        )
    )
    assert snoop.periods()[-1]["notices"][0]["code"] == "suspended"


def test_repair_takes_out_breakpoints_that_nobody_wants(host):
    """A child that inherits breakpoints while heapsnoop is frozen is in the state that a kill can leave."""
    puppet = host.puppet()
    snoop = host.snoop("hist", "--exact", "-p", puppet.pid)
    freeze(snoop.pid)
    child = puppet.do("fork")
    assert "have a breakpoint now" in host.run("doctor", "-p", child)[0]
    assert f"pid {child}\n" in host.run("doctor", "-p", puppet.pid)[0]
    assert "no process matches" in host.run("doctor", "--comm", "no-such-name", status=1)[1]
    assert "are now out" in host.run("doctor", "--repair", "-p", child)[0]
    assert breakpoints(child) == 0 and breakpoints(puppet.pid) > 0
    assert puppet.do("alloc 10 10") == 10


@pytest.mark.parametrize("allocator", ["glibc", "jemalloc", "tcmalloc"])
def test_a_caught_bad_alloc_stays_caught(host, allocator):
    settings = [f"LD_PRELOAD={ALLOCATORS[allocator]}"] if allocator in ALLOCATORS else []
    output, _ = host.run("stacks", "--exact", "--", "env", *settings, WORKLOADS / "objects", "fail")
    assert output.startswith("caught\n") and "impossible sizes" in output


def test_a_target_under_a_strict_seccomp_filter(host):
    puppet = host.puppet()
    assert puppet.do("confine") == 0
    snoop = host.snoop("stacks", "-p", puppet.pid)
    within_allowance = 5 if IN_GUEST else 100
    assert puppet.do(f"alloc {within_allowance} 3000") == within_allowance
    assert puppet.do("alloc 1000000 8") == 1000000
    assert calls_of_size(only(snoop.report()), 3000) == within_allowance
    assert puppet.do("alloc 1 1") == 1


@pytest.mark.parametrize(
    "load,plugin,function", [("load", "mimalloc", "mi_malloc"), ("load-apart", "one", "malloc")]
)
def test_nothing_is_written_where_a_library_was(host, load, plugin, function):
    puppet = host.puppet(WORKLOADS / "puppet-by-path")
    snoop = host.snoop("hist", "--budget", "8", "-i", "100ms", "-p", puppet.pid)
    assert puppet.do(f"{load} {WORKLOADS}/plugin_{plugin}.so")
    puppet.do("alloc 1 1")
    snoop.next_period()
    puppet.do("churn 0")
    wait_until(lambda: only(snoop.next_period())["method"] == "windows")
    assert puppet.do(f"replace {function}") == 0
    later = wait_until(lambda: (process := only(snoop.next_period()))["calls"] and process)
    assert later["method"] == "windows" and puppet.do("stop")


def test_a_library_rewritten_between_two_loads(host, tmp_path):
    puppet = host.puppet()
    library = shutil.copy(ALLOCATORS["mimalloc"], tmp_path / "plugin.so")
    puppet.do(f"load {library}")
    snoop = host.snoop("hist", "-i", "100ms", "-p", puppet.pid)
    with_library, links = breakpoints(puppet.pid), links_of(snoop)
    puppet.do(f"load {WORKLOADS}/plugin_one.so")
    without = breakpoints(puppet.pid)
    # The same code, but no allocator that heapsnoop knows
    Path(library).write_bytes(ALLOCATORS["mimalloc"].read_bytes().replace(b"alloc\0", b"alloX\0"))
    wait_until(lambda: links_of(snoop) < links, "the library's link to go")
    for _ in range(1 if not IN_GUEST else 50):
        snoop.next_period()
    puppet.do(f"load {library}")
    assert breakpoints(puppet.pid) == without < with_library


def test_a_child_that_cannot_be_probed_does_not_trap(host, tmp_path):
    library = shutil.copy(LIBRARIES / "libc.so.6", tmp_path)
    puppet = host.puppet(env={"LD_LIBRARY_PATH": tmp_path})
    snoop = host.snoop("hist", "-i", "100ms", "-p", puppet.pid)
    os.utime(library, (1, 1))
    child = puppet.do("fork")
    wait_until(lambda: breakpoints(child) == 0, "its inherited breakpoints to be paused")
    assert notices(only(snoop.next_period(), pid=child)) == ["file_changed"]
