"""Folding, merging, filters, and rows by line, function, file or module."""

import csv
import json
import shutil
import subprocess
import sys

import pytest

from harness import SOURCES, WORKLOADS, line_of, names, notices, only

CHAINS, OBJECTS, PUPPET = (WORKLOADS / name for name in ("chains", "objects", "puppet"))
TALLY = SOURCES / "tally.py"
# What one round of tally.py asks for on its line "load": three strings, 100 times.
LOADED = 300, 100 * sum(sys.getsizeof(bytes(size)) for size in (100, 100, 1000))
# Each makes 1000 calls of this size.
CALLERS_OF_NEW = {"take_orders": 72, "fill_crates": 333, "build_shelves": 256, "ask_politely": 444}


def stacks(host, options, *program):
    return host.profile("stacks", *program, options=("--exact", *options.split()))


def output(host, form, options, *program):
    return host.run("stacks", "--exact", "--format", form, *options.split(), "--", *program)[0]


def figures(row):
    return int(row["calls"]), int(row["bytes"])


def by(field, rows):
    table = {row.get(field): figures(row) for row in rows}
    assert len(table) == len(rows)
    return table


def start_tally(host, script=TALLY):
    """After a few rounds the interpreter has no more first-time work to do."""
    puppet = host.puppet(sys.executable, "-S", script)
    for _ in range(20):
        puppet.do("")
    return puppet


def one_round(host, options, *puppets):
    pids = ",".join(str(puppet.pid) for puppet in puppets)
    snoop = host.snoop("stacks", "--exact", *options.split(), "-p", pids)
    for puppet in puppets:
        puppet.do("")
    return snoop.stop()


def locations(host, options, puppet):
    return only(json.loads(one_round(host, options, puppet)))["locations"]


def test_the_caller_of_new_comes_first(host):
    process = only(stacks(host, "--include shop::*", OBJECTS))
    assert sorted((*names(stack)[:2], *figures(stack)) for stack in process["stacks"]) == sorted(
        (f"shop::{caller}", "main", 1000, 1000 * size) for caller, size in CALLERS_OF_NEW.items()
    )


@pytest.mark.builder
def test_native_keeps_wrappers(host):
    (stack,) = only(stacks(host, "--native --include shop::take_orders", OBJECTS))["stacks"]
    assert names(stack)[:2] == ["operator new", "shop::take_orders"]


@pytest.mark.builder
def test_functions_agree_in_every_format(host):
    options = "--by function --include shop::* -n 3"
    expected = [
        (f"shop::{caller}", (1000, 1000 * CALLERS_OF_NEW[caller]))
        for caller in ("ask_politely", "fill_crates", "build_shelves")
    ]
    report = stacks(host, options, OBJECTS)
    assert (report["by"], report["cumulative"]) == ("function", False)
    assert "stacks" not in only(report)
    assert list(by("function", only(report)["locations"]).items()) == expected

    rows = list(csv.DictReader(output(host, "csv", options, OBJECTS).splitlines()))
    assert list(by("function", rows).items()) == expected
    assert {(r["module"], r["kind"], r["layers"], r["left_out_calls"]) for r in rows} == {
        (str(OBJECTS), "native", "glibc", str(only(report)["left_out_calls"]))
    }
    assert None not in rows[0] and None not in rows[0].values()

    text = output(host, "text", options, OBJECTS)
    assert "434K  40.2%       1000  shop::ask_politely" in text
    assert "1 more: 70K in 1000 calls" in text


def test_cumulative_counts_recursion_once(host):
    process = only(stacks(host, "--by function --cumulative", CHAINS))
    functions = by("function", process["locations"])
    assert functions["recurse"] == (300, 100 * (1002 + 1003 + 1004))
    assert functions["one"] == functions["five"] == (100, 1000)


@pytest.mark.builder
@pytest.mark.parametrize("rows", ["line", "function", "file", "module"])
def test_rows_add_up_to_the_total(host, rows):
    process = only(stacks(host, f"--by {rows} --sort calls", CHAINS))
    calls, sizes = zip(*map(figures, process["locations"]), strict=True)
    assert (sum(calls), sum(sizes)) == figures(process)
    assert list(calls) == sorted(calls, reverse=True)


@pytest.mark.builder
def test_filters_account_for_every_call(host):
    whole = only(stacks(host, "", CHAINS))
    assert "left_out_calls" not in whole
    options = "--include recurse --include b --exclude realigned"
    process = only(stacks(host, options, CHAINS))
    assert figures(process) == (300, 100 * (1001 + 1002 + 1003)) and len(process["stacks"]) == 3
    assert "sizes" not in process
    for field in ("calls", "bytes"):
        assert process[field] + process[f"left_out_{field}"] == whole[field]
    assert f"the filter left out {whole['calls'] - 300} calls" in output(
        host, "text", options, CHAINS
    )

    in_top = only(host.profile("top", CHAINS, options=("--exact", *options.split())))
    assert figures(in_top) == figures(process) and "stacks" not in in_top


@pytest.mark.builder
def test_an_empty_result_says_why(host):
    program = (PUPPET, "alloc 5 10")
    report = stacks(host, "--exclude puppet", *program)
    process = only(report)
    assert notices(report) == ["no_match"]
    assert (process["calls"], process["stacks"], process["left_out_bytes"]) == (0, [], 50)
    assert "no stack passes" in output(host, "text", "--include allocate", *program)
    rows, errors = host.run("stacks", "--format", "csv", "--include", "allocate", "--", *program)
    assert len(rows.splitlines()) == 1 and "no stack passes" in errors


