"""The live heap is right to the byte, by probes and by the sampler, or is said to be unknown."""

import json
import os
import re
import signal
import subprocess

import pytest

from harness import (
    ALLOCATORS,
    IN_GUEST,
    WORKLOADS,
    breakpoints,
    descriptor_details,
    freeze,
    names,
    notices,
    only,
    processes,
    wait_until,
    wait_until_stopped,
)

COUNT = 20 if IN_GUEST else 1000
METHODS = {"probes": ["--exact", "--no-inject"], "sampler": ["--exact", "--inject"]}
every_method = pytest.mark.parametrize("method", METHODS)
PAGE = 4096


def start(host, allocator="glibc"):
    env = {"LD_PRELOAD": ALLOCATORS[allocator]} if allocator in ALLOCATORS else {}
    return host.puppet(WORKLOADS / ("live-musl" if allocator == "musl" else "live"), env=env)


def play(host, method, *scenes, allocator="glibc", cuts=()):
    puppet = start(host, allocator)
    snoop = host.snoop("leaks", *METHODS[method], "-p", puppet.pid)
    for scene in scenes:
        puppet.do(scene)
    process = only(snoop.report())
    assert process["method"] == ("exact" if method == "probes" else "sampler")
    assert set(process["lost"]) <= {"stack_maps_busy", *cuts} and not process["notices"]
    return process


def held(process, function, field="live", layer=None):
    """By the stacks whose first frame it is."""
    stacks = [
        s
        for s in process["stacks"]
        if [*names(s), None][0] == function and layer in (None, s["layer"])
    ]
    if field != "live":
        return sum(stack[field] for stack in stacks)
    return sum(s.get("live_blocks", 0) for s in stacks), sum(s.get("live_bytes", 0) for s in stacks)


@every_method
@pytest.mark.parametrize("allocator", ["glibc"] if IN_GUEST else ["glibc", "musl", *ALLOCATORS])
def test_every_way_to_get_and_give_back_a_block(host, method, allocator):
    scenes = [
        "free_early",
        f"every_entry {2 * COUNT}",
        "resized 10",
        f"race {COUNT}",
        f"threads {COUNT}",
    ]
    process = play(host, method, *scenes, allocator=allocator)
    assert held(process, "every_entry") == (
        8 * COUNT,
        (11 + 21 + 31 + 41 + 51 + 64 + 81 + 91) * COUNT,
    )
    assert held(process, "resized") == (30, 10 * (99 + 5000 + 400000))
    assert held(process, "first_home") == held(process, "trade") == (0, 0)
    # A stack can be cut at its first frame while another thread has the mappings locked.
    short = 4 * (24 * COUNT + (64 << 20)) - held(process, "hoard")[1]
    assert 0 <= short <= (held(process, None)[1] if process["lost"] else 0)
    assert short or held(process, "hoard")[0] == 4 * (COUNT + 1)
    assert process["live_bytes"] == sum(stack.get("live_bytes", 0) for stack in process["stacks"])


@every_method
def test_a_failure_leaves_only_the_old_block(host, method):
    process = play(host, method, "failures 10")
    assert held(process, "first_home") == (20, 800)
    assert (process["live_blocks"], process["live_bytes"]) == (20, 800)


def test_a_handler_on_another_stack_may_map_memory(host):
    # A signal can come in code that has no usable rule, such as the loader's lazy binding.
    process = play(
        host, "probes", f"signals {5 if IN_GUEST else 200}", cuts=["stack_no_unwind_info"]
    )
    assert not any(s.get("live_bytes") for s in process["stacks"] if s["layer"] == "mmap")


@every_method
@pytest.mark.parametrize("allocator", ["glibc"] if IN_GUEST else ["glibc", "musl"])
def test_mappings_are_followed_in_parts(host, method, allocator):
    process = play(host, method, "mappings", allocator=allocator)
    assert held(process, "map", layer="mmap") == (4, (3 + 4 + 2 + 6) * PAGE)
    assert held(process, "mappings", layer="mmap") == (1, 40 * PAGE)
    # The 20 and the 7 pages had gone by then.
    assert process["peak_bytes"] == (3 + 4 + 2 + 40 + 7) * PAGE


def test_mappings_whose_results_cannot_be_seen_are_reported(host):
    """tcmalloc has an mmap of its own, which makes no system call itself."""
    puppet = start(host, "tcmalloc")
    snoop = host.snoop("leaks", "--exact", "-p", puppet.pid)
    puppet.do("mappings")
    process = only(snoop.report())
    assert (process["live_bytes"], process["lost"]) == (0, {"live_unfollowed": 8})


