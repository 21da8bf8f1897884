"""A saved profile gives what its run gave, in every view and in other readers."""

import re
import subprocess
import sys

import pytest
from saving import (
    CHAINS,
    FIELDS,
    GOLDEN,
    OBJECTS,
    PUPPET,
    go_pprof,
    go_totals,
    lasting,
    report,
    save,
    save_two_runs,
)

from harness import (
    HEAPSNOOP,
    PATIENCE,
    SOURCES,
    notices,
    only,
)

builder = pytest.mark.builder


def folded(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines()]
    assert len(dict(lines)) == len(lines)
    return {stack: int(value) for stack, value in lines}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return save_two_runs(tmp_path_factory.mktemp("runs with spaces"))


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
