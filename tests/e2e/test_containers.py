"""Real runc containers, overlays, namespaces and cgroups."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from containers import inside, join, set_limit, unique, usage_of

from harness import (
    LIBRARIES,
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


def test_a_container_by_name(host, container):
    web_name = unique("web")
    web, other = container(web_name, limit=64 << 20), container(unique("other"))
    snoop = host.snoop("stacks", "--container", web_name)
    web.do("alloc 100 3000")
    other.do("alloc 200 3000")
    assert breakpoints(other.pid) == 0
    web.send("quit")
    process = only(json.loads(snoop.wait()))
    assert (process["pid"], process["ns_pid"], process["container"]) == (web.pid, 1, web_name)
    assert under(process, "allocate_blocks") == (100, 300000)
    assert process["memory_limit_bytes"] == 64 << 20


@pytest.mark.parametrize("everything", [False, pytest.param(True, marks=pytest.mark.guest)])
def test_containers_that_share_a_layer_count_once(host, container, everything):
    puppets = {name: container(name) for name in (unique("one"), unique("two"))}
    target = [] if everything else ["-p", ",".join(str(puppet.pid) for puppet in puppets.values())]
    snoop = host.snoop("hist", "--group", "container", *target)
    for puppet in puppets.values():
        puppet.do("alloc 100 3000")
    report = snoop.report()
    assert [calls_of_size(only(report, container=name), 3000) for name in puppets] == [100, 100]


def test_a_library_that_is_copied_up(host, container):
    puppet = container(unique("copied"))
    library = puppet.root / "lib/x86_64-linux-gnu/libc.so.6"
    with open(library, "ab") as file:
        file.write(b"now another inode")
    # The process still runs the lower file, to which no path in the overlay leads any more.
    snoop = host.snoop("top", "-i", "100ms", "-p", puppet.pid)
    puppet.do("alloc 100 3000")
    snoop.next_period()
    periods = [only(period) for period in snoop.periods()]
    counted = sum(calls_of_size(period, 3000) for period in periods)
    assert counted == 100 or (
        counted == 0 and {"unreadable_file", "file_changed"} & set(notices(periods[-1]))
    )

    puppet.do("exec")
    snoop = host.snoop("hist", "-p", puppet.pid)
    puppet.do("alloc 100 3000")
    assert only(snoop.report())["calls"] == 100


def test_two_files_with_one_inode_number(host, tmp_path):
    puppets, inodes = [], set()
    for name in ("puppet", "puppet-musl"):
        (folder := tmp_path / name).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
        host.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        loader = "/lib/ld-musl-x86_64.so.1" if "musl" in name else LIBRARIES / "libc.so.6"
        inodes.add(os.stat(copy := shutil.copy(loader, folder)).st_ino)
        command = [copy] if "musl" in name else ["env", f"LD_LIBRARY_PATH={folder}"]
        puppets.append(host.puppet(*command, WORKLOADS / name))
    snoop = host.snoop("hist", "-p", ",".join(str(puppet.pid) for puppet in puppets))
    for puppet in puppets:
        puppet.do("alloc 100 3000")
    assert len(inodes) == 1 and [p["calls"] for p in snoop.report()["processes"]] == [100, 100]


def test_inside_a_namespace_with_a_target_one_deeper(host):
    outsider = host.puppet()
    outsider.do("pace 1000 10")
    with Namespace() as inside:
        beside = inside.puppet()
        deeper = inside.puppet("unshare", "--pid", "--fork", WORKLOADS / "puppet")
        snoop = inside.snoop("stacks")
        beside.do("alloc 100 3000")
        deeper.do("alloc 200 3000")
        assert breakpoints(outsider.pid) == 0
        first, second = processes(snoop.report(), comm="puppet")
        assert not snoop.errors
    assert (under(first, "allocate_blocks")[0], first["ns_pid"]) == (200, 1) and first[
        "pid"
    ] > beside.pid
    assert (under(second, "allocate_blocks")[0], second["pid"], second["ns_pid"]) == (
        100,
        beside.pid,
        beside.pid,
    )


def test_a_cgroup_and_a_process_that_joins_it_later(host, cgroup):
    chosen, other = cgroup(), cgroup()
    first, later, outsider = host.puppet(), host.puppet(), host.puppet()
    join(chosen, first)
    join(other, outsider)
    snoop = host.snoop("hist", "--cgroup", chosen)
    join(chosen, later)
    wait_until(lambda: breakpoints(later.pid) == breakpoints(first.pid), "the newcomer's probes")
    for puppet in (first, later, outsider):
        puppet.do("alloc 100 3000")
    assert breakpoints(outsider.pid) == 0
    assert {p["pid"]: (p["calls"], notices(p)) for p in snoop.report()["processes"]} == {
        first.pid: (100, []),
        later.pid: (100, ["unwatched_gap"]),
    }


@pytest.mark.builder
def test_a_short_job_that_joins_a_cgroup_as_it_starts(host, cgroup):
    chosen = cgroup()
    join(chosen, host.puppet())
    snoop = host.snoop("hist", "--cgroup", chosen)
    # Together they end sooner than a search of all processes would come twice.
    jobs = []
    for _ in range(4):
        jobs.append(host.start(*inside(chosen), WORKLOADS / "puppet", "rest 200", "quit"))
        jobs[-1].wait()
    found = {p["pid"] for p in snoop.report()["processes"] if "unwatched_gap" in notices(p)}
    assert len(found & {job.pid for job in jobs}) >= 3


@pytest.mark.parametrize("everything", [False, pytest.param(True, marks=pytest.mark.guest)])
def test_probes_never_push_a_cgroup_over_its_limit(host, cgroup, everything):
    tight = cgroup()
    puppet = host.puppet()
    join(tight, puppet)
    puppet.do("leak 80 100000")
    set_limit(tight, usage_of(tight) + 16384)
    target = [] if everything else ["-p", puppet.pid]
    process = only(
        json.loads(host.run("top", "--format", "json", "-d", "100ms", *target)[0]), pid=puppet.pid
    )
    assert "memory_limit" in notices(process) and "calls" not in process
    assert puppet.do("rest 1") == 0


def test_a_kill_takes_the_probes_out_of_a_process_at_its_limit(host, cgroup):
    """The kernel may need a page of the target's for that, and else leaves the breakpoint."""
    tight = cgroup()
    puppet = host.puppet()
    join(tight, puppet)
    puppet.do("leak 80 100000")
    snoop = host.snoop("hist", "-p", puppet.pid)
    set_limit(tight, usage_of(tight) + 65536)
    host.end(snoop.process)
    wait_until(lambda: breakpoints(puppet.pid) == 0, "the breakpoints to go")
    assert puppet.do("rest 1") == 0


