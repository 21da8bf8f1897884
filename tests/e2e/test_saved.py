"""Saving, `report`, merging, `--base` and folded stacks."""

import csv
import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from censuses import Heap
from pprofs import field, foreign

from harness import (
    BUILD,
    HEAPSNOOP,
    PATIENCE,
    ROOT,
    SOURCES,
    WORKLOADS,
    Host,
    names,
    notices,
    only,
    under,
    wait_until,
)

builder = pytest.mark.builder
CHAINS, OBJECTS, PUPPET = (WORKLOADS / name for name in ("chains", "objects", "puppet"))
GOLDEN = ROOT / "tests" / "fixtures" / "format1"
TYPES = ("alloc_objects", "alloc_space", "inuse_objects", "inuse_space")
FIELDS = ("calls", "bytes", "live_blocks", "live_bytes")
# These differ between two runs of one program.
PASSING = re.compile(
    r"timestamp|pid|start_time|duration_s|overhead_pct|.*rss_.*|followed_s|lifetimes|judged_by"
    r"|trend|surviving_pct|balance_.*"
)


def report(host, *arguments):
    return json.loads(host.run("report", "--format", "json", *arguments)[0])


def save(host, path, command, *program, options=()):
    assert not host.run(command, "--exact", *options, "-o", path, "--", *program)[0]
    return path


def lasting(value):
    if isinstance(value, dict):
        return {
            k: lasting(v) for k, v in value.items() if not PASSING.fullmatch(k.removeprefix("ns_"))
        }
    return [lasting(item) for item in value] if isinstance(value, list) else value


def go_pprof(path, *options):
    return subprocess.check_output(["go", "tool", "pprof", *options, path], text=True)


def go_totals(path):
    texts = (go_pprof(path, "-top", "-unit=B", f"-sample_index={kind}") for kind in TYPES)
    return [int(re.search(r"of (\d+)B? total", text)[1]) for text in texts]


