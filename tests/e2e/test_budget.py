"""The budget's mechanisms. What it costs and how close it comes are the benchmark's business."""

import csv
import fcntl
import json
import os
import signal
import struct

import pytest

from harness import (
    ALLOCATORS,
    IN_GUEST,
    WORKLOADS,
    breakpoints,
    calls_of_size,
    children_of,
    notices,
    only,
    processes,
    wait_until,
)

pytestmark = pytest.mark.budgeted


def check_share_of_small_blocks(snoop, tolerance):
    """Three in four, over all windows from now. Under emulation it takes many: each has few calls."""
    first = len(snoop.periods())

    def has_settled():
        periods = snoop.periods()[first:]
        if sum(period["duration_s"] for period in periods) < (8 if IN_GUEST else 1):
            return False
        hot = [only(period) for period in periods]
        # An emulated CPU can stand still for a whole period, which then has nothing to estimate.
        assert {process["method"] for process in hot if process["calls"]} == {"windows"}
        assert not [notice for process in hot for notice in process["notices"]]
        share = sum(calls_of_size(p, 40) for p in hot) / sum(p["calls"] for p in hot)
        return share == pytest.approx(0.75, abs=tolerance)

    wait_until(has_settled, "the share of small blocks to settle")


def wait_for_method(snoop, pid, method):
    def check():
        (process,) = processes(snoop.next_period(), pid=pid)
        return process["method"] == method and (method == "exact" or process["calls"]) and process

    return wait_until(check, f"the method {method}")


def check_that_it_becomes_exact(snoop, puppet):
    """An idle process has nothing to estimate, so only one that has run shows its method."""
    count = 23 if IN_GUEST else 123

    def periods_with(command):
        start = len(snoop.periods())
        puppet.do(command)
        snoop.next_period()
        return [only(period, pid=puppet.pid) for period in snoop.periods()[start:]]

    def is_exact(calm, size, calls):
        return sum(calls_of_size(process, size) for process in calm) == calls and all(
            process["method"] == "exact" and "calls_interval" not in process for process in calm
        )

    wait_until(lambda: is_exact(periods_with("alloc 1 5000"), 5000, 1), "exact counts")
    assert is_exact(periods_with(f"alloc {count} 3000"), 3000, count)


def test_idle_then_hot_then_idle(world):
    puppet = world.puppet()
    snoop = world.snoop("stacks", "-i", "200ms")
    armed = breakpoints(puppet.outer_pid)
    for _ in range(2):
        puppet.do("churn 1000")
        wait_for_method(snoop, puppet.pid, "windows")  # this period may have an exact start
        hot = wait_for_method(snoop, puppet.pid, "windows")
        for estimate in (hot, *hot["sizes"], *hot["stacks"]):
            for field in ("calls", "bytes"):
                low, high = estimate[f"{field}_interval"]
                assert low <= estimate[field] <= high and low < high
        wait_until(lambda: breakpoints(puppet.outer_pid) < armed, "a pause")

        puppet.do("stop")
        check_that_it_becomes_exact(snoop, puppet)
        assert breakpoints(puppet.outer_pid) == armed


@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_shares_hold_in_windows(host, allocator):
    puppet = host.puppet(
        env={"LD_PRELOAD": ALLOCATORS[allocator]} if allocator in ALLOCATORS else {}
    )
    puppet.do("churn 200")
    puppet.do("spin")
    snoop = host.snoop("hist", "--budget", "8" if IN_GUEST else "2", "-i", "1s", "-p", puppet.pid)
    wait_for_method(snoop, puppet.pid, "windows")
    check_share_of_small_blocks(snoop, 0.03)


