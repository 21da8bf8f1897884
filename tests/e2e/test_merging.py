"""`report` of several files: their sum, and what changed since `--base`."""

import csv
import gzip
import re
import shutil
from pathlib import Path

import pytest
from censuses import Heap
from saving import (
    PUPPET,
    go_pprof,
    go_totals,
    lasting,
    report,
    save,
    save_two_runs,
)

from harness import (
    names,
    notices,
    only,
    under,
    wait_until,
)

pytestmark = pytest.mark.builder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return save_two_runs(tmp_path_factory.mktemp("runs with spaces"))


def test_merging(host, tmp_path, runs):
    both = report(host, *runs)
    assert sorted(p["calls"] for p in both["processes"]) == [36, 911]
    assert only(report(host, *runs, "-p", both["processes"][0]["pid"])) == both["processes"][0]
    group = only(report(host, *runs, "--group", "comm"))
    assert under(group, "leak") == (40, 40000) and group["live_bytes"] == 40140

    host.run("report", *runs, "-o", merged := tmp_path / "merged.pb.gz")
    assert report(host, merged) == both
    sizes = save(host, tmp_path / "sizes.pb.gz", "hist", PUPPET, "alloc 1 1")
    assert "only one has stacks" in host.run("report", sizes, runs[0], status=1)[1]
    assert "has no stacks" in host.run("report", sizes, "--format", "folded", status=1)[1]


def test_one_run_counts_once_and_two_at_once_are_noted(host, tmp_path):
    puppet, first, second = host.puppet(), tmp_path / "a.pb.gz", tmp_path / "b.pb.gz"
    snoops = [
        host.snoop("hist", "--exact", "-i", "200ms", "-o", path, "-p", puppet.pid)
        for path in (first, second)
    ]
    puppet.do("alloc 3 100")
    wait_until(
        lambda: second.exists() and first.exists() and only(report(host, first))["calls"] == 3
    )
    early = shutil.copy(first, tmp_path / "early")
    puppet.do("alloc 4 100")
    for snoop in snoops:
        snoop.stop()
    process = only(report(host, first, early, first))
    assert (process["calls"], notices(process)) == (7, [])
    assert notices(only(report(host, first, second))) == ["overlap"]


def test_processes_of_two_machines_stay_apart(host, tmp_path, runs):
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    (other := tmp_path / "other").write_bytes(
        gzip.decompress(runs[0].read_bytes()).replace(boot, boot[::-1])
    )
    assert [p["live_bytes"] for p in report(host, runs[0], other)["processes"]] == [10070, 10070]


@pytest.mark.parametrize(
    "option,ours,theirs",
    [("--min-size", "2", "3"), ("--max-size", "1K", "1M"), ("--include", "main", "obey")],
)
def test_other_filters_do_not_pass_unnoticed(host, tmp_path, option, ours, theirs):
    a, b = (
        save(
            host,
            tmp_path / f"{value}.pb.gz",
            "stacks",
            PUPPET,
            "alloc 1 9",
            options=(option, value),
        )
        for value in (ours, theirs)
    )
    assert option in host.run("report", a, b, status=1)[1]
    assert notices(report(host, a, "--base", b)) == ["unlike_base"]
    assert not notices(report(host, a, "--base", a))


def test_two_runs_on_one_process_are_one_row(host, tmp_path):
    puppet = host.puppet()
    for count in (3, 40):
        snoop = host.snoop("stacks", "--exact", "-o", tmp_path / f"{count}.pb.gz", "-p", puppet.pid)
        puppet.do(f"alloc {count} 100")
        snoop.stop()
    (stack,) = only(report(host, *tmp_path.iterdir()), calls=43)["stacks"]
    assert stack["bytes"] == 4300


