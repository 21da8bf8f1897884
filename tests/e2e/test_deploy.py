"""The static program, alone in a runc root, with the privileges that packaging/ gives it."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from containers import make_cgroup, unique
from serving import Metrics, fetch

from harness import (
    BUILD,
    IN_GUEST,
    ROOT,
    WORKLOADS,
    Host,
    Namespace,
    Snoop,
    breakpoints,
    notices,
    only,
    read_line,
    under,
    wait_until,
)

pytestmark = pytest.mark.slow  # a sanitizer cannot be linked statically

STATIC = BUILD / "static" / "heapsnoop"
PACKAGING = ROOT / "packaging"
_, DAEMON_SET, _ = yaml.safe_load_all((PACKAGING / "kubernetes/daemonset.yaml").read_text())
POD = DAEMON_SET["spec"]["template"]["spec"]
(DAEMON,) = POD["containers"]
DEBUG = yaml.safe_load((PACKAGING / "kubernetes/debug.yaml").read_text())
GRANTED = DAEMON["securityContext"]["capabilities"]["add"]
AS_ANOTHER_USER = ("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups")


@pytest.fixture
def node(host):
    """A guest's own PID namespace is what `hostPID` gives."""
    with Host() if IN_GUEST else Namespace() as started:
        yield started


@pytest.fixture
def puppet(node):
    with open(WORKLOADS / "puppet") as program:  # the user may not reach its folder
        fd = program.fileno()
        return node.puppet(*AS_ANOTHER_USER, f"/proc/self/fd/{fd}", pass_fds=[fd])


@pytest.fixture
def pod(host, tmp_path):
    """Starts heapsnoop in the PID namespace of a process, and in new ones of all other kinds."""

    def start(beside, capabilities, *arguments, mounts=(), shares_network=False):
        bundle = tmp_path / (name := unique("heapsnoop"))
        (bundle / "rootfs").mkdir(parents=True)
        shutil.copy(STATIC, bundle / "rootfs")
        subprocess.run(["runc", "spec", "--bundle", bundle], check=True)
        config = json.loads((bundle / "config.json").read_text())
        granted = [f"CAP_{capability}" for capability in capabilities]
        config["process"] |= {
            "terminal": False,
            "args": ["/heapsnoop", *map(str, arguments)],
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), granted),
            "rlimits": [],
        }
        kinds = ["mount", "ipc", "uts", "cgroup"] + ([] if shares_network else ["network"])
        config["linux"] |= {
            "cgroupsPath": name,  # a relative path puts it under our own
            "namespaces": [{"type": kind} for kind in kinds]
            + [{"type": "pid", "path": f"/proc/{beside}/ns/pid"}],
        }
        config["mounts"] += mounts
        (bundle / "config.json").write_text(json.dumps(config))
        output = host.enter_context(open(bundle / "output", "w+b"))
        command = ["runc", "run", "--no-pivot", "--pid-file", bundle / "pid", "--bundle", bundle]
        host.callback(subprocess.run, ["runc", "delete", "--force", name], capture_output=True)
        process = host.start(*command, name, stdout=output, stderr=subprocess.PIPE)
        wait_until((bundle / "pid").exists, "the container")
        return Snoop(process, output, lambda _: int((bundle / "pid").read_text()))

    return start


def has_urgent_thread(pid):
    def is_urgent(tid):
        with contextlib.suppress(ProcessLookupError):
            nice = os.getpriority(os.PRIO_PROCESS, tid)
            return nice == -20 or os.sched_getscheduler(tid) == os.SCHED_FIFO

    return any(is_urgent(int(task.name)) for task in Path(f"/proc/{pid}/task").iterdir())


def test_the_static_program_in_an_empty_root(pod, puppet):
    snoop = pod(puppet.outer_pid, GRANTED, "stacks", "--exact", "-p", puppet.pid, "--format=json")
    puppet.do("alloc 100 3000")
    process = only(snoop.report())
    assert under(process, "allocate_blocks") == (100, 300000) and not notices(process)


@pytest.mark.builder
def test_the_static_program_loads_nothing_from_its_host(host, tmp_path):
    (tmp_path / "nsswitch.conf").write_text("passwd: sss files\ngroup: sss files\n")
    trace = ["strace", "-f", "-e", "trace=openat", "-o", tmp_path / "trace", STATIC]
    with Namespace() as private:
        mount = ["mount", "--bind", tmp_path / "nsswitch.conf", "/etc/nsswitch.conf"]
        assert private.start(*mount).wait() == 0
        launch = ("stacks", "--debuginfod", "--user", "nobody", "--", "true")
        settings = {"DEBUGINFOD_URLS": f"file://{tmp_path}"}
        run = private.start(*trace, *launch, env=settings, stderr=subprocess.PIPE)
        assert b"not static" in run.communicate()[1] and run.returncode == 1
    opened = (tmp_path / "trace").read_text()
    assert "/etc/passwd" in opened and "/etc/group" in opened and ".so" not in opened