def folded(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines()]
    assert len(dict(lines)) == len(lines)
    return {stack: int(value) for stack, value in lines}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs of `leaks`, from copies of one program in two folders."""
    folder = tmp_path_factory.mktemp("runs with spaces")
    steps = {
        "old": ("leak 10 1000", "alloc 900 300", "usable 70"),
        "new": ("leak 30 1000", "alloc 5 300", "usable 70"),
    }
    with Host() as host:
        for name, lines in steps.items():
            (folder / name).mkdir()
            program = shutil.copy(PUPPET, folder / name)
            save(host, folder / f"{name}.pb.gz", "leaks", program, *lines)
    return folder / "old.pb.gz", folder / "new.pb.gz"


@pytest.mark.parametrize(
    "command,saving,viewing",
    [
        ("stacks", "", ""),
        pytest.param("stacks", "", "--by line --cumulative --sort calls -n 7", marks=builder),
        pytest.param(
            "stacks", "", "--include recurse --exclude realigned --by function", marks=builder
        ),
        pytest.param("stacks", "--include recurse", "--by line", marks=builder),
        pytest.param("hist", "--by class", "", marks=builder),
        pytest.param("top", "", "", marks=builder),
        pytest.param("leaks", "--no-inject", "--sort calls", marks=builder),
    ],
)
def test_a_report_is_what_the_run_gave(host, tmp_path, command, saving, viewing):
    options = [*saving.split(), *viewing.split()]
    live = host.profile(command, CHAINS, options=("--exact", *options))
    path = save(host, tmp_path / "a.pb.gz", command, CHAINS, options=saving.split())
    assert only(live)["calls"] >= 200
    assert lasting(report(host, path, *viewing.split())) == lasting(live)


@builder
def test_text_csv_and_folded_are_what_the_run_gave(host, tmp_path):
    path = save(host, tmp_path / "a.pprof", "stacks", OBJECTS)
    for form, passing in (
        ("text", r"(?s)^.*?cost [\d.]+%"),
        ("csv", r"(?m)^.*,exact,[\d.]+"),
        ("folded", "^$"),
    ):
        live = host.run("stacks", "--exact", "--format", form, "--", OBJECTS)[0]
        saved = host.run("report", "--format", form, path)[0]
        assert "shop::take_orders" in saved
        assert re.sub(passing, "", saved) == re.sub(passing, "", live)


@builder
def test_go_reads_the_same_totals(host, tmp_path, runs):
    process = only(report(host, runs[0]))
    assert go_totals(runs[0]) == [process[f] for f in FIELDS] == [911, 280070, 11, 10070]
    raw = go_pprof(runs[0], "-raw")
    notes = subprocess.check_output(["readelf", "-n", PUPPET], text=True)
    assert re.search(r"Build ID: (\w+)", notes)[1] in raw and "heapsnoop format 1" in raw
    for label in ("comm:[puppet]", f"pid:[{process['pid']}]", "bytes:[1000]", "layer:[glibc]"):
        assert label in raw
    assert "inuse_space/bytes[dflt]" in raw and "container:[web]" in go_pprof(
        GOLDEN / "leaks.pb.gz", "-raw"
    )

    sizes = save(host, tmp_path / "sizes.pb.gz", "hist", PUPPET, "alloc 7 100", "alloc 2 5000")
    assert go_totals(sizes) == [9, 10700, 0, 0] and "[64..127 bytes]" in go_pprof(sizes, "-top")

    # Go drops our own fields when it writes, and the rest still reads.
    go_pprof(runs[0], "-proto", f"-output={tmp_path}/rewritten")
    again = only(report(host, tmp_path / "rewritten"), pid=process["pid"], comm="puppet")
    assert [again[f] for f in FIELDS] == [process[f] for f in FIELDS]


@builder
def test_go_reads_the_same_totals_of_estimates(host, tmp_path):
    steps = [f"{verb} 30000 {size}" for size in (24, 300, 900) for verb in ("alloc", "leak")]
    host.run("leaks", "-o", path := tmp_path / "a.pb.gz", "--", PUPPET, *steps)
    process = only(report(host, path), method="sampler")
    assert any("bytes_interval" in stack for stack in process["stacks"])
    assert go_totals(path) == [process[f] for f in FIELDS]
    golden = only(report(host, GOLDEN / "leaks.pb.gz"))
    assert sum(stack["bytes"] for stack in golden["stacks"]) > golden["bytes"]
    host.run("report", GOLDEN / "leaks.pb.gz", "-o", path)
    assert go_totals(path) == [golden[f] for f in FIELDS] and only(report(host, path)) == golden


def covers(whole, part):
    """Later releases may add fields, but not change or drop one."""
    if isinstance(part, dict):
        return all(name in whole and covers(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(covers, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["leaks", "objects"])
def test_format_1_still_opens(host, name):
    expected = json.loads((GOLDEN / f"{name}.json").read_text())
    assert covers(report(host, GOLDEN / f"{name}.pb.gz"), expected)


@builder
def test_names_from_a_later_release(host, tmp_path):
    data = gzip.decompress((GOLDEN / "leaks.pb.gz").read_bytes())
    for old, new in (
        (b"glibc", b"slabs"),
        (b"python", b"erlang"),
        (b"stack_too_deep", b"stack_too_wide"),
    ):
        data = data.replace(old, new)
    (path := tmp_path / "later").write_bytes(data + field(2000, "more"))
    later, now = report(host, path), report(host, GOLDEN / "leaks.pb.gz")
    assert notices(later).count("newer_file") == 3
    assert [(s["bytes"], s["complete"]) for s in only(later)["stacks"]] == [
        (s["bytes"], s["complete"]) for s in only(now)["stacks"]
    ]


@builder
def test_report_needs_no_root(host, runs):
    host.prefix = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with open(runs[0], "rb") as saved, open(HEAPSNOOP, "rb") as program:
        process = host.start(
            f"/dev/fd/{program.fileno()}", "report", "-", stdin=saved, pass_fds=[program.fileno()]
        )
        assert b"ended with 9.8K in 11 blocks" in process.communicate(timeout=PATIENCE)[0]


@builder
def test_other_views_of_one_file(host, runs):
    assert "CALLS/s" in host.run("report", runs[0], "--view", "top")[0]
    assert "256..511        900" in host.run("report", runs[0], "--view", "hist")[0]
    assert "#1  264K (96.4%) in 900 calls" in host.run("report", runs[0], "--view", "stacks")[0]
    for options, lack in (
        ("--by type", "no census"),
        ("--by class", "no size classes"),
        ("--comm x", "no process"),
    ):
        assert lack in host.run("report", runs[0], *options.split(), status=1)[1]
    assert (
        "only a census" in host.run("report", GOLDEN / "objects.pb.gz", "--by", "line", status=1)[1]
    )
    assert notices(report(host, runs[0], "--include", "nothing")) == ["no_match"]


@builder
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


@builder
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


@builder
def test_processes_of_two_machines_stay_apart(host, tmp_path, runs):
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
    (other := tmp_path / "other").write_bytes(
        gzip.decompress(runs[0].read_bytes()).replace(boot, boot[::-1])
    )
    assert [p["live_bytes"] for p in report(host, runs[0], other)["processes"]] == [10070, 10070]


@builder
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


@builder
def test_two_runs_on_one_process_are_one_row(host, tmp_path):
    puppet = host.puppet()
    for count in (3, 40):
        snoop = host.snoop("stacks", "--exact", "-o", tmp_path / f"{count}.pb.gz", "-p", puppet.pid)
        puppet.do(f"alloc {count} 100")
        snoop.stop()
    (stack,) = only(report(host, *tmp_path.iterdir()), calls=43)["stacks"]
    assert stack["bytes"] == 4300


@builder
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


@builder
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


@builder
def test_programs_on_one_side_only(host, tmp_path, runs):
    other = save(host, tmp_path / "a.pb.gz", "leaks", PUPPET, "name other", "leak 1 999999")
    changes = report(host, runs[1], "--base", runs[0], "--base", other)
    assert [
        (p["comm"], p.get("only_in"), p["live_bytes_change"]) for p in changes["processes"]
    ] == [
        ("other", "base", -999999),
        ("puppet", None, 20000),
    ]


@builder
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

    types = only(report(host, new, "--base", old))["types"]
    assert [(t["name"].split(".")[-1], t["count_change"]) for t in types[:2]] == [
        ("Note", -9000),
        ("Order", 4000),
    ]
    assert re.search(r" 4000 +\+4000  \S*Order\n", host.run("report", new, "--base", old)[0])


@builder
def test_folded_stacks(host, tmp_path, runs):
    for weight, total in (("calls", 911), ("bytes", 280070), ("live", 10070), ("peak", 10300)):
        stacks = folded(host.run("report", runs[0], "--format", "folded", "--weight", weight)[0])
        assert sum(stacks.values()) == total and all(s.startswith("puppet;_start;") for s in stacks)

    host.run("stacks", "--exact", "--native", "-o", path := tmp_path / "a.folded", "--", OBJECTS)
    (value,) = (
        v
        for s, v in folded(path.read_text()).items()
        if re.search(";shop::take_orders objects.cc:\\d+;operator new", s)
    )
    assert value == 72000
    assert list(folded(host.run("report", GOLDEN / "leaks.pb.gz", "--format", "folded")[0])) == [
        "gunicorn;[cut short: stack_too_deep];libc.so.6+0x27249;<module> é.py:13",
        "gunicorn;libc.so.6+0x27249;<module> é.py:13;parse<a\\x3b b> list.h:7;grow list.h:7",
    ]


@builder
def test_python_stacks_are_saved(host, tmp_path):
    puppet = host.puppet(sys.executable, "-S", SOURCES / "tally.py")
    snoop = host.snoop("stacks", "--exact", "-o", path := tmp_path / "a.pb.gz", "-p", puppet.pid)
    puppet.do("")
    snoop.stop()
    (row,) = only(report(host, path, "--by", "function", "--include", "load"))["locations"]
    assert (row["kind"], row["layers"]) == ("python", ["glibc", "pymalloc"]) and row["calls"] >= 300
    assert "<module>" in go_pprof(path, "-top")


@pytest.fixture(scope="module")
def from_go(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    settings = os.environ | {"GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": "0"}
    subprocess.run(
        ["go", "build", "-o", folder / "shop", SOURCES / "heap_profile.go"],
        env=settings,
        check=True,
    )
    for rate in ("1", "65536"):
        (folder / rate).mkdir()
        subprocess.run([folder / "shop", folder / rate, rate], env={"GOGC": "off"}, check=True)
    return folder


@builder
def test_gos_heap_profiles(host, from_go):
    path = from_go / "1" / "heap"
    process = only(report(host, path), comm="shop", method="imported")
    assert [process[f] for f in FIELDS] == go_totals(path)
    assert not {"pid", "peak_bytes", "overhead_pct", "calls_interval"} & set(process)
    first = process["stacks"][0]
    assert (names(first)[:2], first["live_bytes"]) == (["main.keep", "main.main"], 4096 * 4096)
    assert under(process, "main.drop") == (4096, 4096 * 8192)
    assert re.search(
        r"16M +4096  main\.keep heap_profile\.go:\d+ < main\.main", host.run("report", path)[0]
    )
    assert re.search(
        r"CALLS +STACK\n +32M +4096  main\.drop", host.run("report", from_go / "1" / "allocs")[0]
    )
    assert only(report(host, path, path))["live_bytes"] == 2 * process["live_bytes"]
    changes = only(report(host, path, "--base", from_go / "1" / "before", "--by", "function"))
    assert (changes["locations"][0]["function"], changes["locations"][0]["live_blocks_change"]) == (
        "main.keep",
        4096,
    )

    # About 250 samples, so a tenth either way is the 90% interval, and four of those is certain.
    first = only(report(host, from_go / "65536" / "heap"))["stacks"][0]
    low, high = first["live_bytes_interval"]
    assert 0.15 < (high - low) / (16 << 20) < 0.25 and abs(first["live_bytes"] - (16 << 20)) < 2 * (
        high - low
    )

    assert "but one of goroutine" in host.run("report", from_go / "1" / "goroutines", status=1)[1]
    assert "go tool pprof -proto" in host.run("report", from_go / "1" / "text", status=1)[1]


@builder
def test_a_writer_that_knows_only_live_bytes(host, tmp_path):
    samples = [
        (["small", "main"], [5]),
        (["\x1b[2Jlarge", "main"], [7000]),
        (["small", "main"], [6]),
    ]
    (path := tmp_path / "jemalloc.pb").write_bytes(foreign(["inuse_space/bytes"], samples))
    process = only(report(host, path))
    assert [(names(s)[0], s["live_bytes"]) for s in process["stacks"]] == [
        ("\\x1b[2Jlarge", 7000),
        ("small", 11),
    ]
    assert not {"calls", "bytes", "live_blocks"} & {*process, *process["stacks"][0]}
    assert only(report(host, path, "--include", "small"))["live_bytes"] == 11
    row, _ = csv.DictReader(host.run("report", path, "--format", "csv")[0].splitlines())
    assert (row["calls"], row["live_bytes"], row["pid"]) == ("", "7000", "")
    assert "6.8K  \\x1b[2Jlarge < main" in host.run("report", path)[0]
    assert "not measured" in host.run("report", path, "--weight", "calls", status=1)[1]
    host.run("report", path, "-o", tmp_path / "ours.pb.gz")
    assert only(report(host, tmp_path / "ours.pb.gz")) == process


@builder
def test_bad_files(host, tmp_path):
    good = (GOLDEN / "leaks.pb.gz").read_bytes()
    plain = gzip.decompress(good)
    live = foreign(["space/bytes"], [(["main"], [1])])
    deep = field(4, field(1, 9) + field(4, field(1, 1)) * 20000)
    cases = [
        (b"", "it is empty"),
        (good[: len(good) // 2], "truncated"),
        (good[:-1], "truncated"),
        (good[:-6] + b"\0\0" + good[-4:], "damaged"),
        (plain[:-9], "not a whole one"),
        (b"hello\n", "not a pprof profile"),
        (PUPPET.read_bytes(), "not a pprof profile"),
        (gzip.compress(b"\0" * 4096), "not a pprof profile"),
        (b'{"version": 1}', "it is JSON"),
        (
            live + field(1000, field(1, 1) + field(9, b"") * 100001) + field(99, bytes(1 << 20)),
            "100000 processes",
        ),
        (plain + field(1000, field(1, 2)), "of format 2"),
        (foreign(["samples/count", "cpu/nanoseconds"], []), "but one of samples, cpu"),
        (live + field(2, field(1, 77) + field(2, 1)), "damaged"),
        (live + field(2, field(1, 1)), "damaged"),
        (live + deep + field(2, field(1, b"\x09" * 20000) + field(2, 1)), "frames, the limit"),
        (gzip.compress(live) + gzip.compress(field(99, bytes(1 << 20))) * 513, "over 512 MiB"),
    ]
    path = tmp_path / "bad"
    for data, cause in cases:
        path.write_bytes(data)
        output, errors = host.run("report", path, status=1)
        assert (
            errors.startswith(f"heapsnoop: cannot read {path}: ") and cause in errors and not output
        )
    os.truncate(path, 1 << 30)
    for name, cause in (
        (path, "over 512 MiB"),
        (tmp_path, "Is a directory"),
        (tmp_path / "no", "No such file"),
        ("/dev/zero", "not a pprof"),
    ):
        assert cause in host.run("report", name, status=1)[1]


@builder
@pytest.mark.parametrize("name", ["leaks", "objects"])
def test_damage_never_crashes_a_view(host, tmp_path, name):
    original, chance = GOLDEN / f"{name}.pb.gz", random.Random(1)
    plain, path, statuses = gzip.decompress(original.read_bytes()), tmp_path / "damaged", set()
    for _ in range(60):
        data = bytearray(plain)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.choice(
                (0, 0x7F, 0xFF, chance.randrange(256))
            )
        path.write_bytes(data)
        form = chance.choice(("text", "json", "csv", "folded"))
        more = chance.choice(((), (original,), ("--base", original)))
        process = host.start(
            HEAPSNOOP, "report", path, *more, "--format", form, stderr=subprocess.PIPE
        )
        errors = process.communicate(timeout=PATIENCE)[1]
        assert all(line.startswith(b"heapsnoop: ") for line in errors.splitlines()), errors
        statuses.add(process.returncode)
    assert statuses == {0, 1}
