"""The files in tmpfs are found, with their writers and holders."""

import json
import sys
from pathlib import Path

import pytest
from accounts import MIB, about, account_of, adding_up, assert_gone, awaited, do, holds, size
from containers import (
    inside,
    make_cgroup,
)

from harness import (
    PATIENCE,
    Namespace,
    notices,
    only,
    wait_until,
)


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
    text, _ = host.run("triage", "-d", "1ms", "--cgroup", puppet.cgroup)
    assert "anonymous shared memory" in text and "/dev/zero" not in text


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
@pytest.mark.parametrize("mounts", [1000, 4100])
def test_a_file_behind_as_many_mounts_as_a_node_has(host, tmp_path, mounts):
    script = f"""
import ctypes, os
for number in range({mounts}):
    os.mkdir(folder := b"{tmp_path}/%d" % number)
    assert not ctypes.CDLL(None).mount(b"none", folder, b"tmpfs", 0, None)
with open(folder + b"/last", "wb") as file:
    file.write(bytes(8 << 20))
print("ready 0", flush=True)
input()
"""
    path = make_cgroup(host)
    host.puppet(*inside(path), "unshare", "--mount", sys.executable, "-S", "-c", script)
    account = account_of(host, "--cgroup", path)
    files = [(file["path"], file["bytes"]) for file in account["tmpfs_files"]]
    assert (files, "tmpfs_search_cut" in notices(account)) == (
        ([(f"{tmp_path}/999/last", 8 * MIB)], False) if mounts == 1000 else ([], True)
    )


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
import ctypes, fcntl, mmap, os, sys, threading
file = open("{tmpfs}/leased", "w+b", 0)
file.write(bytes(4 << 20))
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
untouched = mmap.mmap(file.fileno(), 4096, mmap.MAP_PRIVATE)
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
