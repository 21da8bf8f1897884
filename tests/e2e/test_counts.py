"""Every call counts once, with its size, in every allocator."""

import subprocess

import pytest
from known import FAMILY

from harness import ALLOCATORS, SOURCES, WORKLOADS, only, under

BUILDS = [
    ("glibc", "family"),
    ("glibc", "family-static"),
    ("musl", "family-musl"),
    ("musl", "family-musl-static"),
    *((allocator, "family") for allocator in ALLOCATORS),
]


def profile(host, allocator, *program, command="stacks", options=()):
    settings = [f"LD_PRELOAD={ALLOCATORS[allocator]}"] if allocator in ALLOCATORS else []
    if allocator == "jemalloc":
        settings.append("NO_PVALLOC=1")
    report = host.profile(command, "env", *settings, *program, options=("--exact", *options))
    return only(report, comm=program[0].name[:15])


@pytest.mark.parametrize("allocator,program", BUILDS)
def test_each_entry_point_counts_once(host, allocator, program):
    process = profile(host, allocator, WORKLOADS / program)
    expected = {name: (1000, 1000 * size) for name, size in FAMILY.items()}
    expected["first_block"] = (3001, 3001 * 200)
    expected["by_thread"] = (200002, 2 * (100000 * 24 + (64 << 20)))
    if allocator in ("musl", "jemalloc"):
        del expected["by_pvalloc"]

    found = {}
    for stack in process["stacks"]:
        caller = next(frame["function"] for frame in stack["frames"] if "inlined" not in frame)
        if caller.startswith(("by_", "first_")):
            calls, size = found.get(caller, (0, 0))
            found[caller] = (calls + stack["calls"], size + stack["bytes"])
            assert stack["layer"] == allocator
    assert found == expected
    assert process["allocators"] == [allocator]
    assert process["method"] == "exact" and "calls_interval" not in process
    # musl's reallocarray turns an overflow away before any probe.
    assert process["oversize_calls"] == (5 if allocator == "musl" else 6)
    assert "mmap" not in {row["layer"] for row in process["sizes"]}
    for field in ("calls", "bytes"):
        assert process[field] == sum(row[field] for row in process["sizes"])
        assert process[field] == sum(stack[field] for stack in process["stacks"])


@pytest.mark.parametrize("allocator,program", BUILDS)
def test_hist_agrees_with_stacks(host, allocator, program):
    by_hist = profile(host, allocator, WORKLOADS / program, command="hist")
    assert "stacks" not in by_hist
    assert by_hist["sizes"] == profile(host, allocator, WORKLOADS / program)["sizes"]


@pytest.mark.parametrize("allocator", ["glibc", *ALLOCATORS])
def test_new_counts_once_under_its_caller(host, allocator):
    process = profile(host, allocator, WORKLOADS / "objects")
    sizes = {"take_orders": 72, "fill_crates": 333, "build_shelves": 256, "ask_politely": 444}
    for caller, size in sizes.items():
        assert under(process, f"shop::{caller}", allocator) == (1000, 1000 * size)


def test_prefixed_jemalloc_beside_glibc(host):
    process = profile(host, "glibc", WORKLOADS / "prefixed")
    assert process["allocators"] == ["glibc", "jemalloc"]
    assert under(process, "by_malloc", "jemalloc") == (1000, 101000)
    assert under(process, "by_mallocx_and_rallocx", "jemalloc") == (2000, 5102000)
    assert under(process, "by_libc", "glibc") == (1000, 103000)
    assert process["calls"] == 4000


@pytest.mark.builder
def test_a_private_allocator_with_no_symbols_shows_as_its_mappings(host, tmp_path):
    program = tmp_path / "private"
    subprocess.run(["strip", "-wK", "by_*", "-o", program, WORKLOADS / "prefixed"], check=True)
    process = profile(host, "glibc", program)
    assert process["allocators"] == ["glibc"] and under(process, "by_libc") == (1000, 103000)
    mapped = [s for s in process["stacks"] if s["layer"] == "mmap" and s["complete"]]
    assert sum(stack["bytes"] for stack in mapped) >= 2 << 20


