"""Stacks and heaps whose links go round in circles."""

from pathlib import Path

import pytest
from assembly import library
from censuses import PAUSE, RubyHeap, census, row

from harness import PYTHONS, SOURCES, names, notices, only, wait_until

pytestmark = pytest.mark.builder

SIZE = 20_001

# Ruby reads and writes its own words through /proc.
RUBY_TOOLS = """
$collects = false; GC.disable; MEMORY = File.open("/proc/self/mem", "r+")
def address(object) = JSON.parse(ObjectSpace.dump(object))["address"].hex
def peek(at) = MEMORY.pread(8, at).unpack1("Q")
def poke(at, word) = MEMORY.pwrite([word].pack("Q"), at)
""".strip().replace("\n", "; ")

FRAME_IS_ITS_OWN_CALLER = """
    push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16
    mov %rsp, %rbp; .cfi_def_cfa_register %rbp
    push (%rbp); push 8(%rbp)
    mov %rbp, (%rbp); lea 1f(%rip), %rax; mov %rax, 8(%rbp)
    call malloc@PLT
 1: pop 8(%rbp); pop (%rbp); pop %rbp
"""
FRAME_TAKES_NO_ROOM = "push %rbx; .cfi_def_cfa_offset 0; call malloc@PLT; pop %rbx"


def stack_of(process):
    """The deepest, since the kernel may have cut the walks of some calls short."""
    stacks = (s for s in process["stacks"] if SIZE <= s["bytes"] / s["calls"] < SIZE + 100)
    return max(stacks, key=lambda stack: len(names(stack)))


def assert_too_deep(host, process, calls):
    assert list(host.own_losses(process)) == ["stack_too_deep"]
    assert sum(process["lost"].values()) == calls


@pytest.mark.parametrize("body", [FRAME_IS_ITS_OWN_CALLER, FRAME_TAKES_NO_ROOM], ids=["fp", "cfi"])
def test_native_frames_in_a_loop(host, tmp_path, body):
    source = f""".globl plugin_allocate; .type plugin_allocate, @function
        plugin_allocate: .cfi_startproc; {body}; ret; .cfi_endproc
        .size plugin_allocate, .-plugin_allocate
    """
    puppet = host.puppet()
    puppet.do(f"load {library(tmp_path, source)}")
    snoop = host.snoop("stacks", "--exact", "-p", puppet.pid)
    puppet.do(f"call 3 {SIZE}")
    process = only(snoop.report())
    assert names(stack_of(process)) == ["plugin_allocate"] * 128
    assert_too_deep(host, process, 3)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("knot", ["frames", "frames_that_never_start"])
def test_python_frames_in_a_loop(host, python, knot):
    puppet = host.puppet(PYTHONS[python], "-S", SOURCES / "knots.py")
    snoop = host.snoop("stacks", "--exact", "--min-size", SIZE, "-p", puppet.pid)
    puppet.do(knot)
    process = only(snoop.report())
    assert names(stack_of(process))[:2] == ["allocate", "tie"]
    assert_too_deep(host, process, process["calls"])


def test_a_ruby_block_that_is_written_inside_itself(host):
    heap = RubyHeap(host, "debian")
    heap.run(f"{RUBY_TOOLS}; def make = proc {{ '.' * {SIZE} }}; BLOCK = make; 0")
    snoop = host.snoop("stacks", "--exact", "--min-size", SIZE, "-p", heap.pid)
    heap.run("ep = peek(peek(address(BLOCK) + 32) + 8); poke(ep - 8, ep | 1); BLOCK.call.size")
    assert names(stack_of(only(snoop.report())))[:3] == [
        "String#*",
        "block in Object#make",
        "<main>",
    ]


@pytest.mark.parametrize(
    "knot, notice", [("frames", None), ("threads", "census_cut"), ("free_chunks", "torn_reads")]
)
def test_a_census_of_lists_that_loop(host, knot, notice):
    puppet = host.puppet(PYTHONS["debian"], "-S", SOURCES / "knots.py")
    puppet.send(f"{knot}_for_good")
    wait_until(lambda: Path(f"/proc/{puppet.pid}/syscall").read_text().startswith(PAUSE))
    process = census(host, puppet.pid)
    assert row(process, "holders", "__main__.KEPT")["count"] == 4001
    assert notices(process) == ([notice] if notice else [])


def test_a_census_of_ruby_classes_that_descend_from_themselves(host):
    heap = RubyHeap(host, "debian")
    heap.run(f"{RUBY_TOOLS}; KEPT << Array.new(20) {{ Class.new.new }}; 0")
    heap.run("KEPT[0].map { address(_1.class) }.each { poke(_1 + 16, _1) }; 0")
    process = heap.census()
    assert row(process, "types", "(anonymous)")["count"] == 20
    assert "census_cut" not in notices(process)
