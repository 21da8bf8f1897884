"""Escape sequences in every name that a target chooses, through every command and format."""

import gzip
import json
import re
from pathlib import Path

import pytest
from assembly import function, library
from containers import IS_V2, inside, make_cgroup, set_limit, unique, usage_of
from screen import Screen
from serving import Server

from harness import PATIENCE, PYTHONS, SOURCES, Namespace, wait_until

pytestmark = pytest.mark.builder

MARK = "\x1b[2J\r\x9b"
SPELT = r"\x1b[2J\x0d\xc2\x9b"
PROCESS = {"comm", "container"}
CODE = {"function", "file", "symbol"}
OBJECTS = {"type", "holder"}


def names_in(output):
    """Those that are spelt out, once it is known that none is not."""
    if isinstance(output, bytes):
        output = (gzip.decompress(output) if output[0] == 0x1F else output).decode(errors="replace")
    assert not re.search(r"\x1b\[2J|\r\x9b|\\u00[19]b", output, re.IGNORECASE)
    kinds = "|".join({*PROCESS, *CODE, *OBJECTS, "value", "module", "tmpfs", "cgroup", "argument"})
    return set(re.findall(f"{re.escape(SPELT)}({kinds})", re.sub(r"\\+", r"\\", output)))


@pytest.fixture
def alone():
    with Namespace() as started:
        yield started


@pytest.fixture
def vandal(alone, tmp_path):
    """It is in a container as far as runc's state goes, in a /run that only its namespace has."""
    assert alone.start("mount", "-t", "tmpfs", "none", "/run").wait(PATIENCE) == 0
    run, symbol = Path(f"/proc/{alone.prefix[2]}/root/run"), f"{MARK}symbol".encode()
    inner = "x" * len(symbol)
    source = (
        function(inner, "call malloc@PLT") + f".hidden {inner}; .globl enter; enter: jmp {inner}"
    )
    plain = library(tmp_path, source)
    (run / f"{MARK}module").write_bytes(plain.read_bytes().replace(inner.encode(), symbol))
    cgroup = make_cgroup(alone, 256 << 20, name=unique(f"{MARK}cgroup"))
    state = {"id": f"{MARK}container", "cgroup_paths": {"" if IS_V2 else "memory": str(cgroup)}}
    (run / "runc/box").mkdir(parents=True)
    (run / "runc/box/state.json").write_text(json.dumps(state))
    python = PYTHONS["debian"], "-S", "-X", "utf8", SOURCES / "vandal.py"
    puppet = alone.puppet(*inside(cgroup), *python, MARK, "/run", f"{MARK}argument")
    puppet.cgroup = cgroup
    alone.callback(alone.end, puppet.process)
    return puppet


def traced(alone, vandal, *arguments):
    snoop = alone.snoop(*arguments, "--exact", "-p", vandal.pid)
    vandal.do(100)
    return snoop.stop() + snoop.errors.decode()


@pytest.mark.parametrize(
    "command, forms, expected",
    [
        ("top", ["text", "json", "csv"], {"comm"}),
        ("hist", ["text", "json", "csv"], PROCESS),
        ("stacks", ["text", "json", "csv", "folded", "html"], {"comm"} | CODE),
        ("leaks", ["text", "json", "csv", "folded", "html"], {"comm", "symbol"}),
    ],
)
def test_commands_that_trace(alone, vandal, tmp_path, command, forms, expected):
    traced(alone, vandal, command, "-o", saved := tmp_path / "saved.pb.gz")
    assert names_in(saved.read_bytes()) >= expected
    for form in forms:
        assert names_in(traced(alone, vandal, command, "--format", form)) >= expected, form
        assert names_in("".join(alone.run("report", "--format", form, saved))) >= expected, form


def test_objects_and_doctor(alone, vandal, tmp_path):
    command = "objects", "--show-values", "-p", vandal.pid
    for form in ("text", "json", "csv", "html"):
        shown = names_in("".join(alone.run(*command, "--format", form)))
        assert shown >= PROCESS | OBJECTS and ("value" in shown or form == "html"), form
    alone.run(*command, "-o", saved := tmp_path / "saved.pb.gz")
    assert names_in(saved.read_bytes()) >= PROCESS | OBJECTS
    assert "type" in names_in("".join(alone.run("report", "--format", "folded", saved)))
    for form in ("text", "json"):
        assert "comm" in names_in("".join(alone.run("doctor", "--format", form, "-p", vandal.pid)))


def test_serve(alone, vandal):
    server = Server(alone, "--exact", "--live", "-p", vandal.pid)
    vandal.do(100)
    server.metrics_once(lambda metrics: metrics.sum("calls_total") >= 100, "the calls")
    assert names_in(server.get("/metrics")) == PROCESS
    for path in ("/", "/debug/pprof/allocs", "/debug/pprof/heap", "/profile.pb.gz"):
        assert names_in(server.get(path)) >= PROCESS | CODE, path


def test_triage(alone, vandal):
    forms = "text", "json", "csv"
    for form in forms:
        assert "container" in names_in(alone.run("triage", "--format", form, "-d", "1ms")[0])
        account = alone.run("triage", "--format", form, "-d", "1ms", "-p", vandal.pid)[0]
        assert names_in(account) >= PROCESS | {"tmpfs", "type", "holder"}, form
    snoops = [alone.snoop("triage", "--watch", "--format", f, "-p", vandal.pid) for f in forms]
    set_limit(vandal.cgroup, usage_of(vandal.cgroup) + (16 << 20))
    vandal.send(1 << 20)
    text, document, table = (names_in(snoop.wait()) for snoop in snoops)
    assert text >= PROCESS | {"argument"} and table >= PROCESS | {"cgroup"}
    assert document >= PROCESS | {"argument", "cgroup", "function", "file"}


def test_the_full_screen(host, vandal, tmp_path):
    """The terminal would swallow what was not spelt out."""
    screen = Screen(tmp_path / "tmux", "--exact", "-p", vandal.outer_pid)
    host.callback(screen.do, "kill-server")
    screen.do("resize-window", "-x", "250", "-y", "60")
    screen.shows(f"{SPELT}comm")
    screen.press("Enter")
    wait_until(lambda: vandal.do(100) or f"{SPELT}function" in screen.shows())
    screen.press("o")
    screen.shows(f"{SPELT}type", f"{SPELT}holder")
