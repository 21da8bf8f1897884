"""A file that -o names is whole or as it was."""

import json
import os
import pty
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from harness import HEAPSNOOP, PATIENCE, ROOT, WORKLOADS, Namespace, only, read_line, wait_until

builder = pytest.mark.builder
PUPPET = WORKLOADS / "puppet"
GOLDEN = ROOT / "tests" / "fixtures" / "format1" / "leaks.pb.gz"
NOBODY = 65534


def calls_in(host, path):
    return only(json.loads(host.run("report", "--format", "json", path)[0]))["calls"]


@pytest.fixture
def small_disk(tmp_path):
    """A place to run in, the disk's path there, and its path for the test."""
    with Namespace() as world:
        assert not world.start("mount", "-t", "tmpfs", "-o", "size=8k", "none", tmp_path).wait()
        yield world, tmp_path, Path(f"/proc/{world.prefix[2]}/root{tmp_path}")


@pytest.mark.parametrize(
    "name", ["a.pb.gz", *(pytest.param(name, marks=builder) for name in ("a.json", "a.folded"))]
)
def test_a_full_disk_keeps_the_old_file_and_prints_the_result(small_disk, name):
    world, inside, outside = small_disk
    (outside / name).write_text(old := "old\n" * 2000)
    output, errors = world.run(
        "stacks", "--exact", "-o", inside / name, "--", PUPPET, "alloc 5 7", status=1
    )
    assert f"cannot write to {inside / name}: No space left on device" in errors
    assert os.listdir(outside) == [name] and (outside / name).read_text() == old
    assert (
        output.endswith(" 35\n") if name == "a.folded" else only(json.loads(output))["bytes"] == 35
    )


@builder
def test_a_full_disk_keeps_the_old_file_of_a_series(small_disk):
    world, inside, outside = small_disk
    (outside / "other").write_bytes(bytes(4096))
    (outside / "a.json").write_text("old")
    output, _ = world.run(
        "stacks", "-i", "1h", "-o", inside / "a.json", "--", WORKLOADS / "chains", status=1
    )
    assert (outside / "a.json").read_text() == "old" and only(json.loads(output))["calls"] > 700


@builder
def test_a_full_disk_cuts_no_interval_in_half(small_disk):
    world, inside, outside = small_disk
    puppet = world.puppet()
    output, _ = world.run("hist", "-i", "50ms", "-o", inside / "a.json", "-p", puppet.pid, status=1)
    periods = [json.loads(line) for line in (outside / "a.json").read_text().splitlines()]
    assert len(periods) > 2 and json.loads(output)["timestamp"] > periods[-1]["timestamp"]


@builder
def test_a_limit_on_file_size_is_an_error_too(host, tmp_path):
    host.prefix = ["prlimit", "--fsize=100"]
    output, errors = host.run("report", GOLDEN, "-o", tmp_path / "a.csv", status=1)
    assert "File too large" in errors and "gunicorn" in output and not os.listdir(tmp_path)


@builder
@pytest.mark.parametrize("name", ["a.txt", "a.json", "a.csv", "a.folded", "a.pb.gz"])
def test_a_file_is_for_its_owner_alone(host, tmp_path, name):
    (path := tmp_path / name).write_text("old")
    with open(path) as reader:
        host.run("report", GOLDEN, "-o", path, umask=0)
        assert reader.read() == "old"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and os.listdir(tmp_path) == [name]
    for owner in (0, NOBODY):
        host.run("report", GOLDEN, "-o", path, env={"SUDO_UID": NOBODY, "SUDO_GID": NOBODY})
        assert (path.stat().st_uid, path.stat().st_gid) == (owner, owner)
        path.unlink()


@builder
@pytest.mark.parametrize("options", [(), ("-i", "50ms")])
def test_a_prepared_file_keeps_its_readers(host, tmp_path, options):
    (path := tmp_path / "a.json").write_text("old")
    os.chown(path, 0, 33)
    path.chmod(0o640)
    host.run("hist", *options, "-o", path, "--", PUPPET, "alloc 1 1")
    assert (path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (33, 0o640)
    assert path.read_text().startswith("{")


@pytest.mark.guest
def test_a_second_run_under_sudo_where_files_in_tmp_are_protected(host, tmp_path):
    setting = Path("/proc/sys/fs/protected_regular")
    host.callback(setting.write_text, setting.read_text())
    setting.write_text("2")
    tmp_path.chmod(0o1777)
    run = ("hist", "-o", path := tmp_path / "a.json", "--", PUPPET, "alloc 1 1")
    for _ in range(2):
        host.run(*run, env={"SUDO_UID": NOBODY})
        assert path.stat().st_uid == NOBODY
    assert "another user's" in host.run(*run, env={"SUDO_UID": 1000}, status=1)[1]


@builder
def test_root_follows_anothers_link_only_to_their_own_file(host, tmp_path):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "target")
    os.lchown(link, NOBODY, NOBODY)
    assert "another user's link" in host.run("report", GOLDEN, "-o", link, status=1)[1]
    assert not target.exists()
    target.write_text("old")
    assert "another user's link" in host.run("report", GOLDEN, "-o", link, status=1)[1]
    assert target.read_text() == "old"
    os.chown(target, NOBODY, NOBODY)
    host.run("report", GOLDEN, "-o", link)
    assert "gunicorn" in target.read_text() and target.stat().st_uid == NOBODY


