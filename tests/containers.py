"""Real cgroups and runc containers. All cgroups are made under our own."""

import contextlib
import json
import subprocess
import uuid
from pathlib import Path

from harness import wait_until

IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()


def unique(name):
    return f"{name}-{uuid.uuid4().hex[:8]}"


def memory_cgroup(pid="self"):
    text = Path(f"/proc/{pid}/cgroup").read_text()
    lines = dict(line.split(":", 2)[1:] for line in text.splitlines())
    return Path("/sys/fs/cgroup" + (lines[""] if IS_V2 else "/memory" + lines["memory"]))


def set_limit(path, limit):
    (path / ("memory.max" if IS_V2 else "memory.limit_in_bytes")).write_text(str(limit))


def usage_of(path):
    return int((path / ("memory.current" if IS_V2 else "memory.usage_in_bytes")).read_text())


def make_cgroup(host, limit=None, parent=None, name=None):
    def remove():
        with contextlib.suppress(OSError):
            path.rmdir()
        return not path.exists()

    if parent and IS_V2:
        (parent / "cgroup.subtree_control").write_text("+memory")
    path = (parent or memory_cgroup()) / (name or unique("heapsnoop"))
    path.mkdir()
    host.callback(wait_until, remove)
    if limit:
        set_limit(path, limit)
    return path


def join(path, puppet):
    (path / "cgroup.procs").write_text(str(puppet.pid))


def inside(path):
    """What to put before a command so that it starts in a cgroup."""
    return ["sh", "-c", 'echo $$ > "$0"/cgroup.procs && exec "$@"', path]


def make_bundle(host, bundle, layer, command, limit=None, mounts=()):
    """Its root is an overlay on `layer`, and its folder's name is the container's."""
    for folder in ("rootfs", "upper", "work"):
        (bundle / folder).mkdir(parents=True)
    layers = f"lowerdir={layer},upperdir={bundle}/upper,workdir={bundle}/work"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "none", bundle / "rootfs"], check=True)
    host.callback(subprocess.run, ["umount", "--lazy", bundle / "rootfs"], check=True)
    # A relative path puts the cgroup under our own.
    linux = {
        "cgroupsPath": bundle.name,
        "namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts")],
    }
    if limit:
        linux["resources"] = {"memory": {"limit": limit}}
    config = {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {
            "args": [str(word) for word in command],
            "cwd": "/",
            "user": {"uid": 1000, "gid": 1000},
        },
        "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}, *mounts],
        "linux": linux,
    }
    (bundle / "config.json").write_text(json.dumps(config))
    host.callback(subprocess.run, ["runc", "delete", "--force", bundle.name], capture_output=True)


def run_container(host, bundle, third="/dev/null"):
    """Starts a puppet in a bundle, with a file open as its descriptor 3."""
    state = Path("/run/runc", bundle.name, "state.json")
    runc = ["runc", "run", "--no-pivot", "--preserve-fds", 1, "--bundle", bundle, bundle.name]
    puppet = host.puppet("sh", "-c", 'exec "$@" 3< "$0"', third, *runc)
    puppet.pid = json.loads(state.read_text())["init_process_pid"]
    puppet.name, puppet.bundle, puppet.root = bundle.name, bundle, bundle / "rootfs"
    puppet.cgroup = memory_cgroup(puppet.pid)
    return puppet
