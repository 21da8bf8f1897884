"""A census agrees with what the interpreter and the allocators say of themselves."""

import json
import re
import struct
import subprocess

import pytest
from censuses import Heap, census, figures, row

from harness import ALLOCATORS, IN_GUEST, PYTHONS, WORKLOADS, notices

builder = pytest.mark.builder
every_build = pytest.mark.parametrize("python", PYTHONS)


def grown(before, after, table, name, *fields, **more):
    """By how much some figures of a row have changed. A missing row has zeros."""
    pairs = zip(*(figures(c, table, name, *fields, **more) for c in (before, after)), strict=True)
    return [new - old for old, new in pairs]


def check_cases(heap):
    heap.run("STEPS = case_steps()")
    cases = heap.run("next(STEPS)")
    before, wrong = heap.census("--no-holders"), {}
    for _ in cases:
        case, kind, *truth = heap.run("next(STEPS)")
        after = heap.census("--no-holders")
        counted = grown(before, after, "types", kind, "count", "sizeof_bytes")
        if counted != truth or after["lost"]:
            wrong[case] = counted, truth, after["lost"]
        before = after
    assert len(cases) > 30 and not wrong


@builder
@every_build
def test_counts_and_sizes_are_the_interpreters_own(host, python):
    check_cases(Heap(host, python))


@builder
@pytest.mark.parametrize(
    "env, coverage",
    [
        ({"PYTHONMALLOC": "malloc"}, "heap"),
        ({"PYTHONMALLOC": "debug"}, "heap"),
        ({"LD_PRELOAD": ALLOCATORS["jemalloc"]}, "reachable"),
    ],
    ids=["malloc", "debug", "jemalloc"],
)
def test_other_allocators(host, env, coverage):
    heap = Heap(host, env=env)
    check_cases(heap)
    process = heap.census()
    assert process["coverage"] == coverage
    assert notices(process) == (["reachable_only"] if coverage == "reachable" else [])


@builder
@every_build
def test_pools_are_those_of_debugmallocstats(host, python):
    heap = Heap(host, python, stderr=subprocess.PIPE)
    if heap.is_free_threaded:
        process = heap.census()
        assert process["coverage"] == "reachable" and notices(process) == ["reachable_only"]
        assert "size_classes" not in process
        return
    heap.run("KEPT = [bytes(i % 470) for i in range(60000)][::7]")
    stats = heap.last_words("write_pymalloc_stats()").decode()
    process = heap.census()

    truth = re.findall(r"^ +\d+ +(\d+) +(\d+) +(\d+) +(\d+)$", stats, re.MULTILINE)
    assert len(truth) == 32
    assert [
        (c["block_bytes"], c["used_pools"] + c["full_pools"], c["count"], c["free_blocks"])
        for c in process["size_classes"]
    ] == [tuple(map(int, line)) for line in truth]

    def stat(label):
        return int(re.search(rf"{label} += +([\d,]+)", stats)[1].replace(",", ""))

    assert figures(process, "heaps", "pymalloc", "arenas", "bytes", "overhead_bytes") == [
        stat("arenas allocated current"),
        stat("bytes in allocated blocks"),
        stat("lost to pool headers") + stat("lost to quantization"),
    ]


@builder
@every_build
def test_holders(host, python):
    heap = Heap(host, python)
    heap.run("make_holders()")
    process = heap.census()
    held = [
        (h["name"].removeprefix("__main__."), h["kind"], h.get("entries"), h["count"])
        for h in process["holders"]
        if h["name"].startswith("__main__.")
    ]
    # What two names share counts once, so ALIAS is not there, and RIGHT has only its own list.
    assert held[:6] == [
        ("CACHE", "global", 2000, 4001),
        ("Registry.entries", "class_attribute", 1000, 1001),
        ("QUEUE", "global", 500, 501),
        ("LEFT", "global", 400, 401),
        ("worker().batch", "local", 300, 301),
        ("suspended().pending", "local", None, 202),
    ]
    assert held[6][0] == "ORDERED"
    assert ("RIGHT", "global", 400, 1) in held and "ALIAS" not in [name for name, *_ in held]
    assert row(process, "holders", "__main__.QUEUE")["type"] == "collections.deque"
    least = heap.run("sum(map(sys.getsizeof, [CACHE, *CACHE, *CACHE.values()]))")
    assert least <= row(process, "holders", "__main__.CACHE")["bytes"] <= least * 1.25
    assert not process["lost"]


