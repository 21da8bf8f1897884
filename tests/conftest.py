import contextlib
import shutil
from pathlib import Path

import pytest
from containers import make_bundle, make_cgroup, run_container

from harness import IN_GUEST, LIBRARIES, WORKLOADS, Host, Namespace, wait_until


@pytest.fixture(autouse=True)
def no_links_left_closing():
    """On Linux 6.1 the last run's links outlive it for a while."""

    def is_closer(pid):
        with contextlib.suppress(OSError):
            return (
                "(heapsnoop-close)" in (stat := (pid / "stat").read_text()) and ") Z " not in stat
            )

    if IN_GUEST:
        wait_until(lambda: not any(map(is_closer, Path("/proc").glob("[0-9]*"))))


@pytest.fixture(autouse=True)
def method(request, monkeypatch):
    """Emulated traps are so dear that a few hundred calls would use up the allowance."""
    if IN_GUEST and not request.node.get_closest_marker("budgeted"):
        monkeypatch.setattr(Host, "method", ("--exact",))


@pytest.fixture
def host():
    with Host() as started:
        yield started


@pytest.fixture(params=["namespace", pytest.param("whole-host", marks=pytest.mark.guest)])
def world(request):
    """A place where heapsnoop may run with no target."""
    with Namespace() if request.param == "namespace" else Host() as started:
        yield started


@pytest.fixture
def cgroup(host):
    return lambda limit=None: make_cgroup(host, limit)


@pytest.fixture
def image(tmp_path):
    """A layer with the puppet and a C library of its own, at the same path as the host's."""
    layer = tmp_path / "layer"
    for source, place in (
        (WORKLOADS / "puppet", "puppet"),
        (LIBRARIES / "libc.so.6", "lib/x86_64-linux-gnu/libc.so.6"),
        ("/lib64/ld-linux-x86-64.so.2", "lib64/ld-linux-x86-64.so.2"),
    ):
        (layer / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, layer / place)
    return layer


@pytest.fixture
def container(host, image, tmp_path):
    def start(name, limit=None):
        make_bundle(host, tmp_path / name, image, ["/puppet"], limit)
        return run_container(host, tmp_path / name)

    return start


def pytest_collection_modifyitems(items):
    elsewhere = "builder" if IN_GUEST else "guest"
    items[:] = [item for item in items if not item.get_closest_marker(elsewhere)]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    """A trial that the kernel has spoilt is void. It is printed, and made once more."""
    outcome = yield
    for host in item.funcargs.values():
        if outcome.excinfo and isinstance(host, Host) and (cuts := host.interference.seen()):
            raise RuntimeError(f"The kernel interfered: {cuts}") from outcome.excinfo[1]


def pytest_runtest_logreport(report):
    """A guest may not live to give the summary."""
    if IN_GUEST and report.failed:
        print(f"\n{report.longreprtext}", flush=True)


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    count = {
        kind: len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    }
    skipped = f", {count['skipped']} skipped" if count["skipped"] else ""
    print(f"{count['passed']} passed, {count['failed'] + count['error']} failed{skipped}")