@builder
def test_a_series_can_be_followed_from_the_start(host, tmp_path):
    puppet, path = host.puppet(), tmp_path / "a.json"
    host.run("hist", "-i", "1h", "-o", path, "-p", "4194304", status=1)
    assert not path.exists()
    for _ in ("new", "existing"):
        snoop = host.snoop("hist", "-i", "1h", "-o", path, "-p", puppet.pid)
        with open(path) as follower:
            snoop.stop()
            assert follower.read() == path.read_text() and only(json.loads(path.read_text()))


@builder
def test_links_and_mounted_files_stay_what_they_are(small_disk):
    world, inside, outside = small_disk
    (outside / "link").symlink_to("target")
    for _ in range(2):
        world.run("report", GOLDEN, "--format", "folded", "-o", inside / "link")
        assert (outside / "link").is_symlink() and len(
            (outside / "target").read_text().splitlines()
        ) == 2
    (outside / "mounted").touch()
    assert not world.start("mount", "--bind", inside / "target", inside / "mounted").wait()
    world.run("report", GOLDEN, "--format", "folded", "-n", "1", "-o", inside / "mounted")
    assert len((outside / "target").read_text().splitlines()) == 1


@builder
def test_descriptors_and_pipes(host, tmp_path):
    expected = host.run("report", GOLDEN)[0]
    assert host.run("report", GOLDEN, "-o", "/dev/stdout")[0] == expected
    (log := tmp_path / "log").write_text("earlier\n")
    with open(log, "a") as appended:
        assert not host.start(
            HEAPSNOOP, "report", GOLDEN, "-o", "/dev/stdout", stdout=appended
        ).wait()
    assert log.read_text() == "earlier\n" + expected

    os.mkfifo(fifo := tmp_path / "fifo.pb.gz")
    reader = host.start(HEAPSNOOP, "report", "--format", "json", fifo)
    host.run(
        "hist",
        "--exact",
        "-i",
        "50ms",
        "-o",
        fifo,
        "--",
        PUPPET,
        "alloc 3 9",
        "rest 200",
        "alloc 4 9",
    )
    assert (
        only(json.loads(reader.communicate(timeout=PATIENCE)[0]))["calls"] == 7 and fifo.is_fifo()
    )

    output, errors = host.run(
        "hist", "--format", "json", "-o", "/dev/stdout", "--", "echo", "hello"
    )
    assert json.loads(output)["version"] == 1 and "hello" in errors


@builder
def test_pprof_is_not_for_a_terminal(host):
    with open((ends := pty.openpty())[0]), open(ends[1]) as terminal:
        process = host.start(
            HEAPSNOOP,
            "report",
            GOLDEN,
            "--format",
            "pprof",
            stdout=terminal,
            stderr=subprocess.PIPE,
        )
        assert b"give -o FILE.pb.gz" in process.communicate(timeout=PATIENCE)[1]


@builder
def test_intervals_reach_the_file_as_they_pass(host, tmp_path):
    puppet, lines, saved = host.puppet(), tmp_path / "a.json", tmp_path / "a.pb.gz"
    snoop = host.snoop("hist", "--exact", "-i", "50ms", "-o", lines, "-p", puppet.pid)
    wait_until(lambda: lines.exists() and lines.read_text().count("\n") >= 2)
    puppet.do("alloc 6 100")
    snoop.stop()
    assert sum(only(json.loads(line))["calls"] for line in lines.read_text().splitlines()) == 6

    snoop = host.snoop("leaks", "--exact", "-i", "50ms", "-o", saved, "-p", puppet.pid)
    for total in (5, 10):
        puppet.do("leak 5 100")
        wait_until(lambda total=total: saved.exists() and calls_in(host, saved) == total)
    snoop.stop()
    process = only(json.loads(host.run("report", "--format", "json", saved)[0]))
    (stack,) = process["stacks"]
    assert process["live_bytes"] == stack["live_bytes"] == stack["bytes"] == 1000 and stack["trend"]


@builder
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_census_leaves_no_file(host, tmp_path, number):
    puppet = host.puppet()
    process = host.start(
        HEAPSNOOP,
        "objects",
        "-d",
        "1h",
        "-p",
        puppet.pid,
        "-o",
        tmp_path / "a.json",
        stderr=subprocess.PIPE,
    )
    while not (line := read_line(process.stderr)).startswith("Waiting"):
        assert line
    assert not os.listdir(tmp_path)
    process.send_signal(number)
    process.wait(timeout=PATIENCE)
    assert [only(json.loads(path.read_text()))["pid"] for path in tmp_path.iterdir()] == (
        [puppet.pid] if number == signal.SIGINT else []
    )
