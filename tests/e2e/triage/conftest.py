"""Real containers and cgroups, whose memory is filled in known ways."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from accounts import FILLER, MIB
from containers import (
    inside,
    make_bundle,
    make_cgroup,
    run_container,
    unique,
)

from harness import (
    IN_GUEST,
    SOURCES,
    Host,
    wait_until,
)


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


def kills_so_far():
    return int(re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M)[1])


@pytest.fixture(scope="session")
def kill_times():
    return []


@pytest.fixture(autouse=True)
def few_recent_kills(kill_times):
    """The kernel updates a cgroup's counters as it logs a kill, and logs only ten in 5 s."""
    wait_until(lambda: sum(time.monotonic() - when < 5.1 for when in kill_times) <= 2)
    before = kills_so_far()
    yield
    kill_times += [time.monotonic()] * (kills_so_far() - before)
