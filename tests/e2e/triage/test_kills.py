"""Every OOM kill gets its account, whatever has gone by then."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from accounts import (
    FILLER,
    MIB,
    about,
    adding_up,
    assert_gone,
    awaited,
    do,
    events,
    holds,
    size,
    stopped,
)
from containers import (
    inside,
    make_cgroup,
    run_container,
)

from harness import (
    PATIENCE,
    Namespace,
    children_of,
    names,
    notices,
    only,
    read_line,
    wait_until,
)


def namespace_of(box):
    return os.readlink(f"/proc/{box.pid}/ns/mnt")


@pytest.mark.builder
def test_a_heap_is_read_before_its_process_is_killed(host, container):
    box = container(64, [sys.executable, "-S", "/hog.py"])
    do(box, "30")
    snoop = host.snoop("triage", "--watch", "--threshold", "40", "--container", box.name)
    awaited(snoop, "threshold")
    with stopped(snoop):
        box.send("40")
        assert_gone(box)
    victim = only(awaited(snoop, "oom_kill"))
    assert victim["first_touched"][0]["frames"][0]["kind"] == "python"
    assert victim["holders"][0]["name"] == "__main__.ROWS" and victim["census_age_s"] > 0


@pytest.mark.parametrize("moves", [False, pytest.param(True, marks=pytest.mark.builder)])
def test_a_spike_in_each_life_of_a_container(host, container, tmp_path, moves):
    box = container(24)
    (folder := tmp_path / "reports").mkdir()
    options = ["--threshold", "100%", "--format", "json", "-o", folder]
    snoop = host.snoop("triage", "--watch", "--container", box.name, *options)
    pids = [box.pid]
    # Only the kernel's own record can tell what happened while heapsnoop could not run.
    with stopped(snoop):
        box.send("spike 100")
        assert_gone(box)
    wait_until(lambda: list(folder.glob("*oom_kill.json")))

    config = json.loads((box.bundle / "config.json").read_text())
    config["linux"]["cgroupsPath"] += "-again" if moves else ""
    (box.bundle / "config.json").write_text(json.dumps(config))
    box = run_container(host, box.bundle)
    pids.append(box.pid)
    wait_until(lambda: holds(snoop, namespace_of(box)), "the new container to be watched")
    box.send("spike 100")
    paths = wait_until(lambda: len(found := sorted(folder.glob("*oom_kill.json"))) == 2 and found)
    kills = [adding_up(json.loads(path.read_text())) for path in paths]

    assert [kill["victims"][0]["pid"] for kill in kills] == pids
    assert {kill["victims"][0]["command"] for kill in kills} == {"/filler --rows a b"}
    assert all(size(kill, "anonymous") > 20 and not notices(kill) for kill in kills)
    assert "first touched in take_at_once filler.c:" in kills[0]["cause"]["message"]
    assert kills[0]["cause"]["code"] == "spike"
    assert paths[0].stat().st_mode & 0o777 == 0o600


@pytest.mark.builder
def test_a_container_that_is_between_restarts_is_waited_for(host, container):
    box = container(24)
    box.send("quit")
    box.process.wait(PATIENCE)
    snoop = host.snoop("triage", "--watch", "--threshold", "100%", "--container", box.name)
    assert "waiting for one" in read_line(snoop.process.stderr)
    box = run_container(host, box.bundle)
    wait_until(lambda: holds(snoop, namespace_of(box)), "the container to be watched")
    box.send("spike 100")
    assert awaited(snoop, "oom_kill")["victims"][0]["pid"] == box.pid


@pytest.mark.builder
def test_the_mounts_of_a_container_that_ends_are_let_go(host, container):
    box = container(64)
    snoop = host.snoop("triage", "--watch", "--container", box.name)
    namespace = namespace_of(box)
    wait_until(lambda: holds(snoop, namespace))
    box.send("quit")
    box.process.wait(PATIENCE)
    wait_until(lambda: not holds(snoop, namespace))
    assert snoop.stop() == ""


@pytest.mark.builder
def test_the_live_heap_outlasts_its_process(host, tenant):
    puppet = tenant(48)
    snoop = host.snoop("triage", "--watch", "--inject", "-p", puppet.pid)
    do(puppet, "hump 20", "hump 0")
    puppet.send("leak 100")
    (kill,) = [json.loads(line) for line in snoop.wait().splitlines() if 'oom_kill",' in line]
    victim = only(kill)
    assert victim["live_bytes"] == about(size(kill, "anonymous"), 0.5)
    assert [names(stack)[0] for stack in victim["live"]] == ["leak_rows"]
    assert "allocated in leak_rows" in kill["cause"]["message"]


def test_a_kill_under_an_ancestors_limit(host, tenant):
    pod = make_cgroup(host, 48 * MIB)
    small, large, other = (tenant(parent=pod) for _ in range(3))
    stranger = tenant(8)
    do(large, "leak 20")
    do(other, "leak 20")
    Path(f"/proc/{small.pid}/oom_score_adj").write_text("1000")
    snoop = host.snoop("triage", "--watch", "--threshold", "100", "--cgroup", small.cgroup)
    do(small, "leak 2")
    stranger.send("leak 20")
    stranger.process.wait(PATIENCE)
    large.send("leak 20")
    kill = awaited(snoop, "oom_kill")
    large.process.wait(PATIENCE)
    snoop.stop()
    assert len(events(snoop, "oom_kill")) == 1
    assert (kill["cause"]["code"], kill["memory_limit_bytes"]) == ("neighbours", 48 * MIB)
    assert kill["limit_cgroup"].endswith(pod.name)
    assert kill["victims"][0]["command"] == str(FILLER)


@pytest.mark.builder
def test_with_no_target_a_program_that_lives_for_a_moment(host):
    path = make_cgroup(host, 32 * MIB)
    with Namespace() as alone:
        snoop = alone.snoop("triage", "--watch", "--threshold", "100")
        puppet = alone.puppet(*inside(path), FILLER, "--brief")
        puppet.send("spike 100")

        def kills():
            return [kill for kill in events(snoop, "oom_kill") if path.name in kill["cgroup"]]

        (kill,) = wait_until(kills)
        assert '"event":"end"' not in snoop.stop()
    assert (kill["cause"]["code"], kill["cause"]["pid"]) == ("spike", puppet.pid)
    assert kill["victims"][0]["command"] == f"{FILLER} --brief"


@pytest.mark.builder
def test_a_victim_has_the_shares_of_workers_that_left(host, tenant):
    puppet = tenant(64)
    do(puppet, "leak 40", "fork 3")
    snoop = host.snoop("triage", "--watch", "--threshold", "100", "-p", puppet.pid)
    with stopped(snoop):
        for worker in children_of(puppet.pid):
            os.kill(worker, signal.SIGKILL)
        wait_until(
            lambda: (puppet.cgroup / "cgroup.procs").read_text().split() == [str(puppet.pid)]
        )
        puppet.send("leak 40")
        puppet.process.wait(PATIENCE)
    assert only(awaited(snoop, "oom_kill"), killed=True)["anonymous_bytes"] == about(63)


@pytest.mark.builder
def test_a_kill_under_a_descendants_limit(host, tenant):
    pod = make_cgroup(host, 400 * MIB)
    service, child = tenant(parent=pod), tenant(8, pod)
    do(service, "leak 20")
    snoop = host.snoop("triage", "--watch", "--threshold", "100", "--cgroup", pod)
    child.send("leak 20")
    kill = awaited(snoop, "oom_kill")
    snoop.stop()
    assert kill["cgroup"] == kill["limit_cgroup"] and kill["cgroup"].endswith(child.cgroup.name)
    assert (kill["usage_bytes"], kill["cause"]["pid"]) == (about(8), child.pid)
    assert [Path(account["cgroup"]).name for account in events(snoop, "end")] == [pod.name]


@pytest.mark.builder
def test_every_kill_of_a_crash_loop(host, tenant, tmpfs):
    puppet = tenant(32)
    do(puppet, f"crumbs 8 {tmpfs}/crumbs")
    snoop = host.snoop("triage", "--watch", "--threshold", "100", "--cgroup", puppet.cgroup)
    with stopped(snoop):
        for _ in range(8):
            (worker := host.puppet(*inside(puppet.cgroup), FILLER)).send("spike 50")
            worker.process.wait(PATIENCE)
    wait_until(lambda: sum(len(kill["victims"]) for kill in events(snoop, "oom_kill")) == 8)
    assert all(kill["tmpfs_files"][0]["files"] == 128 for kill in events(snoop, "oom_kill"))


@pytest.mark.builder  # a guest cannot kill so fast
def test_a_kill_that_the_kernel_does_not_log(host, tenant, tmpfs):
    """Past ten kills in 5 s it also leaves the cgroup's counters as they were."""
    puppet, others = tenant(64), [tenant(4) for _ in range(11)]
    snoop = host.snoop("triage", "--watch", "-p", puppet.pid)
    with stopped(snoop):
        for other in others:
            other.send("spike 20")
            other.process.wait(PATIENCE)
        do(puppet, f"spool 40 {tmpfs}/rows")
        puppet.send("spike 100")
        puppet.process.wait(PATIENCE)
    kill = adding_up(awaited(snoop, "oom_kill"))
    assert size(kill, "tmpfs") == 40 and size(kill, "anonymous") == pytest.approx(23, abs=1.5)