def test_the_capabilities_keep_a_budget(pod, puppet):
    snoop = pod(puppet.outer_pid, GRANTED, "hist", "-p", puppet.pid, "--format", "json")
    wait_until(lambda: has_urgent_thread(snoop.pid), "a thread with priority")
    puppet.do("alloc 1000000 100")
    process = only(snoop.report())
    assert process["method"] == "windows" and "over_budget" not in notices(process)


@pytest.mark.builder
@pytest.mark.parametrize("missing", GRANTED)
def test_each_capability_is_needed(pod, puppet, missing):
    def start():
        rest = [capability for capability in GRANTED if capability != missing]
        return pod(puppet.outer_pid, rest, "hist", "--format", "json")

    def has_probes_out():
        return puppet.do("alloc 100000 100") and not breakpoints(puppet.outer_pid)

    if missing == "DAC_OVERRIDE":
        snoop = start()
        wait_until(has_probes_out, "a process that cannot be paused to be dropped")
        assert "over_budget" in notices(only(snoop.report(), pid=puppet.pid))
    elif missing == "SYS_NICE":
        snoop = start()
        puppet.do("alloc 1000000 100")
        assert not has_urgent_thread(snoop.pid)
    else:
        with pytest.raises(AssertionError, match=f"did not start.*CAP_{missing}"):
            start()


def test_the_unit_has_the_same_capabilities():
    unit = (PACKAGING / "heapsnoop.service").read_text()
    assert re.findall(r"CAP_(\w+)", unit) == GRANTED


@pytest.mark.builder
def test_kubectl_debug_can_inject(pod, puppet):
    capabilities = DEBUG["securityContext"]["capabilities"]["add"]
    arguments = ("leaks", "--inject", "-p", puppet.pid, "--format", "json")
    snoop = pod(puppet.outer_pid, capabilities, *arguments)
    puppet.do("leak 10 4000000")
    process = only(snoop.report())
    assert (process["method"], process["calls"]) == ("sampler", 10)


@pytest.mark.builder
def test_the_daemon_set_serves_a_pod_by_name(host, pod, puppet, tmp_path):
    container_id = os.urandom(32).hex()
    of_pod = make_cgroup(host, limit=512 << 20)
    (cgroup := of_pod / f"cri-containerd-{container_id}.scope").mkdir()
    host.callback(wait_until, lambda: subprocess.run(["rmdir", cgroup]).returncode == 0)
    (cgroup / "cgroup.procs").write_text(str(puppet.outer_pid))
    names = {"sandbox-namespace": "shop", "sandbox-name": "cart-0", "container-name": "app"}
    annotations = {f"io.kubernetes.cri.{key}": name for key, name in names.items()}
    (state := tmp_path / "tasks/k8s.io" / container_id).mkdir(parents=True)
    (state / "config.json").write_text(json.dumps({"annotations": annotations}))

    sources = {volume["name"]: volume["hostPath"]["path"] for volume in POD["volumes"]}
    sources["containers"] = str(tmp_path / "tasks")
    mounts = [
        {"source": sources[m["name"]], "destination": m["mountPath"], "options": ["rbind", "ro"]}
        for m in DAEMON["volumeMounts"]
    ]
    address = f"0.0.0.0:{DAEMON['ports'][0]['containerPort']}"
    assert f"--listen={address}" in DAEMON["args"]
    arguments = [word.replace(address, "127.0.0.1:0") for word in DAEMON["args"]]
    snoop = pod(puppet.outer_pid, GRANTED, *arguments, mounts=mounts, shares_network=True)
    port = int(re.search(r"Serving .*:(\d+)/", read_line(snoop.process.stderr))[1])
    assert fetch(port, DAEMON["readinessProbe"]["httpGet"]["path"])[0] == 200

    def of_the_pod(name):
        return Metrics(fetch(port, "/metrics")[1].decode()).sum(name, container="shop/cart-0/app")

    puppet.do("alloc 100 3000")
    wait_until(lambda: of_the_pod("calls_total") >= 100, "the pod's calls")
    assert of_the_pod("memory_limit_bytes") == 512 << 20
    os.kill(snoop.pid, signal.SIGTERM)
    snoop.wait()
