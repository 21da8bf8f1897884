"""Python's counts agree with a hook in the interpreter itself."""

import json
import os
import subprocess

import pytest
from known import ENV, FIXED_ADDRESSES, KINDS

from harness import PYTHONS, SOURCES, WORKLOADS, only


def start(host, python, hooked):
    hook = [WORKLOADS / "count_hook.so"] if hooked else []
    return host.puppet(*FIXED_ADDRESSES, PYTHONS[python], SOURCES / "objects.py", *hook, env=ENV)


def counts_by_kind(host, puppet, command):
    snoop = host.snoop(command, "--exact", "-i", "50ms", "-p", puppet.pid)
    counted, answers, seen = {}, {}, 0
    for kind in KINDS:
        answers[kind] = [int(word) for word in puppet.ask(kind)]
        snoop.next_period()
        periods = [only(period) for period in snoop.periods()]
        rows = [
            row for process in periods[seen:] for row in process["sizes"] if row["layer"] != "mmap"
        ]
        counted[kind] = [sum(row[field] for row in rows) for field in ("calls", "bytes")]
        seen = len(periods)
    snoop.stop()
    faults = [fault for p in periods for fault in (*p["notices"], *host.own_losses(p))]
    # A lock on its mappings can also hide who calls mmap, which is not counted here.
    assert not [fault for fault in faults if fault != "mapping_unplaced"]
    assert not any(
        row["layer"] == "mmap" and row["min"] >= 256 << 10 for p in periods for row in p["sizes"]
    )
    return counted, answers


def check(counted, truth):
    for kind in KINDS:
        assert truth[kind][0] >= ENV["OBJECT_COUNT"] / 4
        assert counted[kind] == pytest.approx(truth[kind], rel=0.01), kind


@pytest.mark.parametrize("command", ["hist", "stacks"])
@pytest.mark.parametrize("python", PYTHONS)
def test_inlined_copies_are_counted(host, python, command):
    # A hook turns the inlined copies off, so the truth comes from a twin.
    twin = start(host, python, hooked=True)
    truth = {kind: [int(word) for word in twin.ask(kind)] for kind in KINDS}
    check(counts_by_kind(host, start(host, python, hooked=False), command)[0], truth)


@pytest.mark.parametrize("python", PYTHONS)
def test_calls_through_a_hook_count_once(host, python):
    check(*counts_by_kind(host, start(host, python, hooked=True), "hist"))


def test_a_copy_that_cannot_be_resolved_is_reported(host, tmp_path):
    """With no unwind tables there are no function bounds, so no inlined copy can be trusted."""
    original = os.path.realpath("/usr/bin/python3")
    puppet = start(host, "debian", hooked=False)
    plan = only(json.loads(host.run("doctor", "--format", "json", "-p", puppet.pid)[0]))
    (file,) = (file for file in plan["files"] if file["path"] == original)
    assert len(file["probes"]) > 100 and all(probe["emulated"] for probe in file["probes"])

    copy = tmp_path / "python3"
    subprocess.run(["objcopy", "--rename-section", ".eh_frame=.hidden", original, copy], check=True)
    process = only(host.profile("hist", copy, "-S", "-c", "pass"))
    assert "could not be resolved" in process["notices"][0]["message"]


def test_pythonmalloc_sends_objects_to_glibc(host):
    process = only(
        host.profile("hist", "/usr/bin/python3", "-S", "-c", "pass", env={"PYTHONMALLOC": "malloc"})
    )
    assert {row["layer"] for row in process["sizes"]} <= {"glibc", "mmap"} and process[
        "calls"
    ] > 5000