@every_method
def test_the_peak_and_temporaries(host, method):
    process = play(host, method, "peak 50")
    at_peak = {
        name: held(process, name, "peak_bytes")
        for name in ("first_home", "at_the_peak", "after_the_peak")
    }
    assert at_peak == {"first_home": 3000, "at_the_peak": 1000000, "after_the_peak": 0}
    assert (process["peak_bytes"], process["live_bytes"]) == (1003000, 900000)
    assert (held(process, "temporary", "temporary_calls"), process["temporary_calls"]) == (50, 51)
    assert sum(row["blocks"] for row in process["lifetimes"]) == 52


@every_method
def test_an_inherited_block_stays_its_parents(host, method):
    options = [option for option in METHODS[method] if option != "--inject"]
    snoop = host.snoop("leaks", *options, "--", WORKLOADS / "live")
    snoop.process.stdin.write(b"forked 7\n")
    parent, child = sorted(json.loads(snoop.wait())["processes"], key=lambda p: p["pid"])
    assert held(parent, "first_home") == (1, 1000) and held(parent, "in_child") == (0, 0)
    assert (child["live_blocks"], child["live_bytes"]) == held(child, "in_child") == (7, 210)


def test_another_runs_sampler_is_not_counted_twice(host):
    puppet = start(host)
    first = host.snoop("leaks", *METHODS["sampler"], "-p", puppet.pid)
    second = host.snoop("leaks", *METHODS["probes"], "-p", puppet.pid)
    puppet.do("many 7")
    for process in (only(second.report()), only(first.report())):
        assert (process["calls"], process["live_bytes"]) == (7, 112)
        assert sum(stack["calls"] for stack in process["stacks"]) == 7
        assert not any("sampler" in stack["frames"][0]["module"] for stack in process["stacks"])


@pytest.mark.builder
def test_a_busy_writer_is_not_interrupted(host):
    """A stop would cut a blocking write short."""
    script = (
        "import os, subprocess as s; data = bytes(1 << 22); print('ready 0', flush=True)\n"
        "cat = s.Popen('cat', stdin=s.PIPE, stdout=s.DEVNULL)\n"
        "while os.write(cat.stdin.fileno(), data) == len(data): pass"
    )
    puppet = host.puppet("/usr/bin/python3", "-c", script)
    for _ in range(3):
        host.run("hist", "--inject", "-d", "50ms", "-p", puppet.pid)
        assert puppet.process.poll() is None


def test_an_exec_gives_everything_back(host):
    report = host.profile("leaks", WORKLOADS / "puppet", "leak 10 1000", "exec /bin/true")
    assert processes(report, comm="puppet") and not any(
        p.get("live_bytes") for p in report["processes"]
    )


@pytest.mark.builder  # under emulation, the first few calls can use up the allowance
def test_no_leak_is_guessed_past_the_budget(host):
    puppet = host.puppet()
    snoop = host.snoop("leaks", "-i", "200ms", "-p", puppet.pid)
    puppet.do("leak 10 1000")
    assert only(snoop.next_period())["live_bytes"] == 10000
    puppet.do("churn 0")
    process = wait_until(
        lambda: "live_over_budget" in notices(p := only(snoop.next_period())) and p
    )
    assert re.search(
        r"at \S+ calls/s.*--exact .*%.*--inject .*%", process["notices"][-1]["message"]
    )
    puppet.do("stop")
    for later in (process, only(snoop.next_period())):
        assert "live_bytes" not in later and not any("live_bytes" in s for s in later["stacks"])


@every_method
def test_frees_during_ctrl_z_are_not_leaks(host, method):
    puppet = start(host)
    snoop = host.snoop("leaks", *METHODS[method], "-p", puppet.pid)
    puppet.do("many 5")
    os.kill(snoop.pid, signal.SIGTSTP)
    wait_until_stopped(snoop.pid)
    os.kill(snoop.pid, signal.SIGCONT)
    wait_until(lambda: breakpoints(puppet.pid))
    process = only(snoop.report())
    assert "live_unknown" in notices(process) and "live_bytes" not in process


@pytest.mark.builder
@every_method
def test_an_exit_during_ctrl_z_leaves_no_leak(host, method):
    puppet = start(host)
    snoop = host.snoop("leaks", *METHODS[method], "-p", puppet.pid)
    puppet.do("many 5")
    os.kill(snoop.pid, signal.SIGTSTP)
    wait_until_stopped(snoop.pid)
    puppet.process.communicate()
    os.kill(snoop.pid, signal.SIGCONT)
    process = only(json.loads(snoop.wait()))
    assert "live_unknown" in notices(process) and "live_bytes" not in process


