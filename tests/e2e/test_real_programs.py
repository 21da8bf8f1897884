"""Programs as distributions build them have whole stacks."""

import subprocess
import sys

import pytest
from bench.loads import free_port, wait_for_port

from harness import ALLOCATORS, IN_GUEST, SOURCES, WORKLOADS, names, only

ROWS = 500 if IN_GUEST else 20000
PROGRAMS = {
    "sqlite3": [
        "sqlite3",
        "-cmd",
        f".parameter set @rows {ROWS}",
        ":memory:",
        f".read {SOURCES}/orders.sql",
    ],
    "python3": [sys.executable, SOURCES / "json_loop.py", ROWS // 200],
}
MUSL_BUILDS = {
    "dynamic": [],
    "static": ["-static"],
    "dynamic-no-cfi": ["-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer"],
    "static-no-cfi": ["-fno-asynchronous-unwind-tables", "-static", "-Os"],
}


def whole_stacks(process):
    whole = [stack for stack in process["stacks"] if stack["complete"]]
    assert sum(stack["calls"] for stack in whole) >= 0.99 * process["calls"] > 0
    assert not process["notices"]
    return whole


def chains(process, size, among):
    """The calls for one size, by the functions `among` those that made them."""
    found = {}
    for stack in whole_stacks(process):
        if stack["bytes"] == size * stack["calls"]:
            chain = " ".join(name for name in names(stack) if name in among)
            found[chain] = found.get(chain, 0) + stack["calls"]
    return found


@pytest.mark.parametrize("name", PROGRAMS)
def test_stacks_are_whole(host, name):
    process = only(host.profile("stacks", *PROGRAMS[name]))
    assert process["calls"] > 5 * ROWS
    wanted = "sqlite3_step" if name == "sqlite3" else "<module>"
    assert any(wanted in names(stack) for stack in whole_stacks(process))


@pytest.mark.builder
def test_redis_under_load(host, tmp_path):
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", tmp_path]
    server = host.start("redis-server", *options, stdout=subprocess.DEVNULL)
    wait_for_port(port)
    snoop = host.snoop("stacks", "--exact", "-p", server.pid)
    load = f"-h 127.0.0.1 -p {port} -t set,lpush -n 2000 -c 4 -d 3000"
    subprocess.run(["redis-benchmark", *load.split()], check=True, stdout=subprocess.DEVNULL)
    process = only(snoop.report())

    # Each value is copied from the query once, with a header of 5 bytes and a terminator.
    chain = "processMultibulkBuffer processInputBuffer readQueryFromClient aeMain main _start"
    assert chains(process, 3006, chain.split()) == {chain: 4000}


def test_cxx_on_tcmalloc(host):
    program = ["env", f"LD_PRELOAD={ALLOCATORS['tcmalloc']}", WORKLOADS / "objects"]
    process = only(host.profile("stacks", *program), comm="objects")
    assert process["allocators"] == ["tcmalloc"]
    for size, caller in {72: "take_orders", 333: "fill_crates", 444: "ask_politely"}.items():
        chain = f"shop::{caller} main __libc_start_main _start"
        assert chains(process, size, chain.split())[chain] == 1000


@pytest.mark.builder
def test_rust(host, tmp_path):
    program = tmp_path / "inventory"
    subprocess.run(["/usr/bin/rustc", "-O", SOURCES / "inventory.rs", "-o", program], check=True)
    process = only(host.profile("stacks", program))
    in_thread = "inventory::make_label inventory::fill_shelf"
    in_main = f"{in_thread} inventory::main main _start"
    assert chains(process, 3001, in_main.split()) == {in_thread: 1000, in_main: 1000}


@pytest.mark.builder
@pytest.mark.parametrize("build", MUSL_BUILDS)
def test_musl(host, tmp_path, build):
    program = tmp_path / "through_libc"
    flags = ["-O2", "-fno-builtin", "-D_GNU_SOURCE", *MUSL_BUILDS[build]]
    subprocess.run(
        ["env", "REALGCC=gcc", "musl-gcc", *flags, SOURCES / "through_libc.c", "-o", program],
        check=True,
    )
    process = only(host.profile("stacks", program))
    assert process["lost"] == {} and all(stack["complete"] for stack in process["stacks"])

    # By size: the calls, the depth with the library's unnamed frames, and the named ones.
    expected = {
        12: (100, 5, "strdup copy_text main"),
        2001: (100, 6, "vasprintf asprintf format_text main"),
        2002: (100, 9, "on_write vfprintf fprintf print_number main"),
        2003: (100, 8, "compare sort_numbers main"),
        2004: (100, 8, "on_signal raise interrupted main"),
        2005: (100, 3, "in_thread"),
        2006: (100, 5, "at_thread_end pthread_exit"),
        2007: (1, 4 if "static" in build else 5, "before_main"),
        2008: (1, 5, "after_main exit"),
        1 << 22: (100, 4, "allocate_much main"),
    }
    among = {name for _, _, chain in expected.values() for name in chain.split()}
    for size, (calls, depth, chain) in expected.items():
        assert chains(process, size, among) == {chain: calls}
        stacks = [s for s in process["stacks"] if s["bytes"] == size * s["calls"]]
        assert {len(stack["frames"]) for stack in stacks} == {depth}

    # The allocator's own mappings are left out, and the program's are not.
    mappings = [(names(s)[:2], s["calls"]) for s in process["stacks"] if s["layer"] == "mmap"]
    assert mappings == [(["map_memory", "main"], 100)]


@pytest.mark.parametrize("program", ["puppet-musl", "puppet-musl-static"])
def test_musl_without_a_compiler(host, program):
    process = only(host.profile("stacks", WORKLOADS / program, "alloc 100 2009"))
    assert chains(process, 2009, {"allocate_blocks", "main"}) == {"allocate_blocks main": 100}
