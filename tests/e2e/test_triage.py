"""`triage` on real containers and cgroups, whose memory is filled in known ways."""

import contextlib
import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from containers import (
    IS_V2,
    inside,
    make_bundle,
    make_cgroup,
    run_container,
    unique,
    usage_of,
)

from harness import (
    HEAPSNOOP,
    IN_GUEST,
    PATIENCE,
    SOURCES,
    WORKLOADS,
    Host,
    Namespace,
    breakpoints,
    children_of,
    names,
    notices,
    only,
    wait_until,
)

MIB = 1 << 20
FILLER = WORKLOADS / "filler"


@pytest.fixture(autouse=True)
def method(monkeypatch):
    """It places no probes, and so has no --exact."""
    monkeypatch.setattr(Host, "method", ())


@pytest.fixture
def container(host, tmp_path):
    """One with a tmpfs of its own, and the host's /usr."""
    layer = tmp_path / "layer"
    layer.mkdir()
    for folder in ("lib", "lib64"):
        (layer / folder).symlink_to(f"usr/{folder}")
    shutil.copy(FILLER, layer)
    shutil.copy(SOURCES / "hog.py", layer)
    mounts = [
        {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["bind", "ro"]},
        {"destination": "/spool", "type": "tmpfs", "source": "tmpfs", "options": ["mode=1777"]},
    ]

    def start(mib, command=("/filler", "--rows", "a b"), **options):
        bundle = tmp_path / unique("box")
        make_bundle(host, bundle, layer, command, mib * MIB, mounts)
        return run_container(host, bundle, **options)

    return start


@pytest.fixture
def tenant(host):
    """A filler in a plain cgroup, which is quicker to make than a container."""

    def start(mib=None, parent=None):
        path = make_cgroup(host, mib and mib * MIB, parent)
        puppet = host.puppet(*inside(path), FILLER)
        puppet.cgroup = path
        return puppet

    return start


@pytest.fixture
def disk(host, tmp_path):
    """Something to fill the page cache from. A guest's files are all in memory."""
    with open(path := tmp_path / "disk", "wb") as file:
        file.truncate(256 * MIB)
    if not IN_GUEST:
        return path
    subprocess.run(["busybox", "losetup", "/dev/loop0", path], check=True)
    host.callback(subprocess.run, ["busybox", "losetup", "-d", "/dev/loop0"], check=True)
    return "/dev/loop0"


@pytest.fixture
def tmpfs(host, tmp_path):
    (folder := tmp_path / "shared tmpfs").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
    host.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
    return folder


def do(puppet, *lines):
    for line in lines:
        assert puppet.ask(line) == ["ok"]


def adding_up(account):
    parts = {kind: row["bytes"] for kind, row in account["kinds"].items() if kind != "swap"}
    assert sum(parts.values()) == account["usage_bytes"]
    # On each CPU the kernel charges 256K ahead, and reports up to 256K late.
    slack = max(0.03 * account["usage_bytes"], os.cpu_count() * MIB / 2)
    assert abs(parts["unexplained"]) <= slack, parts
    return account


def account_of(host, *target):
    return json.loads(host.run("triage", "--format", "json", "-d", "1ms", *target)[0])


def events(snoop, event):
    return [account for account in snoop.periods() if account["event"] == event]


def awaited(snoop, event, count=1):
    return wait_until(lambda: events(snoop, event)[count - 1 :], event)[0]


def size(account, kind):
    return account["kinds"][kind]["bytes"] / MIB


def about(mebibytes, within=0.05):
    return pytest.approx(mebibytes * MIB, rel=within)


def namespace_of(box):
    return os.readlink(f"/proc/{box.pid}/ns/mnt")