@pytest.mark.builder
@pytest.mark.slow
def test_blocks_past_the_table_are_reported_as_lost(host):
    count = (1 << 20) + 5000
    puppet = start(host)
    snoop = host.snoop("leaks", "--budget", "100", "-p", puppet.pid)
    for _ in range(count // 5000 + 1):
        puppet.do("many 5000")
        subprocess.run(["sleep", "0.01"], check=True)
    process = only(snoop.report())
    assert process["live_blocks"] == 1 << 20
    assert process["live_blocks"] + process["lost"]["live_table_full"] == process["calls"]


def objects(allocator, scene):
    return "env", f"LD_PRELOAD={ALLOCATORS.get(allocator, '')}", WORKLOADS / "objects", scene


@pytest.mark.parametrize("allocator", ["tcmalloc"] if IN_GUEST else ["glibc", *ALLOCATORS])
def test_probes_follow_every_form_of_new_and_delete(host, allocator):
    report = host.profile("leaks", *objects(allocator, "leak"), options=METHODS["probes"])
    process = only(report, comm="objects")
    assert held(process, "shop::forget") == (401, 100 * (72 + 333 + 256 + 444) + 5000000)
    for caller in ("take_orders", "fill_crates", "build_shelves", "ask_politely"):
        assert held(process, f"shop::{caller}") == (0, 0)
        assert held(process, f"shop::{caller}", "temporary_calls") == 1000
    assert "live_unfollowed" not in process["lost"]


@every_method
@pytest.mark.parametrize("allocator", ["glibc"] if IN_GUEST else ["glibc", "jemalloc", "tcmalloc"])
def test_exceptions_pass_while_blocks_are_followed(host, method, allocator):
    options = ("--format", "json", *METHODS[method])
    output, errors = host.run("leaks", *options, "--", *objects(allocator, "fail"))
    assert "caught\nhandled\n" in errors
    process = only(json.loads(output), comm="objects")
    assert held(process, "shop::overreach") == (0, 0) and process["oversize_calls"] >= 2


def test_a_call_under_a_pending_return_probe_has_its_whole_stack(host):
    process = play(host, "probes", "call_within_call")
    (stack,) = (s for s in process["stacks"] if names(s)[0] == "on_fault")
    wanted = ["on_fault", "posix_memalign", "call_within_call", "main", "_start"]
    assert stack["complete"] and [name for name in names(stack) if name in wanted] == wanted


@pytest.mark.builder
def test_blocks_freed_through_a_copy_of_free_are_no_leak(host):
    puppet = start(host)
    options = ("--fail-over", "10K", "-p", puppet.pid)
    snoop = host.snoop("leaks", *METHODS["sampler"], *options)
    puppet.do("freed_by_copy 2000")
    puppet.do("many 7")
    os.kill(snoop.pid, signal.SIGINT)
    process = only(json.loads(snoop.wait(status=1)))
    (stack,) = (s for s in process["stacks"] if names(s)[0] == "freed_by_copy")
    assert stack["calls"] == 2000 and "live_bytes" not in stack and "trend" not in stack
    assert process["live_bytes"] == sum(row.get("live_bytes", 0) for row in process["sizes"]) == 112
    assert notices(process) == ["live_unknown"] and b"freed unseen" in snoop.errors

    assert held(play(host, "probes", "freed_by_copy 2000"), "freed_by_copy") == (0, 0)


@pytest.mark.builder
def test_unmappings_that_overflow_their_ring_are_no_leak(host):
    puppet = start(host)
    snoop = host.snoop("leaks", *METHODS["probes"], "-p", puppet.pid)
    freeze(snoop.pid)
    puppet.do("brief_mappings 50000")
    os.kill(snoop.pid, signal.SIGCONT)
    process = only(snoop.report())
    assert process["calls"] == 50000
    assert notices(process) == ["live_unknown"] and "live_bytes" not in process


@pytest.mark.builder
def test_an_allocator_that_switches_stacks_is_followed_where_that_is_safe(host):
    puppet = host.puppet(env={"LD_PRELOAD": WORKLOADS / "switching.so"})
    snoop = host.snoop("leaks", *METHODS["probes"], "-p", puppet.pid)
    assert puppet.do("alloc 100 3000") == puppet.do("leak 100 1000") == 100
    assert only(snoop.report())["live_bytes"] == 100000


@pytest.mark.builder
def test_go_survives_the_return_probes_under_its_cgo_calls(host):
    target = host.puppet(WORKLOADS / "cgo")
    snoop = host.snoop(
        "leaks", *METHODS["probes"], "--min-size=3000", "--max-size=3000", "-p", target.pid
    )
    assert target.do("go") == 1000
    process = only(snoop.report())
    assert (process["calls"], process["live_bytes"]) == (1000, 0) and target.do("go") == 1000


@pytest.mark.builder
def test_jemallocs_own_functions_leave_nothing(host):
    process = only(host.profile("leaks", WORKLOADS / "prefixed", options=METHODS["probes"]))
    assert (process["calls"], process["live_blocks"], process["lost"]) == (4000, 0, {})
    assert held(process, "by_mallocx_and_rallocx", "peak_bytes") == 5000


@pytest.mark.builder
def test_no_return_probe_is_placed_if_its_trial_fails(host):
    """The trial's child fails to install its filter, which counts the same as its death."""
    puppet = host.puppet()
    puppet.do("confine")
    host.prefix = "strace -DD -f -o /dev/null -e trace=prctl -e inject=prctl:error=EINVAL".split()
    unchecked = {"ASAN_OPTIONS": "detect_leaks=0"}  # which cannot be done under a tracer
    snoop = host.snoop("leaks", *METHODS["probes"], "-p", puppet.pid, env=unchecked)
    puppet.do("leak 10 100")
    assert "uretprobe" not in descriptor_details(snoop.pid)
    report = snoop.report()
    assert notices(report) == ["no_return_probes"]
    assert only(report)["calls"] == 10 and "live_bytes" not in only(report)


def test_a_target_under_seccomp_survives_the_return_probes(host):
    puppet = host.puppet()
    snoop = host.snoop("leaks", "--exact", "-p", puppet.pid)
    puppet.do("confine")
    puppet.do("leak 10 100")
    assert only(snoop.report())["live_bytes"] == 1000


@pytest.mark.budgeted
def test_a_programs_own_probes_serve_with_no_injection(host):
    puppet = host.puppet(WORKLOADS / "own_sampler")
    snoop = host.snoop("leaks", "--budget", "100", "-p", puppet.pid)
    assert puppet.do("go") == 1
    assert breakpoints(host.puppet(WORKLOADS / "own_sampler").pid) == 0
    process = only(snoop.report())
    assert (process["method"], notices(process)) == ("sampler", ["own_sampler"])
    assert (process["calls"], process["bytes"]) == (1000, 100000)
    assert held(process, "fill") == (500, 50000)
    low, high = process["live_bytes_interval"]
    assert low < 50000 < high
    wait_until(lambda: puppet.do("go") == 0, "the semaphore to be let go")


@pytest.mark.builder
@every_method
def test_a_real_program_agrees_with_valgrind_and_heaptrack(host, method, tmp_path):
    program = [
        "/usr/bin/sort",
        "--parallel=1",
        "--buffer-size=1M",
        "-o",
        "/dev/null",
        "/etc/passwd",
    ]
    clean = ["env", "-i"]
    log = subprocess.run(
        [*clean, "/usr/bin/valgrind", "--run-libc-freeres=no", *program],
        capture_output=True,
        text=True,
    ).stderr.replace(",", "")
    size, blocks = map(int, re.search(r"in use at exit: (\d+) bytes in (\d+)", log).groups())
    calls = int(re.search(r"total heap usage: (\d+) allocs", log)[1])
    options = [option for option in METHODS[method] if option != "--inject"]
    process = only(host.profile("leaks", *clean, *program, options=options), comm="sort")
    assert (process["live_bytes"], process["live_blocks"], process["calls"]) == (
        size,
        blocks,
        calls,
    )

    subprocess.run(
        [*clean, "PATH=/usr/bin", "heaptrack", "-o", tmp_path / "heap", *program],
        capture_output=True,
        check=True,
    )
    (recording,) = tmp_path.iterdir()
    folded = tmp_path / "folded"
    subprocess.run(
        ["heaptrack_print", recording, "--flamegraph-cost-type=leaked", "-F", folded],
        capture_output=True,
        check=True,
    )
    leaked = [line for line in folded.read_text().splitlines() if "libstdc++" not in line]
    assert sum(int(line.split()[-1]) for line in leaked) == process["live_bytes"]
