"""A census of Ruby agrees with ObjectSpace and GC.stat, in every version."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from censuses import RubyHeap, between_censuses, figures, row, scramble
from rubies import RUBIES, every_ruby

from harness import ALLOCATORS, ROOT, freeze, notices, only

pytestmark = pytest.mark.builder

oldest_and_newest = pytest.mark.parametrize(
    "ruby", dict.fromkeys([*RUBIES][:: len(RUBIES) - 1 or 1])
)
NEWEST = [*RUBIES][-1]
STRAYS = 30  # objects that the workload's own answers make or drop


def check_cases(heap):
    cases = heap.run("make_cases(300)")
    truth, process = heap.run("truth"), heap.census()
    counted = {case: figures(process, "types", case, "count", "sizeof_bytes") for case in cases}
    assert counted == {case: truth[case] for case in cases}
    assert len(cases) > 30 and not process["lost"]
    return process


def library_of(heap):
    return Path(re.search(r"/\S+/libruby\S+", Path(f"/proc/{heap.pid}/maps").read_text())[0])


def with_library(host, ruby, folder, *command):
    """A heap whose interpreter is a copy, which a command may have changed."""
    original = RubyHeap(host, ruby)
    library, path = library_of(original), ":".join(original.run("$:"))
    copy = Path(shutil.copy(library, folder))
    if command:
        subprocess.check_call([*command, copy])
    # The interpreter finds its own files from where its library is.
    (folder / "ruby").symlink_to(library.parent / "ruby")
    heap = RubyHeap(host, ruby, env={"LD_PRELOAD": copy, "RUBYLIB": path})
    assert library_of(heap) == copy
    return heap


def alter(library, minor):
    """Has 3.1 claim to be another version. It would not start so."""
    symbols = subprocess.check_output(["nm", "-D", library], text=True)
    address = int(re.search(r"(\w+) R ruby_api_version", symbols)[1], 16)
    with open(library, "r+b") as file:
        assert os.pread(file.fileno(), 5, address) == b"\3\0\0\0\1"
        os.pwrite(file.fileno(), bytes([minor]), address + 4)


@every_ruby
def test_each_kind_of_object_is_counted_and_sized_exactly(host, ruby):
    process = check_cases(RubyHeap(host, ruby))
    assert notices(process) == ["unswept_garbage"] and process["coverage"] == "heap"
    for case in ("Variables1", "Struct3", "Array3", "String10"):
        small = row(process, "types", f"Shop::{case}")
        assert (small["embedded"], small["spilled"], small["malloc_bytes"]) == (300, 0, 0)
        assert small["bytes"] == small["slot_bytes"] == 300 * 40
    for case in ("Variables100", "Struct100", "Array100", "Hash100", "String1000"):
        large = row(process, "types", f"Shop::{case}")
        assert (large["embedded"], large["spilled"]) == (0, 300)
        assert large["bytes"] == large["sizeof_bytes"] + large["rounding_bytes"]
        assert large["sizeof_bytes"] == large["slot_bytes"] + large["malloc_bytes"]
    # 800 bytes take a chunk of 816, or now and then one that was too small to split.
    assert 300 * 16 <= row(process, "types", "Shop::Struct100")["rounding_bytes"] < 300 * 20


@every_ruby
def test_the_whole_heap_agrees_with_objectspace(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run("make_builtins(10_000)")
    builtins = ["String", "Array", "Hash", "Symbol", "Float", "Rational", "Range"]
    sizes = heap.run(f"[{', '.join(builtins)}].map {{ ObjectSpace.memsize_of_all(_1) }}")
    truth, internal = heap.run("truth"), heap.run("ObjectSpace.count_objects")
    process = heap.census()

    assert len(truth) > 20
    for name, (count, _) in truth.items():
        assert figures(process, "types", name, "count") == [pytest.approx(count, 0.002, STRAYS)], (
            name
        )
    for name, size in zip(builtins, sizes, strict=True):
        assert row(process, "types", name)["sizeof_bytes"] == pytest.approx(size, 0.01), name
    for name in internal.keys() - {"TOTAL", "FREE"}:
        count = figures(process, "internal_types", name, "count")
        assert count == [pytest.approx(internal[name], 0.01, STRAYS)], name
    for field in ("count", "bytes"):
        assert len({sum(r[field] for r in process[t]) for t in ("types", "internal_types")}) == 1
    # What C code allocated for them is found by its pointers.
    for name in ("Integer", "Proc"):
        assert 0.9 < row(process, "types", name)["bytes"] / truth[name][1] < 1.5, name


@every_ruby
def test_pages_and_totals_are_the_collectors_and_the_kernels(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run("make_rows(60_000); KEPT.select!.with_index { |_, i| i < 20_000 && i % 10 == 0 }; nil")
    stat, process = heap.run("GC.stat"), heap.census()
    slots = row(process, "heaps", "ruby")
    assert slots["count"] == pytest.approx(stat["heap_live_slots"], 0.01)
    assert slots["bytes"] == sum(kind["slot_bytes"] for kind in process["types"])
    stat = heap.run("$collects = false; GC.stat")
    process = heap.census()
    pages = figures(process, "heaps", "ruby", "used_pools", "full_pools", "empty_pools")
    assert sum(pages) == stat["heap_allocated_pages"] and pages[0] > 0
    assert 40 in {size.get("block_bytes") for size in process["size_classes"]}
    assert figures(process, "waste", "ruby", "bytes", kind="sparse_pages") > [2 << 20]

    totals = {total["name"]: total["bytes"] for total in process["totals"]}
    rollup = Path(f"/proc/{heap.pid}/smaps_rollup").read_text()
    anonymous = int(re.search(r"Anonymous: +(\d+)", rollup)[1]) << 10
    assert sum(totals.values()) == process["anonymous_bytes"] == anonymous
    assert min(totals.values()) >= 0 and process["explained_pct"] > 95
    assert totals["ruby_free_slots"] > 2 << 20


@every_ruby
def test_duplicates_and_spare_room(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run("Roomy = Class.new(Array); nil")
    before = heap.census()
    saving = heap.run(
        "KEPT.concat(Array.new(3000) { ['se', 'cret'].join }, Array.new(500) { 'long ' * 300 });"
        "KEPT.sum { ObjectSpace.memsize_of(_1) } - KEPT.uniq.sum { ObjectSpace.memsize_of(_1) }"
    )
    heap.run('KEPT.concat(Array.new(9000) { |i| "unique #{i}" * (i % 99 + 1) }); nil')
    heap.run("KEPT << Roomy.new(1000).tap { |array| 100.times { array.pop } }; nil")
    process = heap.census("--show-values")
    old, new = (
        figures(each, "waste", "String", "count", "bytes", kind="duplicate_strings")
        for each in (before, process)
    )
    assert new[0] - old[0] == pytest.approx(2999 + 499, abs=STRAYS)
    assert new[1] - old[1] == pytest.approx(saving, 0.02)
    values = [(r["value"], r["count"]) for r in process["waste"] if "value" in r]
    assert values[0] == ("long " * 40 + "...", 499) and ("secret", 2999) in values
    assert figures(process, "waste", "Roomy", "count", "bytes", kind="unused_capacity") == [1, 800]
    assert "secret" not in json.dumps(heap.census())


@every_ruby
def test_names_of_classes(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run(
        "Late = Class.new { @title = 'Other'.freeze; 20.times { instance_variable_set(NAMES[_1], 'A') } }; nil"
    )
    heap.run(
        "KEPT << Late.new << Class.new(Row).new << Shop.const_set('É' * 100, Class.new).new; nil"
    )
    heap.run(r"KEPT << Shop.const_set(%(A\u202e), Class.new).new << BasicObject.new; nil")
    counts = {kind["name"]: kind["count"] for kind in heap.census()["types"]}
    for name in (
        "Late",
        "(anonymous Row)",
        "Shop::" + "É" * 100,
        r"Shop::A\xe2\x80\xae",
        "BasicObject",
    ):
        assert counts[name] == 1
    assert min(counts["(internal iseq)"], counts["(internal singleton class)"]) > 100


@oldest_and_newest
def test_growth_in_every_format(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run("make_rows(1000); Leak = Struct.new(:a); KEPT << Leak.new; nil")
    finishes = [between_censuses(host, heap, "--format", form) for form in ("json", "csv", "text")]
    heap.run("50_000.times { KEPT << Leak.new }; nil")
    as_json, as_csv, text = (finish() for finish in finishes)

    process = only(json.loads(as_json))
    for table, name in (("types", "Leak"), ("internal_types", "T_STRUCT")):
        first = process[table][0]
        assert (first["name"], first["count_growth"], first["bytes_growth"]) == (
            name,
            50_000,
            2_000_000,
        )
        line = next(line for line in csv.DictReader(as_csv.splitlines()) if line["table"] == table)
        assert {k: v for k, v in list(line.items())[9:] if v} == {
            k: str(v) for k, v in first.items()
        }
        assert re.search(rf"TYPE\n +\+1.9M +\+50k .* {name}\n", text)
    assert row(process, "types", "Row")["bytes_growth"] == 0
    assert "garbage counts until Ruby has swept it" in text


def test_a_saved_census_opens_whole(host, tmp_path):
    heap = RubyHeap(host, NEWEST)
    heap.run("make_rows(1000)")
    host.run("objects", "-p", heap.pid, "-o", tmp_path / "heap.pb.gz")
    saved = only(json.loads(host.run("report", tmp_path / "heap.pb.gz", "--format", "json")[0]))
    process = heap.census()
    for table in ("types", "internal_types", "size_classes", "notices"):
        assert saved[table] == process[table]


@every_ruby
def test_garbage_counts_until_it_is_swept(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run("$collects = false; GC.disable; 100_000.times { Shop::Record.new(10) }")
    process = heap.census()
    assert row(process, "types", "Shop::Record")["count"] == 100_000
    assert notices(process) == ["unswept_garbage"] and process["explained_pct"] > 95
    heap.run("GC.enable; $collects = true")
    assert figures(heap.census(), "types", "Shop::Record", "count") < [5]


@oldest_and_newest
def test_jemalloc(host, ruby):
    process = check_cases(RubyHeap(host, ruby, env={"LD_PRELOAD": ALLOCATORS["jemalloc"]}))
    assert notices(process) == ["unswept_garbage", "other_malloc"]
    assert row(process, "types", "Shop::Struct100")["rounding_bytes"] == 300 * (896 - 800)


@every_ruby
def test_a_stripped_library(host, ruby, tmp_path):
    check_cases(with_library(host, ruby, tmp_path, "strip"))


def test_after_a_compaction_with_yjit_and_in_a_forked_worker(host):
    heap = RubyHeap(host, NEWEST, env={"RUBY_YJIT_ENABLE": 1})
    heap.run("make_rows(20_000); KEPT.select! { _1.id.odd? }; GC.compact; nil")
    child = heap.run("fork { sleep }")
    report = json.loads(host.run("objects", "--format", "json", "-p", heap.pid)[0])
    for pid in (heap.pid, child):
        assert row(only(report, pid=pid), "types", "Row")["count"] == 10_000


@oldest_and_newest
def test_a_heap_that_changes_is_read_all_the_same(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run("make_rows(3000); churn")
    for options in [()] * 5 + [("--pause",)] * 2:
        assert row(heap.census(*options), "types", "Row")["count"] == 3000
    assert heap.run("1 + 1") == 2


@every_ruby
def test_scrambled_memory_is_survived(host, ruby):
    heap = RubyHeap(host, ruby)
    heap.run("make_cases(100); make_builtins(1000)")
    freeze(heap.pid)
    for _ in scramble(heap.pid, 4):
        process = heap.census("--show-values")
        assert sum(total["bytes"] for total in process["totals"]) == process["anonymous_bytes"]
        assert {"torn_reads", "ruby_objects"} & set(notices(process))


@pytest.mark.parametrize(
    ("minor", "cause"), [(99, "does not know"), (3, "not those of its version")]
)
def test_an_unknown_or_mismatched_version_is_refused(host, tmp_path, minor, cause):
    heap = with_library(host, "debian", tmp_path)
    alter(library_of(heap), minor)
    process = heap.census()
    assert notices(process) == ["ruby_objects"] and cause in process["notices"][0]["message"]
    assert "types" not in process and process["allocators"] == ["glibc"]


def test_the_layouts_are_those_that_the_interpreters_give():
    made = subprocess.check_output(
        [ROOT / "scripts/ruby-heap-layouts", *RUBIES.values()], text=True
    )
    rows = re.findall(r"^{.*?^},", made, re.MULTILINE | re.DOTALL)
    kept = (ROOT / "user/runtime/ruby_heap_layouts.inc").read_text()
    assert len(rows) == len(RUBIES) and [each for each in rows if each not in kept] == []