@pytest.mark.builder
def test_what_no_window_saw_is_not_exact(host):
    puppet = host.puppet()
    for options in ((), ("--min-size", "1M")):
        snoop = host.snoop("hist", "-d", "2s", *options, "-p", puppet.pid)
        puppet.do("alloc 1 5000")
        puppet.do("churn 1000")
        process = only(json.loads(snoop.wait()))
        puppet.do("stop")
        for estimate in (process, *process["sizes"]):
            assert estimate["calls_interval"][1] > estimate["calls"]
        assert bool(process["calls"]) != bool(options)


def test_estimates_are_marked_in_every_view(host):
    puppet = host.puppet()
    puppet.do("churn 0")
    for command in ("top", "hist", "stacks"):
        text = host.run(command, "-d", "2s", "-p", puppet.pid)[0]
        assert "~" in text and "90%" in text and ".." in text
        rows = list(
            csv.DictReader(
                host.run(command, "--format", "csv", "-d", "2s", "-p", puppet.pid)[0].splitlines()
            )
        )
        assert rows and all(
            row["method"] == "windows" and int(row["calls_low"]) < int(row["calls_high"])
            for row in rows
        )


def test_the_child_of_a_paused_process_is_counted(world):
    puppet = world.puppet()
    snoop = world.snoop("hist", "-i", "200ms")
    puppet.do("churn 0")
    wait_for_method(snoop, puppet.pid, "windows")
    child = puppet.do("fork")
    count = 5 if IN_GUEST else 44
    wait_until(
        lambda: (
            puppet.do("alloc 1 1")
            and snoop.next_period()
            and any(
                p["calls"]
                for period in snoop.periods()
                for p in processes(period, pid=child)
                if "calls" in p
            )
        )
    )
    puppet.do(f"alloc {count} 3000")
    snoop.stop()
    assert (
        sum(
            calls_of_size(p, 3000)
            for period in snoop.periods()
            for p in processes(period, pid=child)
        )
        == count
    )


def test_a_hot_library_from_dlopen_is_dropped_not_paused(world):
    puppet = world.puppet()
    puppet.do(f"load {ALLOCATORS['mimalloc']}")
    snoop = world.snoop("hist", "-i", "100ms")

    def is_dropped():
        puppet.do("call-mimalloc 50000 8")
        return any(
            "over_budget" in notices(p)
            for period in snoop.periods()
            for p in processes(period, pid=puppet.pid)
        )

    wait_until(is_dropped, "the notice")
    assert puppet.do("call-mimalloc 1000000 8")


@pytest.mark.builder  # Linux 6.1 would take minutes to close so many links
def test_children_past_the_ration_do_not_trap(host):
    """A burst of forks gets its links in batches. Those that wait are paused, and the gap is told."""
    count = 150
    shell = host.puppet(
        "bash",
        "-c",
        f"echo ready $$; read; exec 3<&0; for i in $(seq {count}); do read <&3 & done; echo; wait",
    )
    snoop = host.snoop("hist", "-i", "100ms", "-p", shell.pid)
    shell.ask("")

    def watched():
        return [
            p
            for p in snoop.next_period()["processes"]
            if p["pid"] != shell.pid and p["allocators"] and not p["exited"]
        ]

    wait_until(lambda: len(watched()) == count, "every child's probes")
    assert all("unwatched_gap" in notices(process) for process in watched())
    assert all(breakpoints(process["pid"]) > 0 for process in watched()[:10])


@pytest.mark.parametrize("second_options", [[], ["--exact"]])
def test_two_instances_on_one_target(host, second_options):
    puppet = host.puppet()
    first = host.snoop("hist", "-i", "200ms", "-p", puppet.pid)
    puppet.do("churn 1000")
    wait_for_method(first, puppet.pid, "windows")
    second = host.snoop("hist", "-i", "200ms", *second_options, "-p", puppet.pid)
    if second_options:
        # While one needs every call, the other has every call for nothing.
        wait_for_method(first, puppet.pid, "exact")
        first.next_period()
        puppet.do("alloc 50000 3000")
        for snoop in (first, second):
            snoop.next_period()
            assert sum(calls_of_size(only(period), 3000) for period in snoop.periods()) == 50000
        second.stop()
        wait_for_method(first, puppet.pid, "windows")
    else:
        wait_for_method(second, puppet.pid, "windows")
        for snoop in (first, second):
            check_share_of_small_blocks(snoop, 0.1)
        os.kill(first.pid, signal.SIGKILL)
        puppet.do("stop")
        check_that_it_becomes_exact(second, puppet)


