"""Which processes are watched, through fork, exec, dlopen and exit."""

import json
import os
import re
import shutil
import signal

import pytest
from containers import unique

from harness import (
    ALLOCATORS,
    IN_GUEST,
    LIBRARIES,
    SOURCES,
    WORKLOADS,
    Namespace,
    breakpoints,
    calls_of_size,
    freeze,
    notices,
    only,
    processes,
    under,
    wait_until,
)


def total(snoop, size, **fields):
    return sum(
        calls_of_size(p, size) for period in snoop.periods() for p in processes(period, **fields)
    )


def wait_until_counted(snoop, puppet, pid, command="alloc 1 1"):
    """Has the process make tiny requests until one more of them shows."""
    snoop.next_period()
    before = total(snoop, 1, pid=pid)
    wait_until(lambda: puppet.do(command) and total(snoop, 1, pid=pid) > before, "the probes")
    snoop.next_period()


def test_a_bystander_has_no_breakpoint(host):
    target, bystander = host.puppet(), host.puppet()
    for _ in range(2):
        snoop = host.snoop("hist", "-p", target.pid)
        assert (
            breakpoints(target.pid) > 0
            and breakpoints(bystander.pid) == 0
            and breakpoints(snoop.pid) <= 2
        )
        target.do("alloc 100 3000")
        bystander.do("alloc 200 3000")
        assert only(snoop.report())["calls"] == 100
        assert breakpoints(target.pid) == 0


def test_existing_and_new_children(host):
    puppet = host.puppet()
    old_child = puppet.do("fork")
    snoop = host.snoop("hist", "-i", "50ms", "-p", puppet.pid)
    puppet.do("alloc 11 3000")
    puppet.do("quit")
    new_child = puppet.do("fork")
    wait_until_counted(snoop, puppet, new_child)
    puppet.do("alloc 22 3000")
    puppet.do("quit")
    puppet.do("alloc 33 3000")
    snoop.stop()
    assert [total(snoop, 3000, pid=pid) for pid in (old_child, new_child, puppet.pid)] == [
        11,
        22,
        33,
    ]
    gaps = {
        p["pid"]
        for period in snoop.periods()
        for p in period["processes"]
        if "unwatched_gap" in notices(p)
    }
    assert gaps == {new_child}


@pytest.mark.parametrize("how", ["exec", "thread-exec"])
@pytest.mark.parametrize("program", ["puppet", "puppet-musl"])
def test_exec_starts_a_new_row(host, tmp_path, how, program):
    puppet = host.puppet()
    snoop = host.snoop("hist", "-i", "50ms", "-p", puppet.pid)
    puppet.do("alloc 11 3000")
    puppet.do(f"{how} {shutil.copy(WORKLOADS / program, tmp_path / 'after')}")
    wait_until_counted(snoop, puppet, puppet.pid)
    puppet.do("alloc 22 3000")
    puppet.send("quit")
    snoop.wait()
    assert (total(snoop, 3000, comm="puppet"), total(snoop, 3000, comm="after")) == (11, 22)


def test_an_allocator_from_dlopen(host):
    puppet = host.puppet()
    snoop = host.snoop("hist", "-i", "50ms", "-p", puppet.pid)
    puppet.do(f"load {ALLOCATORS['mimalloc']}")
    wait_until_counted(snoop, puppet, puppet.pid, "call-mimalloc 1 1")
    puppet.do("call-mimalloc 55 300000")
    last = only(snoop.next_period())
    assert total(snoop, 300000) == 55 and last["allocators"] == ["glibc", "mimalloc"]