def test_what_changed(host, runs):
    old, new = runs
    changes = report(host, new, "--base", old)
    process = only(changes)
    assert (changes["weight"], process["live_bytes_change"], process["calls_change"]) == (
        "live",
        20000,
        -875,
    )
    assert [
        (names(s)[0], s["live_bytes_base"], s["live_bytes"], s["calls_change"])
        for s in process["stacks"]
    ] == [
        ("leak", 10000, 30000, 20),
        ("allocate_blocks", 0, 0, -895),
    ]
    assert [(s["min"], s["bytes_change"]) for s in process["sizes"]] == [
        (512, 20000),
        (256, -268500),
    ]

    by_bytes = (new, "--base", old, "--weight", "bytes", "--by", "line")
    lines = only(report(host, *by_bytes))["locations"]
    assert [(row["function"], row["bytes_change"]) for row in lines] == [
        ("allocate_blocks", -268500),
        ("leak", 20000),
    ]
    rows = list(csv.DictReader(host.run("report", "--format", "csv", *by_bytes)[0].splitlines()))
    assert [(row["bytes_change"], row["bytes_change_low"]) for row in rows] == [
        ("-268500", ""),
        ("20000", ""),
    ]
    assert None not in rows[0] and None not in rows[0].values()
    assert re.search(
        r"1\.5K +-262K +5 +-895 .*puppet\.c:\d+  allocate_blocks", host.run("report", *by_bytes)[0]
    )
    assert re.search(
        r"29K +\+20K +30 +\+20  512\.\.1023",
        host.run("report", new, "--base", old, "--by", "size")[0],
    )
    assert (
        ";leak 10000 30000\n"
        in host.run("report", new, "--base", old, "--format", "folded", "--by", "function")[0]
    )
    assert "no row has changed" in host.run("report", new, "--base", new)[0]


def test_first_touches_compare_only_with_their_like(host, tmp_path, runs):
    old, new = (
        save(
            host,
            tmp_path / f"{count}.pb.gz",
            "stacks",
            PUPPET,
            f"leak {count} 10000",
            options=["--first-touch"],
        )
        for count in (1, 400)
    )
    assert only(report(host, new))["method"] == "page_faults"
    assert "leak" in names(only(report(host, new, "--base", old))["stacks"][0])
    assert "first_touch_faults/count first_touch_space/bytes[dflt]\n" in go_pprof(new, "-raw")
    assert "FAULTS" in host.run("report", new, "--base", old)[0]
    assert "save both alike" in host.run("report", new, "--base", runs[0], status=1)[1]


def test_programs_on_one_side_only(host, tmp_path, runs):
    other = save(host, tmp_path / "a.pb.gz", "leaks", PUPPET, "name other", "leak 1 999999")
    changes = report(host, runs[1], "--base", runs[0], "--base", other)
    assert [
        (p["comm"], p.get("only_in"), p["live_bytes_change"]) for p in changes["processes"]
    ] == [
        ("other", "base", -999999),
        ("puppet", None, 20000),
    ]


def test_censuses(host, tmp_path):
    heap = Heap(host)
    heap.run(
        "exec('class Order: pass\\nclass Note: pass\\na = [Note() for _ in range(9000)]', globals())"
    )
    host.run("objects", "-p", heap.pid, "-o", old := tmp_path / "old.pb.gz")
    heap.run("exec('del a\\nb = [Order() for _ in range(4000)]', globals())")
    host.run("objects", "-p", heap.pid, "-o", new := tmp_path / "new.pb.gz")
    live = heap.census()
    # Strings that waste as much come in any order.
    assert lasting(only(report(host, new)) | {"waste": 0}) == lasting(live | {"waste": 0})
    saved, text = host.run("report", new)[0], host.run("objects", "-p", heap.pid)[0]
    assert "Order" in saved and saved.split("\n\n")[:4] == text.split("\n\n")[:4]
    assert go_totals(new)[2:] == [sum(row[f] for row in live["types"]) for f in ("count", "bytes")]

    assert "leave out --group" in host.run("report", new, "--group", "comm", status=1)[1]
    types = only(report(host, new, "--base", old))["types"]
    assert [(t["name"].split(".")[-1], t["count_change"]) for t in types[:2]] == [
        ("Note", -9000),
        ("Order", 4000),
    ]
    assert re.search(r" 4000 +\+4000  \S*Order\n", host.run("report", new, "--base", old)[0])