@pytest.mark.builder
def test_an_instance_that_is_stopped_in_its_turn_is_passed_over(host):
    puppet = host.puppet()
    claims = host.enter_context(open(os.eventfd(0)))
    writing = (0x68656170 << 24) + (3 << 32) + puppet.pid  # as in patch/claims.c
    fcntl.fcntl(claims, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, writing, 1, 0))
    snoop = host.snoop("hist", "-i", "200ms", "-p", puppet.pid)
    armed = breakpoints(puppet.pid)
    puppet.do("churn 1000")
    wait_until(lambda: breakpoints(puppet.pid) < armed, "a pause")
    wait_for_method(snoop, puppet.pid, "windows")


def test_a_return_probe_for_another_process_is_noticed(host):
    neighbour, puppet = host.puppet(), host.puppet()
    puppet.do("churn 1000")
    snoop = host.snoop("hist", "-i", "200ms", "-p", puppet.pid)
    assert not notices(wait_for_method(snoop, puppet.pid, "windows"))
    host.snoop("leaks", "--exact", "-p", neighbour.pid)
    wait_until(lambda: notices(only(snoop.next_period())) == ["other_tracer"], "the notice")


# On Linux 6.1, links for each process come too slowly for such short ones.
@pytest.mark.parametrize(
    "world",
    [
        pytest.param("namespace", marks=pytest.mark.builder),
        pytest.param("whole-host", marks=pytest.mark.guest),
    ],
    indirect=True,
)
def test_short_lived_processes_share_one_allowance(world):
    """Each stays well within an allowance of its own, and all together are far beyond it."""
    calls = 700 if IN_GUEST else 8000
    loop = f'echo ready 0; while :; do "$0" "rest 20" "alloc {calls} 64"; done'
    # A guest starts processes too slowly to spend more than the usual budget.
    snoop = world.snoop("hist", "--budget", "0.1" if IN_GUEST else "2", "-i", "200ms")
    world.puppet("sh", "-c", loop, WORKLOADS / "puppet")

    def methods():
        return [
            p["method"]
            for period in snoop.periods()
            for p in processes(period, comm="puppet")
            if p.get("calls")
        ]

    wait_until(lambda: "windows" in methods(), "the shared allowance to run out")
    assert "exact" in methods()


def test_a_visitor_leaves_a_launched_program_armed(host):
    snoop = host.snoop("hist", "--exact", "--", WORKLOADS / "puppet")
    (pid,) = children_of(snoop.pid)
    host.run("hist", "-d", "100ms", "-p", pid)
    snoop.process.stdin.write(b"alloc 300 3000\nquit\n")
    assert only(json.loads(snoop.wait()))["calls"] == 300


@pytest.mark.builder  # an emulated CPU can stand still for a whole period
def test_a_period_with_no_window_is_still_an_estimate(host):
    puppet = host.puppet()
    puppet.do("churn 1000")
    snoop = host.snoop("hist", "--budget", "0.1", "-i", "100ms", "-p", puppet.pid)
    wait_for_method(snoop, puppet.pid, "windows")  # its calls may all be from the exact start
    wait_for_method(snoop, puppet.pid, "windows")
    start = len(snoop.periods())
    wait_until(lambda: len(snoop.periods()) > start + 10)
    later = [only(period) for period in snoop.periods()[start:]]
    assert [
        (p["method"], p["calls"]) for p in later if p["method"] != "windows" or not p["calls"]
    ] == []