@builder
@every_build
def test_waste(host, python):
    heap = Heap(host, python)
    before = heap.census("--no-holders")
    heap.run("make_waste()")
    after = heap.census("--no-holders", "--show-values")

    def waste(kind, name):
        return grown(before, after, "waste", name, "count", "bytes", kind=kind)

    def spent(size):
        return heap.run(f"sys.getsizeof({size}) + 15 & ~15")

    assert waste("widened_strings", "str") == [1000, 700 * 100 * 3 + 300 * 100]
    assert grown(before, after, "strings", "2 bytes", "count", "payload_bytes") == [500, 100_000]
    assert grown(before, after, "strings", "4 bytes", "count", "payload_bytes") == [700, 280_000]
    worst = [row(after, "waste", f"str #{rank}") for rank in (1, 2)]
    assert {w["value"] for w in worst} == {"duplicate".ljust(100, digit) for digit in "01"}
    assert [w["count"] for w in worst] == [1500, 1500]
    assert waste("duplicate_strings", "str")[0] == pytest.approx(3000, abs=3)
    assert waste("boxed_numbers", "list") == [4000, 4000 * spent("1.5")]
    assert waste("unused_capacity", "list")[1] == heap.run(
        "sum(sys.getsizeof(x) - sys.getsizeof([]) - 8 * len(x) for x in WASTE + WASTE[5])"
    )
    for kind, index, least in [("dict", 6, "{0: 0}"), ("set", 7, "{0}")]:
        assert waste("unused_capacity", kind)[1] == heap.run(
            f"sum(sys.getsizeof(x) - sys.getsizeof({least}) for x in WASTE[{index}])"
        )
    plain = heap.census()
    heap.run("WASTE[0][:] = map(Slotted, range(5000)); FIRST = WASTE[0]")
    slotted = row(heap.census(), "types", "__main__.Slotted")["bytes"]
    dicts = 5000 * (spent("{}") + 48) if heap.run("sys.version_info < (3, 11)") else 0
    instances = row(plain, "types", "__main__.Plain")["bytes"]
    assert waste("slots", "__main__.Plain") == [5000, instances + dicts - slotted]
    if not heap.is_free_threaded:
        assert worst[0]["bytes"] == 1500 * spent("WASTE[1][0]")


@builder
def test_a_buffer_is_not_taken_for_the_object_that_was_there(host):
    heap = Heap(host)
    before = heap.census()
    heap.run("make_impostors()")
    after = heap.census()
    assert grown(before, after, "types", "array.array", "count") == [3000]
    assert grown(before, after, "types", "int", "count", "bytes") == [0, 0]


@builder
def test_a_stale_pointer_makes_no_object(host):
    heap = Heap(host)
    heap.run("make_stale_pointer()")
    assert not heap.census()["lost"]


def test_a_million_integers_cost_40_bytes_each(host):
    heap = Heap(host)
    count = 20_000 if IN_GUEST else 1_000_000
    before = heap.census()
    heap.run(f"NUMBERS = tuple(range(1000, {1000 + count}))")
    after = heap.census()

    fields = "count", "bytes", "sizeof_bytes", "payload_bytes", "header_bytes", "rounding_bytes"
    # The request itself has two constants.
    assert grown(before, after, "types", "int", *fields) == [
        (count + 2) * each for each in (1, 32, 28, 4, 24, 4)
    ]
    holder = after["holders"][0]
    assert (holder["name"], holder["type"], holder["entries"]) == (
        "__main__.NUMBERS",
        "tuple",
        count,
    )
    assert 40 * count < holder["bytes"] <= 40 * count + 8192
    assert grown(before, after, "waste", "tuple", "bytes", kind="boxed_numbers") == [32 * count]
    assert after["method"] == "census" and after["runtime"] == "py3.11"


@builder
def test_memory_that_adjoins_a_stack_is_not_part_of_it(host):
    """Before Linux 6.7 a thread's stack merges with the mapping above it, as it is made to here."""
    heap = Heap(host)
    heap.run("start_thread_below(16 << 20)")
    totals = {total["name"]: total["bytes"] for total in heap.census()["totals"]}
    assert 0 < totals["stacks"] < 1 << 20
    assert totals["unexplained"] == pytest.approx(16 << 20, rel=0.05)