def holds(snoop, namespace):
    for link in Path(f"/proc/{snoop.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link) == namespace:
                return True
    return False


@contextlib.contextmanager
def stopped(snoop):
    os.kill(snoop.pid, signal.SIGSTOP)
    yield
    os.kill(snoop.pid, signal.SIGCONT)


def assert_gone(puppet):
    assert puppet.process.wait(PATIENCE) == 128 + signal.SIGKILL
    assert not puppet.cgroup.exists()


def test_a_leak_in_c_is_named_after_its_container_has_gone(host, container):
    box = container(64)
    snoop = host.snoop("triage", "--watch", "--threshold", "60%", "--container", box.name)
    assert breakpoints(box.pid) == 0
    do(box, "leak 40")
    warning = adding_up(awaited(snoop, "threshold"))
    box.send("drip 100")
    assert_gone(box)
    kill = adding_up(awaited(snoop, "oom_kill"))
    snoop.stop()

    assert [account["event"] for account in snoop.periods()] == ["threshold", "oom_kill"]
    assert warning["full_pct"] >= 60 and warning["time_to_limit_s"] > 0
    assert (kill["container"], kill["memory_limit_bytes"]) == (box.name, 64 * MIB)
    assert (kill["usage_bytes"], kill["oom_kills"], notices(kill)) == (about(64, 0.01), 1, [])
    assert kill["victims"] == [
        {"pid": box.pid, "ns_pid": 1, "comm": "filler", "command": "/filler --rows a b"}
    ]
    assert (kill["cause"]["code"], kill["cause"]["pid"]) == ("heap_growth", box.pid)
    assert "first touched in leak_rows filler.c:" in kill["cause"]["message"]
    assert "leaked" not in snoop.text()
    victim = only(kill)
    assert victim["anonymous_bytes"] == about(size(kill, "anonymous"))
    assert names(victim["first_touched"][0])[0] == "leak_rows"
    levels = [moment["anonymous_bytes"] for moment in kill["history"]]
    assert levels[0] < levels[-1] and len(set(levels)) > 4 and kill["history"][-1]["before_s"] == 0


def test_a_leak_in_python_with_its_type_and_holder(host, container):
    box = container(48, [sys.executable, "-S", "/hog.py"])
    snoop = host.snoop("triage", "-d", "1h", "--container", box.name)
    do(box, "24")
    account = adding_up(snoop.report())
    process = only(account)
    assert account["usage_bytes"] == pytest.approx(usage_of(box.cgroup), rel=0.03)
    assert (account["event"], account["cause"]["code"]) == ("end", "heap_growth")
    assert "in load_rows hog.py:11, held by __main__.ROWS (list" in account["cause"]["message"]
    assert (process["types"][0]["name"], process["types"][0]["bytes"]) == ("str", about(24, 0.1))
    assert process["holders"][0]["entries"] == 24 * 2400


@pytest.mark.builder
def test_a_leak_in_ruby_with_its_class(host):
    path = make_cgroup(host, 128 * MIB)
    puppet = host.puppet(*inside(path), "ruby", "--disable-gems", SOURCES / "hog.rb")
    snoop = host.snoop("triage", "-d", "1h", "--cgroup", path)
    do(puppet, "24")
    account = adding_up(snoop.report())
    assert account["cause"]["code"] == "heap_growth" and "hog.rb:6" in account["cause"]["message"]
    first = only(account)["types"][0]
    assert (first["name"], first["bytes"]) == ("Order", about(24, 0.01))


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


def test_tmpfs_from_a_writer_that_has_exited(host, container):
    box = container(64)
    snoop = host.snoop("triage", "--watch", "--container", box.name)
    do(box, "spool 40 /spool/rows", "hide 8 /spool/hidden")
    box.send("leak 30")
    assert_gone(box)
    kill = adding_up(awaited(snoop, "oom_kill"))

    assert (kill["cause"]["code"], kill["kinds"]["tmpfs"]["reclaimable"]) == ("tmpfs", "no")
    assert size(kill, "tmpfs") == pytest.approx(48, abs=1) and size(kill, "anonymous") > 12
    spool = kill["tmpfs_files"][0]
    assert (spool["path"], spool["bytes"], spool["deleted"]) == ("/spool/rows", 40 * MIB, False)
    assert spool["writer"]["pid"] != box.pid
    assert (spool["writer"]["comm"], spool["writer"]["exited"]) == ("filler", True)
    assert "/spool/rows, written by filler" in kill["cause"]["message"]


def test_page_cache_is_not_blamed(host, container, disk):
    box = container(40, third=disk)
    snoop = host.snoop("triage", "--watch", "--container", box.name)
    do(box, "leak 4", "reserve 10240")
    do(box, "map 4", "read 44")
    account = adding_up(account_of(host, "-p", box.pid))
    assert (account["container"], account["cause"]["code"]) == (box.name, "none")
    assert account["kinds"]["page_cache"]["reclaimable"] == "yes" and account["full_pct"] < 30
    assert size(account, "page_cache") > 24 and 5 <= size(account, "anonymous") < 8
    assert only(account)["anonymous_bytes"] < 8 * MIB and not snoop.periods()

    box.send("leak 50")
    kill = adding_up(awaited(snoop, "oom_kill"))
    assert kill["cause"]["kind"] == "anonymous" and size(kill, "page_cache") < 4
    assert kill["kinds"]["page_cache"]["peak_bytes"] > 24 * MIB


def test_directory_entries_and_then_fragmentation(host, container):
    box = container(128)
    do(box, "miss 30000")
    account = adding_up(account_of(host, "--container", box.name))
    kernel = account["kinds"]["kernel"]
    assert account["cause"]["code"] == "kernel_caches"
    assert "not the heap" in account["cause"]["message"]
    assert kernel["reclaimable_slab_bytes"] == about(size(account, "kernel"), 0.1)
    assert kernel["bytes"] > 30000 * (192 + 240)

    do(box, "fragment 64")
    account = adding_up(account_of(host, "--container", box.name))
    assert account["cause"]["code"] == "fragmentation"
    assert only(account)["kept_bytes"] == about(64)
    assert account["usage_bytes"] == pytest.approx(usage_of(box.cgroup), rel=0.03)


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
def test_the_mounts_of_a_container_that_ends_are_let_go(host, container):
    box = container(64)
    snoop = host.snoop("triage", "--watch", "--container", box.name)
    assert holds(snoop, namespace := namespace_of(box))
    box.send("quit")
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


@pytest.mark.builder
def test_one_record_of_a_peak_in_a_file(host, tenant, tmp_path):
    puppet, path = tenant(40), tmp_path / "my reports.json"
    path.write_text("older\n")
    snoop = host.snoop("triage", "--watch", "--threshold=50", "--cgroup", puppet.cgroup, "-o", path)
    assert path.read_text() == "older\n"
    do(puppet, "hump 33")
    wait_until(lambda: path.read_text() != "older\n")
    do(puppet, "hump 0", "hump 33", "hump 0")
    snoop.stop()
    peak, end = map(json.loads, path.read_text().splitlines())
    assert (peak["event"], end["event"]) == ("threshold", "end")
    assert names(only(peak)["first_touched"][0])[0] == "take_at_once"
    assert size(peak, "anonymous") > 18 and size(end, "anonymous") < 2
    assert end["peak_bytes"] >= peak["usage_bytes"]


def test_forked_workers_and_the_files_of_a_shared_tmpfs(host, tenant, tmpfs):
    puppet, neighbour = tenant(), tenant()
    do(neighbour, f"spool 12 {tmpfs}/theirs")
    do(puppet, "leak 24", "share 3", f"hide 10 {tmpfs}/gone", f"crumbs 4 {tmpfs}/crumbs")
    do(puppet, f"spool 6 {tmpfs}/=\x1b[2J", "fork 3")
    account = adding_up(account_of(host, "--cgroup", puppet.cgroup))

    assert [p["anonymous_bytes"] for p in account["processes"]] == [about(6, 0.1)] * 4
    assert [p["anonymous_rss_bytes"] for p in account["processes"]] == [about(24, 0.1)] * 4
    assert [(f["path"], f["bytes"] / MIB, f["deleted"]) for f in account["tmpfs_files"]] == [
        (f"{tmpfs}/gone", 10, True),
        (f"{tmpfs}/=\\x1b[2J", 6, False),
        (f"{tmpfs}/crumbs/", 4, False),
        ("/dev/zero", 3, True),
    ]
    assert account["tmpfs_files"][0]["holder"]["comm"] == "filler"
    assert account["tmpfs_files"][2]["files"] == 64 and "memory_limit_bytes" not in account


def test_a_kill_under_an_ancestors_limit(host, tenant):
    pod = make_cgroup(host, 48 * MIB)
    small, large, other = (tenant(parent=pod) for _ in range(3))
    stranger = tenant(8)
    do(large, "leak 20")
    do(other, "leak 20")
    Path(f"/proc/{small.pid}/oom_score_adj").write_text("1000")
    snoop = host.snoop("triage", "--watch", "--threshold", "100", "--cgroup", small.cgroup)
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
def test_files_that_outlive_all_processes_and_an_output_that_is_full(host, tenant, tmpfs):
    puppet = tenant()
    do(puppet, f"spool 20 {tmpfs}/left")
    puppet.send("quit")
    puppet.process.wait(PATIENCE)
    options = ["--format", "json", "-d", "1ms", "-o", "/dev/full"]
    output, errors = host.run("triage", "--cgroup", puppet.cgroup, *options, status=1)
    account = adding_up(json.loads(output))
    assert "No space left" in errors and account["cause"]["code"] == "tmpfs"
    assert account["tmpfs_files"] == [
        {"path": f"{tmpfs}/left", "deleted": False, "bytes": 20 * MIB}
    ]


@pytest.mark.builder
def test_a_leak_that_refills_what_was_free_is_no_fragmentation(host, tenant):
    puppet = tenant(64)
    do(puppet, "fragment 52")
    snoop = host.snoop("triage", "--watch", "--threshold", "50", "-p", puppet.pid)
    assert awaited(snoop, "threshold")["cause"]["code"] == "fragmentation"
    puppet.send("leak 100")
    assert awaited(snoop, "oom_kill")["cause"]["code"] in ("heap_growth", "spike")
    snoop.wait()
    assert events(snoop, "end")[0]["usage_bytes"] > MIB or "all but empty" in snoop.text()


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


def test_a_lease_that_heapsnoop_cannot_see_is_not_broken(host, tmpfs):
    script = f"""
import fcntl, os, sys
files = [open("{tmpfs}/" + sys.argv[1] + kind, "wb", 0) for kind in (" sparse", " reserved")]
for gibibytes in (1, 70, 5000):
    os.pwrite(files[0].fileno(), bytes(1 << 20), gibibytes << 30)
files[0].truncate(1 << 50)
os.posix_fallocate(files[1].fileno(), 0, 2 << 20)
for file in files:
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("ready 0", flush=True)
input()
print(*(fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_WRLCK for file in files), flush=True)
"""
    paths = {name: make_cgroup(host) for name in ("ours", "theirs")}
    holders = [
        host.puppet(*inside(path), sys.executable, "-S", "-c", script, name)
        for name, path in paths.items()
    ]
    with Namespace() as alone:
        files = account_of(alone, "--cgroup", paths["ours"])["tmpfs_files"]
    assert [holder.ask("") for holder in holders] == [["True", "True"]] * 2
    assert [(Path(file["path"]).name, file["bytes"]) for file in files] == [
        ("ours sparse", 3 * MIB),
        ("ours reserved", 2 * MIB),
    ]


@pytest.mark.builder
def test_a_lease_a_chroot_and_a_main_thread_that_has_exited(host, tmpfs):
    script = f"""
import ctypes, fcntl, os, sys, threading
file = open("{tmpfs}/leased", "wb", 0)
file.write(bytes(4 << 20))
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
exit_thread, rows = ctypes.CDLL(None).syscall, b"x" * (20 << 20)
os.chroot("{tmpfs}")
print("ready 0", flush=True)
input()
threading.Thread(target=input).start()
exit_thread(60, 0)
"""
    path = make_cgroup(host)
    puppet = host.puppet(*inside(path), sys.executable, "-c", script)
    snoop = host.snoop("triage", "--watch", "--cgroup", path)
    (file,) = account_of(host, "--cgroup", path)["tmpfs_files"]
    assert file["path"].endswith("/leased") and puppet.process.poll() is None
    wait_until(lambda: not holds(snoop, str(tmpfs)), "its root to be let go")
    puppet.send("")
    wait_until(lambda: ") Z " in Path(f"/proc/{puppet.pid}/stat").read_text())
    assert only(snoop.report())["anonymous_bytes"] > 20 * MIB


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


def test_the_ranking(host, tenant, container):
    pod = make_cgroup(host, 4096 * MIB)
    box, full, killed, grower = container(64), tenant(32), tenant(8), tenant(parent=pod)
    do(full, "leak 24")
    killed.send("leak 20")
    killed.process.wait(PATIENCE)
    grower.send("drip 100")
    with Namespace() as alone:
        report = json.loads(alone.run("triage", "--format", "json", "-d", "2s")[0])
    wanted = [puppet.cgroup.name for puppet in (grower, full, box, killed)]
    rows = {n: row for row in report["cgroups"] if (n := Path(row["cgroup"]).name) in wanted}
    first, second, named, dead = (rows[name] for name in wanted)

    assert list(rows)[:2] == wanted[:2]
    assert first["limit_cgroup"].endswith(pod.name) and first["memory_limit_bytes"] == 4096 * MIB
    room = 4096 * MIB - first["held_bytes"]
    assert first["time_to_limit_s"] == pytest.approx(60 * room / first["growth_bytes_per_min"], 0.5)
    assert second["full_pct"] == pytest.approx(77, abs=4) and "time_to_limit_s" not in second
    assert [second["usage_bytes"], second["working_set_bytes"]] == [about(24.5)] * 2
    assert (named["container"], named["runtime"], named["oom_kills"]) == (box.name, "runc", 0)
    assert dead["oom_kills"] == 1 and ("pressure_pct" in dead) == IS_V2


@pytest.mark.builder
def test_text_and_csv(host, tenant, tmpfs):
    puppet = tenant(64)
    snoops = [
        host.snoop("triage", "--watch", "--format", form, "-p", puppet.pid)
        for form in ("text", "csv")
    ]
    do(puppet, f"spool 24 {tmpfs}/a,\x1b")
    with Namespace() as alone:
        ranking, table = (alone.run("triage", "--format", form)[0] for form in ("text", "csv"))
    puppet.send("leak 100")
    text, lines = (snoop.wait() for snoop in snoops)

    (line,) = [line.split() for line in ranking.splitlines() if puppet.cgroup.name in line]
    assert (line[3], line[-1]) == ("64M", "0")
    (row,) = [r for r in csv.DictReader(table.splitlines()) if puppet.cgroup.name in r["cgroup"]]
    assert row["memory_limit_bytes"] == str(64 * MIB) and None not in row
    assert f"killed: {FILLER} (pid {puppet.pid}," in text and "\x1b" not in text
    assert f"24M {tmpfs}/a,\\x1b, written by filler" in text
    rows = [row for row in csv.DictReader(lines.splitlines()) if row["event"] == "oom_kill"]
    kinds = [row for row in rows if row["table"] == "kinds" and row["name"] != "swap"]
    assert sum(int(row["bytes"]) for row in kinds) == int(rows[0]["usage_bytes"])
    stacks = [row["name"] for row in rows if row["table"] == "first_touched"]
    assert stacks[0].startswith("leak_rows filler.c:")
    assert rows[-1]["table"] == "cause"
    for sentence in (rows[-1]["detail"], text.split("OOM kill in")[1]):
        assert "first touched in leak_rows" in sentence


@pytest.mark.builder
def test_an_account_without_root_says_what_it_lacks(tenant):
    puppet = tenant()
    do(puppet, "leak 24")
    weak = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", HEAPSNOOP, "triage"]
    command = [*weak, "--format", "json", "-d", "1ms", "--cgroup", puppet.cgroup]
    account = adding_up(json.loads(subprocess.check_output(command)))
    assert notices(account) == ["no_bpf"] and account["cause"]["pid"] == puppet.pid
    refusal = subprocess.run([*command, "--watch"], capture_output=True, text=True)
    assert refusal.returncode == 1 and "not root" in refusal.stderr


@pytest.mark.builder
@pytest.mark.parametrize(
    "arguments, status, words",
    [
        (["--threshold", "90"], 2, "add --watch"),
        (["--watch", "--threshold", "0.9"], 2, "from 1% to 100%"),
        (["--watch", "--threshold", "1G"], 2, "from 1% to 100%"),
        (["--inject"], 2, "needs a target"),
        (["--format", "pprof"], 2, "text"),
        (["--", "true"], 2, "a cgroup that exists"),
        (["--container", "no-such-box"], 1, "no running container"),
        (["--cgroup", "/no/such"], 1, "there is no cgroup"),
        (["--cgroup", "/no/such", "-o", "/no/such/file"], 1, "cannot write"),
    ],
)
def test_bad_input(arguments, status, words):
    with Namespace() as alone:
        assert words in alone.run("triage", *arguments, status=status)[1]
