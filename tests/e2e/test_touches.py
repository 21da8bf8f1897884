"""First touches, counted from page faults."""

import sys

import pytest

from harness import BUILD, IN_GUEST, WORKLOADS, breakpoints, notices, only, under, wait_until

MIB = 1 << 20
TOUCHER = WORKLOADS / "toucher"


def test_each_way_to_touch_memory_counts_what_the_kernel_gave(host):
    puppet = host.puppet(TOUCHER)
    snoop = host.snoop("stacks", "--first-touch", "--exact", "-p", puppet.pid)
    assert breakpoints(puppet.pid) == 0
    ways = ["small", "huge", "shared", "populated", "locked", "by_read", "zeroes"]
    grown = {way: puppet.do(f"{way} 4096") * 1024 for way in ways}
    process = only(snoop.report())
    assert grown == pytest.approx(dict.fromkeys(ways, 4 * MIB) | {"zeroes": 0}, abs=16384)
    assert {way: under(process, way)[1] for way in ways} == pytest.approx(grown, abs=16384)
    assert (process["method"], process["lost"]) == ("page_faults", {})
    assert {stack["layer"] for stack in process["stacks"]} == {"first_touched"}
    assert process["bytes"] == sum(stack["bytes"] for stack in process["stacks"])


@pytest.mark.builder  # a guest's files are all in memory
def test_page_cache_is_not_touched_memory(host):
    path = BUILD / "toucher.cache"
    host.callback(path.unlink)
    puppet = host.puppet(TOUCHER, path)
    snoop = host.snoop("stacks", "--first-touch", "--exact", "-p", puppet.pid)
    puppet.do("cache 16384")
    puppet.do("small 64")
    assert 65536 <= only(snoop.report())["bytes"] < 2 * 65536


@pytest.mark.budgeted
def test_thinned_touches_are_unbiased_and_huge_pages_keep_their_weight(host):
    puppet = host.puppet(TOUCHER)
    snoop = host.snoop("stacks", "--first-touch", "-p", puppet.pid)
    mib = 64 if IN_GUEST else 256
    puppet.do(f"mixed {mib * 1024}")
    puppet.do(f"huge {mib * 1024}")
    process = only(snoop.report())
    assert "bytes_interval" in process
    for function, share in (("quarter", 0.25), ("rest", 0.75), ("huge", 1)):
        stacks = [s for s in process["stacks"] if function in (f["function"] for f in s["frames"])]
        stack = max(stacks, key=lambda stack: stack["bytes"])
        low, high = stack.get("bytes_interval", (stack["bytes"],) * 2)
        # Three times a 90% interval is five deviations.
        assert abs(stack["bytes"] - share * mib * MIB) <= 1.5 * (high - low)


def test_python_lines_are_named(host):
    program = (
        "import os, sys\n"
        "def load_rows():\n"
        "    return [b'x' * 4000 + bytes([i % 256]) for i in range(2000)]\n"
        "print('ready', os.getpid(), flush=True); input(); rows = load_rows()\n"
        "print(1, flush=True); input()\n"
    )
    puppet = host.puppet(sys.executable, "-c", program)
    snoop = host.snoop("stacks", "--first-touch", "--exact", "-p", puppet.pid)
    puppet.do("go")
    assert under(only(snoop.report()), "load_rows")[1] == pytest.approx(8_100_000, rel=0.1)


def test_a_launched_command_and_its_child_get_no_sampler(host):
    script = f"echo small 4096 | {TOUCHER}; true"
    report = host.profile("stacks", "sh", "-c", script, options=("--first-touch", "--exact"))
    assert under(only(report, comm="toucher"), "small") == (1024, 4 * MIB)


@pytest.mark.builder
def test_another_instance_keeps_its_budget(host):
    puppet = host.puppet()
    host.snoop("stacks", "--first-touch", "-p", puppet.pid)
    other = host.snoop("hist", "-i", "100ms", "-p", puppet.pid)
    puppet.do("churn 0")
    wait_until(lambda: only(other.next_period())["method"] == "windows", "windows")
    assert "budget_waived" not in notices(only(other.next_period()))