@pytest.mark.builder
def test_groups_and_intervals(host):
    first, second = host.puppet(), host.puppet()
    options = "--exact --by function --group comm -i 50ms".split()
    snoop = host.snoop("stacks", *options, "-p", f"{first.pid},{second.pid}")
    first.do("alloc 30 100")
    snoop.next_period()
    second.do("alloc 4 1000")
    snoop.stop()
    periods = [by("function", only(period)["locations"]) for period in snoop.periods()]
    assert {name for period in periods for name in period} == {"allocate_blocks"}
    rows = [period["allocate_blocks"] for period in periods if period]
    assert len(rows) >= 2 and [sum(column) for column in zip(*rows, strict=True)] == [34, 7000]


@pytest.mark.builder
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_native_lines(host, tmp_path, level):
    source, program = SOURCES / "containers.cc", tmp_path / "containers"
    subprocess.run(["c++", "-g", level, source, "-o", program], check=True)
    reserve, pair, pairs = (line_of(source, mark) for mark in ("reserve", "pair", "pairs"))

    in_vector, in_pair = only(stacks(host, "--include main", program))["stacks"]
    assert names(in_vector)[0].endswith("::reserve") and names(in_vector)[1] == "reserve_room"
    assert figures(in_pair) == (200, 70000)
    assert [(f["function"], f["line"], f.get("inlined")) for f in in_pair["frames"][:2]] == [
        ("make_pair", pair, True),
        ("main", pairs, None),
    ]
    mine = only(stacks(host, "--by line --include containers.cc", program))["locations"]
    assert by("line", mine) == {reserve: (100, 100000), pair: (200, 70000)}

    text, rows = (output(host, form, "--include make_pair", program) for form in ("text", "csv"))
    assert f"make_pair  {source}:{pair}  (inlined)\n      main  {source}:{pairs}  [" in text
    assert f"make_pair containers.cc:{pair} (inlined);main containers.cc:{pairs};" in rows


@pytest.mark.builder
def test_a_python_line_is_one_row_in_a_group(host):
    options = "--group comm --include load"
    process = only(json.loads(one_round(host, options, start_tally(host), start_tally(host))))
    assert {s["layer"]: s["calls"] for s in process["stacks"]} == {"pymalloc": 400, "glibc": 200}
    assert len(process["stacks"]) == 2 and process["bytes"] == 2 * LOADED[1]
    assert process["stacks"][0]["frames"][0] == {
        "function": "load",
        "file": str(TALLY),
        "line": line_of(TALLY, "load"),
        "kind": "python",
    }


@pytest.mark.builder
def test_python_by_line(host):
    puppet = start_tally(host)
    load, walk, pack = (line_of(TALLY, mark) for mark in ("load", "walk", "pack"))
    rows = locations(host, "--by line --include load --include libz.so*", puppet)
    (in_python,) = (row for row in rows if row["kind"] == "python")
    assert (in_python["line"], in_python["layers"]) == (load, ["glibc", "pymalloc"])
    assert figures(in_python) == LOADED

    # zlib documents its memory: 256K for the default window and level, and a small state.
    by_module = by("module", locations(host, "--by module", puppet))
    (in_zlib,) = (size for module, (_, size) in by_module.items() if "/libz.so" in module)
    assert in_zlib >> 13 == 32 and str(TALLY) in by_module
    (in_pack,) = locations(host, "--by file --include pack", puppet)
    mine = by("line", locations(host, "--by line --include tally.py", puppet))
    assert mine[load] == LOADED and mine[pack] == figures(in_pack) and mine[pack][1] > in_zlib

    through = locations(host, "--by line --cumulative --include load", puppet)
    assert by("line", [row for row in through if row["kind"] == "python"])[walk] == LOADED


@pytest.mark.builder
def test_python_names_stay_text(host, tmp_path):
    puppet = start_tally(host, shutil.copy(TALLY, tmp_path / '=\x1b[2J";,.py'))
    shown, load, walk = '=\\x1b[2J";,.py', line_of(TALLY, "load"), line_of(TALLY, "walk")

    text = one_round(host, "--format text --include load", puppet)
    assert f"  load  {tmp_path}/{shown}:{load}\n" in text and f":{walk}  (6 times)\n" in text
    row, _ = csv.DictReader(one_round(host, "--format csv --include load", puppet).splitlines())
    assert row["frames"].split(";")[0] == f"load {shown}:{load}".replace(";", "\\x3b")
    options = "--format csv --by line --include load"
    (row,) = csv.DictReader(one_round(host, options, puppet).splitlines())
    assert (row["file"], row["line"], figures(row)) == (f"{tmp_path}/{shown}", str(load), LOADED)


@pytest.mark.builder
def test_a_cut_keeps_the_rows_that_weigh_most(host):
    def heaviest(command, *options):
        options = (command, "--exact", "-n", "1", "--format", "folded", *options)
        lines = ["alloc 1 9000000", "leak 50 10"]
        return int(host.run(*options, "--", WORKLOADS / "puppet", *lines)[0].split()[-1])

    assert heaviest("leaks", "--weight", "peak") == 9000000
    assert heaviest("leaks", "--weight", "blocks") == 50
    assert heaviest("stacks", "--sort", "live") == 9000000


@pytest.mark.builder
def test_a_later_filter_keeps_the_frames_that_a_saved_one_chose(host, tmp_path):
    path = tmp_path / "a.pb.gz"
    host.run("stacks", "--include", "main", "-o", path, "--", WORKLOADS / "puppet", "alloc 5 10")
    options = ("--by", "function", "--exclude", "nothing", "--format", "json")
    (row,) = only(json.loads(host.run("report", path, *options)[0]))["locations"]
    assert row["function"] == "main"
