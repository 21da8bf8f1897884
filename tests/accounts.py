"""Fills cgroups, and reads the accounts that `triage` gives of them."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from harness import (
    PATIENCE,
    WORKLOADS,
    freeze,
    wait_until,
)

MIB = 1 << 20
FILLER = WORKLOADS / "filler"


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


@contextlib.contextmanager
def stopped(snoop):
    freeze(snoop.pid)
    yield
    os.kill(snoop.pid, signal.SIGCONT)


def assert_gone(puppet):
    assert puppet.process.wait(PATIENCE) == 128 + signal.SIGKILL
    assert not puppet.cgroup.exists()


def holds(snoop, namespace):
    """One look can miss it, since heapsnoop moves it to another descriptor at each poll."""
    for link in Path(f"/proc/{snoop.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link) == namespace:
                return True
    return False