def test_everything_in_order_and_without_heapsnoop(world):
    model = world.puppet(WORKLOADS / "puppet-musl")
    planned = int(re.search(r"(\d+) probes", world.run("doctor", "-p", model.pid)[0])[1])
    model.process.communicate(b"quit\n")
    idle = [world.puppet() for _ in range(10)]
    early = world.puppet()
    snoop = world.snoop("stacks")
    late = world.puppet(WORKLOADS / "puppet-musl")
    wait_until(
        lambda: breakpoints(late.outer_pid) == planned, "probes in a library that came later"
    )
    for puppet, count in ((early, 300), (late, 100), (idle[0], 200)):
        puppet.do(f"leak {count} 100000")
    report = snoop.report()
    # On a whole host this test is seen too, as it reads the breakpoints.
    first = [p for p in report["processes"] if p["comm"].startswith("puppet")][:3]
    assert [(p["pid"], p["bytes"] // 100000) for p in first] == [
        (early.pid, 300),
        (idle[0].pid, 200),
        (late.pid, 100),
    ]
    assert under(first[0], "leak") == (300, 300 * 100000)
    assert not processes(report, comm="heapsnoop") and len(processes(report, comm="puppet")) == 11


@pytest.mark.guest
def test_one_link_covers_a_new_process_from_its_first_call(host):
    snoop = host.snoop("stacks")
    wait_until(lambda: breakpoints(snoop.pid) <= 2, "heapsnoop to pause its own breakpoints")
    puppets = [host.start(WORKLOADS / "puppet", "alloc 5 3000") for _ in range(10)]
    for puppet in puppets:
        puppet.wait()
    report = snoop.report()
    assert [calls_of_size(only(report, pid=p.pid, comm="puppet"), 3000) for p in puppets] == [
        5
    ] * 10


def test_a_pid_that_is_used_again(world):
    snoop = world.snoop("hist", "-i", "50ms")
    parent = world.puppet()
    pids = []
    for count in (11, 22):
        snoop.next_period()  # by when heapsnoop has started any thread that could take the pid
        parent.do("next-pid 30000")
        pids.append(parent.do("fork"))
        wait_until_counted(snoop, parent, pids[-1])
        parent.do(f"alloc {count} 3000")
        parent.do("quit")
    snoop.stop()
    by_start = {}
    for period in snoop.periods():
        for process in processes(period, pid=pids[0]):
            by_start[process["start_time"]] = by_start.get(
                process["start_time"], 0
            ) + calls_of_size(process, 3000)
    assert pids[0] == pids[1] and list(by_start.values()) == [11, 22]


def test_comm_takes_later_starts_and_no_others(world, tmp_path):
    program = shutil.copy(WORKLOADS / "puppet", tmp_path / "a-rather-long-program-name")
    first = world.puppet(program)
    snoop = world.snoop("hist", "-i", "50ms", "--comm", "a-rather-long-program-name")
    later, other, renamed = world.puppet(program), world.puppet(), world.puppet()
    renamed.do("name a-rather-long-program-name")
    for puppet in (first, later, renamed):
        wait_until_counted(snoop, puppet, puppet.pid)
        puppet.do("alloc 10 3000")
    other.do("alloc 10 3000")
    assert breakpoints(other.outer_pid) == 0
    snoop.stop()
    assert total(snoop, 3000) == 30


@pytest.mark.builder
def test_comm_takes_a_child_that_came_before_its_parent_was_seen(host, tmp_path):
    shell = shutil.copy("/bin/sh", tmp_path / unique("sh"))
    snoop = host.snoop("hist", "-i", "50ms", "--comm", shell.name)
    freeze(snoop.pid)
    child = host.puppet(shell, "-c", f"{WORKLOADS / 'puppet'}; true")
    os.kill(snoop.pid, signal.SIGCONT)
    wait_until_counted(snoop, child, child.pid)


def test_mappings_are_listed_while_they_change(host):
    puppet = host.puppet()
    for _ in range(3):
        puppet.do("remap")
    for _ in range(4 if IN_GUEST else 20):
        plan = only(json.loads(host.run("doctor", "--format", "json", "-p", puppet.pid)[0]))
        assert sum("libc.so" in file["path"] for file in plan["files"]) == 1


def test_workers_merged_and_apart(host):
    workers = [host.puppet() for _ in range(4)]
    pids = ",".join(str(worker.pid) for worker in workers)
    merged, apart = (
        host.snoop("stacks", "--group", "comm", "-p", pids),
        host.snoop("stacks", "-p", pids),
    )
    for index, worker in enumerate(workers):
        worker.do(f"alloc {1000 if index == 2 else 10} 100")
    group = only(merged.report())
    assert sorted(group["pids"]) == sorted(worker.pid for worker in workers) and "pid" not in group
    assert (group["comm"], group["calls"], len(group["stacks"])) == ("puppet", 1030, 1)
    assert [p["calls"] for p in apart.report()["processes"]] == [1000, 10, 10, 10]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_python_pools(host, method):
    report = host.profile(
        "hist", "/usr/bin/python3", SOURCES / "pool.py", method, 20 if IN_GUEST else 1
    )
    assert [count for p in report["processes"] if (count := calls_of_size(p, 3 << 20))] == [50, 50]


def test_what_is_not_covered_is_listed_with_its_rss(world):
    causes = {"puppet-stripped": "stripped static", "idle-32": "32-bit", "idle-go": "Go heap"}
    for program in causes:
        world.puppet(WORKLOADS / program)
    report = json.loads(world.run("top", "--format", "json", "-d", "100ms")[0])
    for program, cause in causes.items():
        process = only(report, comm=program)
        assert cause in process["notices"][0]["message"]
        assert process["rss_bytes"] > 0 and process["allocators"] == [] and "calls" not in process
    assert "not covered" in world.run("top", "-d", "100ms")[0]


def test_a_library_at_an_odd_path_beside_many_copies(world, tmp_path):
    puppets = []
    for index in range(5):
        (folder := tmp_path / f"odd {index}").mkdir()
        shutil.copy("/usr/lib/x86_64-linux-gnu/libc.so.6", folder)
        puppets.append(world.puppet(env={"LD_LIBRARY_PATH": folder}))
    snoop = world.snoop("hist")
    for puppet in puppets:
        puppet.do("alloc 7 3000")
    assert [calls_of_size(p, 3000) for p in processes(snoop.report(), comm="puppet")] == [7] * 5


def test_a_library_that_was_upgraded_under_a_process(host, tmp_path):
    library = shutil.copy(LIBRARIES / "libc.so.6", tmp_path)
    puppet = host.puppet(env={"LD_LIBRARY_PATH": tmp_path})
    os.replace(shutil.copy("/lib/ld-musl-x86_64.so.1", tmp_path), library)
    snoop = host.snoop("stacks", "-p", puppet.pid)
    puppet.do("alloc 100 3000")
    assert under(only(snoop.report()), "allocate_blocks", "glibc") == (100, 300000)


@pytest.mark.builder
def test_timed_runs_on_two_processes_leave_nothing(host):
    puppets = [host.puppet(), host.puppet()]
    for puppet in puppets:
        puppet.do("pace 100 3000")
    for _ in range(2):
        pids = ",".join(str(puppet.pid) for puppet in puppets)
        report = json.loads(host.run("hist", "--format", "json", "-d", "50ms", "-p", pids)[0])
        assert [only(report, pid=p.pid)["allocators"] for p in puppets] == [["glibc"]] * 2
        wait_until(lambda: not any(breakpoints(p.pid) for p in puppets), "the breakpoints to go")


def test_a_program_rewritten_in_place_is_planned_again(host, tmp_path):
    program = tmp_path / "program"
    script = f"for p in family-static family-musl-static; do cp {WORKLOADS}/$p {program}; {program} || exit; done"
    report = host.profile(
        "hist", "sh", "-c", script, options=("--exact", "--min-size=101", "--max-size=101")
    )
    assert sorted((p["allocators"], p["calls"]) for p in processes(report, comm="program")) == [
        (["glibc"], 1000),
        (["musl"], 1000),
    ]


@pytest.mark.guest
def test_a_link_for_all_does_not_outlive_its_program(host, tmp_path):
    snoop = host.snoop("hist", "-i", "100ms")
    program = tmp_path / "program"
    for source in ("puppet-musl-static", "puppet-musl-small", "puppet-musl-static"):
        shutil.copy(WORKLOADS / source, program)
        snoop.next_period()
        puppet = host.puppet(program)
        wait_until_counted(snoop, puppet, puppet.pid)
        assert puppet.do("alloc 10 3000") == 10
        puppet.send("quit")
        assert puppet.process.wait() == 0
        snoop.next_period()
    assert total(snoop, 3000, comm="program") == 30


def test_a_main_thread_that_exits_is_reported(host):
    puppet = host.puppet()
    snoop = host.snoop("hist", "-i", "100ms", "-p", puppet.pid)
    puppet.do("pace 10 10")
    puppet.send("end-thread")
    wait_until(lambda: "probes_missing" in notices(only(snoop.next_period())), "the notice")


@pytest.mark.builder
def test_in_a_crowd_only_those_that_run_get_links(world):
    world.puppet("sh", "-c", "for i in $(seq 300); do sleep 600 & done; echo ready 0; wait")
    puppet, busy = world.puppet(), world.puppet()
    busy.do("churn 1000")
    snoop = world.snoop("hist", "-i", "100ms")
    assert breakpoints(puppet.outer_pid) == 0
    assert only(snoop.next_period(), pid=busy.pid)["calls"] > 0
    wait_until_counted(snoop, puppet, puppet.pid)
    puppet.do("alloc 10 3000")
    last = snoop.next_period()
    assert total(snoop, 3000, pid=puppet.pid) == 10 and notices(only(last, pid=puppet.pid)) == [
        "unwatched_gap"
    ]
    assert [p["calls"] for p in processes(last, comm="sleep")] == [0] * 300


@pytest.mark.builder
def test_no_other_process_stands_in_for_a_target_that_has_just_gone(host):
    world = host.enter_context(Namespace())
    puppet = world.puppet()
    gone = f"-P /proc/{puppet.pid}/status -e trace=openat -e inject=openat:error=ENOENT"
    world.prefix += f"strace -DD -f -o /dev/null {gone}".split()
    options = ("--format", "json", "-d", "1ms", "-p", puppet.pid)
    output, _ = world.run("hist", *options, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert only(json.loads(output))["pid"] == puppet.pid


@pytest.mark.builder
def test_a_vfork_child_puts_no_breakpoint_in_a_parent_that_is_no_target(host):
    parent = host.puppet()
    child = parent.do("vfork")
    snoop = host.snoop("hist", "-p", child)
    assert breakpoints(parent.pid) == 0
    os.kill(snoop.pid, signal.SIGINT)
    assert set(notices(only(json.loads(snoop.wait(status=1))))) == {"not_covered"}