def test_the_sampler_never_pushes_a_cgroup_over_its_limit(host, cgroup):
    tight = cgroup()
    puppet = host.puppet()
    join(tight, puppet)
    set_limit(tight, 4 << 20)
    process = only(host.snoop("hist", "--inject", "-p", puppet.pid).report())
    assert notices(process) == ["no_sampler"] and "6M" in process["notices"][0]["message"]


@pytest.mark.builder
def test_top_shows_a_containers_limit_and_the_time_left(host, cgroup):
    group = cgroup(limit=1 << 30)
    puppet = host.puppet(WORKLOADS / "toucher")
    (group / "cgroup.procs").write_text(str(puppet.pid))
    options = ("top", "--group", "container", "--cgroup", group, "-i", "100ms")
    data, text = host.snoop(*options), host.snoop(*options, "--format", "text")

    def period_of_growth():
        puppet.do("small 16")
        rows = [only(period) for period in data.periods()]
        return next((row for row in rows if "time_to_limit_s" in row), None)

    row = wait_until(period_of_growth)
    seconds = (1 << 30) / row["rss_growth_bytes_per_min"] * 60
    assert row["time_to_limit_s"] == pytest.approx(seconds, rel=0.1)
    wait_until(
        lambda: puppet.do("small 16") and re.search(r"1\.0G +\+\S+ +[\d.]+ (s|min|h) ", text.text())
    )
    assert "FULL IN" in text.stop()


@pytest.mark.builder
def test_a_job_that_has_gone_before_it_is_seen_stays_in_its_container(host, container):
    box = container(unique("job"))
    snoop = host.snoop("top", "-p", box.pid)
    freeze(snoop.pid)
    box.ask("exec")
    box.process.communicate()
    os.kill(snoop.pid, signal.SIGCONT)
    assert only(json.loads(snoop.wait()))["container"] == box.name


@pytest.mark.builder
@pytest.mark.parametrize("options", [("hist",), ("stacks", "--by", "line"), ("leaks",)])
def test_csv_keeps_the_notices_of_a_process_with_no_rows(host, cgroup, options):
    tight = cgroup()
    puppet = host.puppet()
    join(tight, puppet)
    puppet.do("leak 80 100000")
    set_limit(tight, usage_of(tight) + 16384)
    output, _ = host.run(*options, "--format", "csv", "-d", "100ms", "--cgroup", tight)
    (row,) = csv.DictReader(output.splitlines())
    assert "memory_limit" in row["notices"] and None not in (*row, *row.values())
