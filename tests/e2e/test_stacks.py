"""Stacks are whole and named, or say that they are not."""

import json
import os
import shutil
import signal

import pytest

from harness import IN_GUEST, WORKLOADS, names, only, processes, under, wait_until

ROOT_FRAMES = 3  # below main: glibc's two, and _start


def stack_of_size(process, size):
    (stack,) = (s for s in process["stacks"] if s["bytes"] == size * s["calls"])
    return stack


@pytest.mark.parametrize("program", ["chains", "chains-fp", "chains-fixed"])
def test_known_chains(host, program):
    process = only(host.profile("stacks", WORKLOADS / program))
    assert process["exited"]
    whole = {
        10: ["strdup", "five", "four", "three", "two", "one", "main"],
        1001: ["b", "a", "main"],
        1002: ["recurse"] * 124 + ["main"],
        1004: ["recurse", "realigned", "large_frame", "main"],
    }
    for size, chain in whole.items():
        stack = stack_of_size(process, size)
        assert names(stack)[:-ROOT_FRAMES] == chain
        assert (stack["calls"], stack["complete"], names(stack)[-1]) == (100, True, "_start")

    in_handler = stack_of_size(process, 1005)
    assert in_handler["complete"] and names(in_handler)[0] == "on_signal"
    assert names(in_handler)[-6:-ROOT_FRAMES] == ["raise", "interrupted", "main"]
    constructor = stack_of_size(process, 1007)
    assert constructor["complete"] and names(constructor)[0] == "before_main"

    too_deep, no_cfi = stack_of_size(process, 1003), stack_of_size(process, 1006)
    assert (len(too_deep["frames"]), too_deep["complete"]) == (128, False)
    assert (names(no_cfi), no_cfi["complete"]) == (["below_no_cfi", "without_cfi"], False)
    assert process["lost"] == {"stack_too_deep": 100, "stack_no_unwind_info": 100}


@pytest.mark.parametrize("form", ["text", "csv"])
def test_cut_stacks_are_shown(host, form):
    output, _ = host.run("stacks", "--exact", "--format", form, "--", WORKLOADS / "chains")
    assert "without_cfi" in output and "[cut short: stack_no_unwind_info]" in output
    assert ("100 stack_too_deep" if form == "text" else "stack_too_deep=100") in output


def test_more_stacks_than_the_kernels_table_holds(host):
    bits = 13 if IN_GUEST else 17
    process = only(host.profile("stacks", WORKLOADS / "chains", bits))
    stacks = [stack for stack in process["stacks"] if names(stack)[0] == "branch"]
    assert process["calls"] == (1 << bits) + 1
    assert len(stacks) + process["lost"].get("stack_table_full", 0) == 1 << bits
    assert len(stacks) > 0.5 * (1 << bits)
    assert len({tuple(names(stack)) for stack in stacks}) == len(stacks)


def test_totals_hold_when_the_stack_table_fills(host):
    puppet = host.puppet(WORKLOADS / "chains", 16, "wait")
    snoop = host.snoop("stacks", "--exact", "-p", puppet.pid)
    os.kill(snoop.pid, signal.SIGSTOP)
    puppet.ask("go")
    os.kill(snoop.pid, signal.SIGCONT)
    process = only(snoop.report())
    lost = process["lost"]["stack_table_full"]
    assert process["calls"] == 1 << 16 and 0 < lost < 1 << 16
    assert under(process, "branch")[0] + lost == 1 << 16


@pytest.mark.builder
def test_a_leak_from_a_new_stack_once_the_table_is_full(host):
    puppet = host.puppet(WORKLOADS / "chains", 16, "wait")
    snoop = host.snoop("leaks", "--exact", "--top=1", "-p", puppet.pid)
    os.kill(snoop.pid, signal.SIGSTOP)
    assert puppet.ask("go") + puppet.ask("go") == ["done", "leaked"]
    os.kill(snoop.pid, signal.SIGCONT)
    process = only(snoop.report())
    assert (process["calls"], process["live_bytes"]) == ((1 << 16) + 1, 1001)
    assert process["lost"]["stack_table_full"] > 0


def test_a_stack_that_is_paged_out_is_cut_there(host):
    puppet = host.puppet(WORKLOADS / "live")
    snoop = host.snoop("stacks", "--exact", "-p", puppet.pid)
    puppet.do("paged_out")
    stack = stack_of_size(only(snoop.report()), 3000)
    assert (names(stack), stack["cut"]) == (
        ["first_home", "under_absent_pages"],
        "stack_unreadable",
    )


def test_a_deleted_program_with_spaces_in_its_path(host, tmp_path):
    program = shutil.copy(WORKLOADS / "puppet", tmp_path / "my program")
    puppet = host.puppet(program)
    os.unlink(program)
    shutil.copy(WORKLOADS / "chains", program)
    snoop = host.snoop("stacks", "--exact", "-p", puppet.pid)
    puppet.do("alloc 50 10")
    puppet.send("quit")
    assert under(only(json.loads(snoop.wait())), "allocate_blocks") == (50, 500)


def test_another_library_at_the_same_address(host):
    puppet = host.puppet()
    snoop = host.snoop("stacks", "--exact", "-i", "50ms", "-p", puppet.pid)
    addresses = set()

    def is_known(function):
        puppet.do("call 1 0")
        return any(under(only(period), function)[0] for period in snoop.periods())

    for name, size in (("one", 111), ("two", 222)):
        addresses.add(puppet.do(f"load {WORKLOADS}/plugin_{name}.so"))
        wait_until(lambda name=name: is_known(f"from_{name}"))
        puppet.do(f"call 100 {size}")
    snoop.stop()
    assert len(addresses) == 1
    for name, size in (("one", 111), ("two", 222)):
        assert (
            sum(under(only(period), f"from_{name}")[1] for period in snoop.periods()) == 100 * size
        )


def test_a_thousand_short_programs_keep_their_names(host):
    count = 20 if IN_GUEST else 1000
    loop = f'i=0; while [ $i -lt {count} ]; do "$0" "alloc 10 100"; i=$((i + 1)); done'
    report = host.profile("stacks", "sh", "-c", loop, WORKLOADS / "puppet")
    assert [under(p, "allocate_blocks") for p in processes(report, comm="puppet")] == [
        (10, 1000)
    ] * count
