"""An account names what filled the cgroup."""

import sys

import pytest
from accounts import MIB, about, account_of, adding_up, assert_gone, awaited, do, events, size
from containers import (
    inside,
    make_cgroup,
    usage_of,
)

from harness import (
    SOURCES,
    breakpoints,
    names,
    notices,
    only,
)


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