@builder
def test_totals_add_up_to_the_anonymous_rss(host):
    heap = Heap(host)
    heap.run("make_mixture(64)")
    process = heap.census()
    rollup = open(f"/proc/{heap.pid}/smaps_rollup").read()
    anonymous = int(re.search(r"Anonymous: +(\d+)", rollup)[1]) * 1024
    totals = {total["name"]: total["bytes"] for total in process["totals"]}

    assert sum(totals.values()) == process["anonymous_bytes"] == anonymous
    assert min(totals.values()) >= 0 and not process["lost"]
    assert totals["unexplained"] + totals["malloc_in_use"] < 0.02 * anonymous
    assert [holder["name"] for holder in process["holders"][:4]] == [
        f"__main__.{name}" for name in ("ROWS", "USERS", "BLOBS", "MATRICES")
    ]
    assert sum(h["bytes"] for h in process["holders"]) == sum(t["bytes"] for t in process["types"])
    # 38,400 strings took 9 MiB, and one in 500 is left.
    pinned = process["waste"][0]
    assert pinned["kind"] == "pinned_arenas" and 7 << 20 < pinned["bytes"] < 10 << 20


@builder
def test_numpy_arrays(host):
    heap = Heap(host)
    heap.run("import numpy")
    before = heap.census()
    heap.run(
        "A = [numpy.ones((300, 7), 'f4'), numpy.array(blobs(50), object), numpy.zeros(1 << 24)];"
        "VIEW = numpy.ones(1 << 17)[::2]"
    )
    after = heap.census()
    truth = heap.run("sum(map(sys.getsizeof, [*A, VIEW, VIEW.base]))")

    assert grown(before, after, "types", "numpy.ndarray", "count", "sizeof_bytes") == [5, truth]
    assert row(after, "holders", "__main__.A")["count"] == 54
    assert row(after, "holders", "__main__.A")["nonresident_bytes"] > 124 << 20
    assert row(after, "holders", "__main__.VIEW")["bytes"] > 1 << 20


@builder
def test_a_running_flask_application_is_explained(host):
    heap = Heap(host)
    heap.run("serve_flask()", settles=False)
    process = census(host, heap.pid, "--pause")
    assert process["explained_pct"] >= 98
    assert row(process, "totals", "objects")["bytes"] > 0.7 * process["anonymous_bytes"]
    assert row(process, "holders", "__main__.SESSIONS")["entries"] >= 300


@builder
@pytest.mark.parametrize("threads", [0, 2])
def test_chunks_are_those_of_mallinfo(host, threads):
    heap = Heap(host, stderr=subprocess.PIPE)
    for _ in range(threads):
        heap.run("in_thread(lambda wait: (fragment_malloc(), wait()))")
    words = struct.unpack("10Q", heap.last_words("write_malloc_stats()"))
    mapped, fast, used, free = words[4], words[6], words[7], words[8]
    process = heap.census()
    glibc = row(process, "heaps", "glibc")

    # mallinfo takes the threads' caches, and each further arena's header, for being in use.
    assert fast and mapped and glibc["cached_bytes"] and not process["lost"]
    assert glibc["arenas"] == 1 + threads
    assert glibc["free_bytes"] - glibc["cached_bytes"] == free
    in_use = glibc["bytes"] + glibc["overhead_bytes"] + glibc["cached_bytes"]
    assert in_use == used + mapped - 2256 * threads


def test_a_c_program_gets_its_malloc_heap(host):
    puppet = host.puppet()
    puppet.do("leak 1000 100")
    process = census(host, puppet.pid)
    assert process["allocators"] == ["glibc"] and not {"types", "holders", "runtime"} & set(process)
    assert [total["name"] for total in process["totals"]] == [
        *("malloc_in_use", "malloc_overhead", "malloc_free", "stacks", "static", "unexplained")
    ]
    glibc = row(process, "heaps", "glibc")
    assert glibc["overhead_bytes"] == 8 * glibc["count"] > 0


@builder
def test_a_heap_that_cannot_be_read_is_said_to_be(host):
    puppet = host.puppet(WORKLOADS / "puppet-musl")
    output, errors = host.run("objects", "--format", "json", "-p", puppet.pid, status=1)
    assert notices(json.loads(output)["processes"][0]) == ["not_covered"]
    assert "no heap was found" in errors
