"""Code that a program generates is named from its perf map."""

import json
import os

import pytest
from symbols import SIZE, compile_to, contain, make_root, stack_of

from harness import names, only, wait_until

pytestmark = pytest.mark.builder

NOBODY = 65534


CALL_OFFSET = 5  # the last byte of the call in generated.c


@pytest.fixture
def jit(host, tmp_path):
    root = make_root(tmp_path / "root")
    compile_to(root / "generated", "generated.c", "-fno-omit-frame-pointer")
    puppet = contain(host, root, "/generated", user=NOBODY)
    puppet.code, puppet.map = puppet.do(0), root / "tmp/perf-1.map"
    return puppet


def test_a_perf_map_that_grows_and_is_written_anew(host, jit):
    snoop = host.snoop("stacks", "--exact", "-i", "50ms", "-p", jit.pid)
    sizes = iter(range(SIZE, 2 * SIZE))

    def name_after(text, mode="a"):
        with open(jit.map, mode) as file:
            file.write(text)
        os.chown(jit.map, NOBODY, NOBODY)
        jit.do(size := next(sizes))

        def stacks():
            return [s for p in snoop.periods() for s in only(p)["stacks"] if s["bytes"] == size]

        first, generated, caller = names(wait_until(stacks)[0])[:3]
        assert (first, caller) == ("allocate", "main")
        return generated

    code = jit.code
    assert name_after(f"{code:x} 5 ends before\n") == f"[jit]+{code + CALL_OFFSET:#x}"
    assert name_after(f"{code:x} 8 JS:*first app.js:1:2\n") == "JS:*first app.js:1:2"
    assert name_after(f"{code - 16:#x} 0x100 around\n{code:x} 8 half writ") == "around"
    assert name_after("ten\n") == "half written"
    assert name_after(f"{code:x} 2 left\n{code + 6:x} 9 right\n") == "half written"
    junk = f"nonsense\n{code:x}\n{code:x} {2**64 - 1:x} wraps\n{code:x} 8 \n{'0' * 100_000} 1 x\n"
    assert name_after(junk) == "half written"
    assert name_after(f"{code:x} 8 \x1b[2J\n") == r"\x1b[2J"
    assert name_after(f"{code:x} 8 anew\n" + "1 1 other\n" * 20_000, "w") == "anew"


@pytest.mark.parametrize(
    "state, is_read",
    [
        ("root's", True),
        ("huge", True),
        ("another user's", False),
        ("stale", False),
        ("symlink", False),
        ("fifo", False),
    ],
)
def test_a_perf_map_that_is_written_at_the_end(host, jit, state, is_read):
    snoop = host.snoop("stacks", "--exact", "-p", jit.pid)
    jit.do(SIZE)
    with open(jit.map, "w") as file:
        file.seek(1 << 40 if state == "huge" else 0)
        file.write(f"\n{jit.code:x} 8 compiled\n")
    if state == "another user's":
        os.chown(jit.map, 1234, 1234)
    elif state == "stale":
        os.utime(jit.map, (1, 1))
    elif state == "symlink":
        jit.map.symlink_to(jit.map.rename(jit.map.with_name("other")).name)
    elif state == "fifo":
        jit.map.unlink()
        os.mkfifo(jit.map)
    jit.process.stdin.close()
    expected = "compiled" if is_read else f"[jit]+{jit.code + CALL_OFFSET:#x}"
    assert names(stack_of(only(json.loads(snoop.wait()))))[1] == expected


@pytest.mark.builder
def test_its_module_has_one_pair_of_brackets(host, jit):
    jit.map.write_text(f"{jit.code:x} 8 compiled\n")
    snoop = host.snoop("stacks", "--exact", "--format", "text", "-p", jit.pid)
    jit.do(SIZE)
    assert "compiled+0x5  [jit]\n" in snoop.stop()