@pytest.mark.builder
def test_code_whose_addresses_are_not_its_offsets(host, tmp_path):
    """lld packs a file's segments, so that each has another distance between the two."""
    flags = ["-O2", "-fno-builtin", "-D_GNU_SOURCE", "-static", "-fuse-ld=lld"]
    subprocess.run(["cc", *flags, SOURCES / "puppet.c", "-o", tmp_path / "packed"], check=True)
    process = profile(host, "glibc", tmp_path / "packed", "alloc 100 3000")
    assert under(process, "allocate_blocks", "glibc") == (100, 300000) and not process["lost"]


@pytest.mark.parametrize("allocator", ["glibc", *ALLOCATORS])
def test_mappings_are_a_layer_of_their_own(host, allocator):
    process = profile(host, allocator, WORKLOADS / "puppet", "map 10 65536", "alloc 10 100000000")
    # Each round maps once and grows by twice that; the reservation is not memory. Then one sbrk.
    assert under(process, "map_memory", "mmap") == (21, (10 + 20 + 1) * 65536)
    assert under(process, "allocate_blocks") == (10, 10**9)


def test_powers_of_two(host):
    sizes = [
        0,
        1,
        2,
        3,
        4,
        1023,
        1024,
        1279,
        1281,
        2047,
        2048,
        2049,
        4080,
        4095,
        4096,
        (1 << 20) - 1,
        1 << 20,
    ]
    process = profile(
        host, "glibc", WORKLOADS / "puppet", *(f"alloc 1 {size}" for size in sizes), command="hist"
    )
    expected = {}
    for size in sizes:
        least = 1 << size.bit_length() >> 1
        expected.setdefault((least, max(2 * least - 1, 0)), []).append(size)
    assert {(r["min"], r["max"]): (r["calls"], r["bytes"]) for r in process["sizes"]} == {
        row: (len(members), sum(members)) for row, members in expected.items()
    }


@pytest.mark.parametrize("allocator", ["glibc", "jemalloc", "mimalloc"])
def test_usable_bytes_are_the_allocators_own(host, allocator):
    env = {"LD_PRELOAD": ALLOCATORS[allocator]} if allocator in ALLOCATORS else {}
    puppet = host.puppet(env=env)
    sizes = [
        1,
        8,
        9,
        17,
        24,
        25,
        40,
        41,
        65,
        100,
        129,
        500,
        1032,
        1033,
        1281,
        2048,
        2049,
        5000,
        70001,
    ]
    usable = sum(puppet.do(f"usable {size}") for size in sizes)

    snoop = host.snoop("hist", "--by", "class", "--exact", "-p", puppet.pid)
    for size in sizes:
        puppet.do(f"alloc 10 {size}")
    rows = only(snoop.report())["sizes"]
    assert sum(row["bytes"] for row in rows) == 10 * sum(sizes)
    assert sum(row["usable_bytes"] for row in rows) == 10 * usable
    for row in rows:
        assert row["wasted_bytes"] == row["usable_bytes"] - row["bytes"]
        assert row["calls"] == 10 * sum(row["min"] <= size <= row["max"] for size in sizes)


def test_size_filters_are_exact(host):
    calls = [f"alloc 7 {size}" for size in (4095, 4096, 5000, 5001)]
    process = profile(
        host, "glibc", WORKLOADS / "puppet", *calls, options=("--min-size", "4K", "--max-size=5000")
    )
    assert (
        (process["calls"], process["bytes"]) == under(process, "allocate_blocks") == (14, 7 * 9096)
    )


def test_intervals_lose_no_call_between_them(host):
    puppet = host.puppet()
    snoop = host.snoop("stacks", "--exact", "-i", "50ms", "-p", puppet.pid)
    for _ in range(3):
        puppet.do("churn 0")
    for _ in range(5):
        snoop.next_period()
    calls = puppet.do("stop")
    snoop.stop()
    periods = snoop.periods()
    assert sum(under(only(period), "churn")[0] for period in periods) == calls
    assert sorted(timestamps := [period["timestamp"] for period in periods]) == timestamps
