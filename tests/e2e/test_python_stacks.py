"""Python's frames are right, on each interpreter, and stand among the native ones in call order."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest
from known import altered_python

from harness import IN_GUEST, PYTHONS, ROOT, SOURCES, WORKLOADS, line_of, names, only, processes

SCRIPT = SOURCES / "lines.py"
COUNT = 500 if IN_GUEST else 20000
LARGE = ["--min-size", "50000"]
every_python = pytest.mark.parametrize("python", ["debian"] if IN_GUEST else PYTHONS)


def start(host, python, *arguments, script=SCRIPT):
    return host.puppet(PYTHONS[python], script, *arguments, env={"OBJECT_COUNT": COUNT})


def play(host, python, *scenes, options=LARGE, script=SCRIPT):
    """The report comes after the process has gone."""
    puppet = start(host, python, script=script)
    snoop = host.snoop("stacks", "--exact", *options, "-p", puppet.pid)
    answers = [json.loads(puppet.ask(scene)[0]) for scene in scenes]
    puppet.process.kill()
    process = only(json.loads(snoop.wait()))
    assert process["exited"] and not process["notices"]
    return process, *answers


def python_names(stack):
    return [frame["function"] for frame in stack["frames"] if frame["kind"] == "python"]


def stacks_near(process, size):
    """Those whose blocks hold so many bytes and an object's header."""
    return [s for s in process["stacks"] if 0 <= s["bytes"] / s["calls"] - size < 64]


def has_qualified_names(process):
    return process["runtime"] not in ("py3.9", "py3.10")


@every_python
def test_bytes_by_line_agree_with_tracemalloc(host, python):
    twin = start(host, python, "traced")
    twin.ask("known_lines")
    truth = {int(line): size for line, size in json.loads(twin.ask("own_account")[0]).items()}
    process, _ = play(host, python, "known_lines", options=[])
    assert not host.own_losses(process)

    counted, chains = Counter(), {}
    for stack in reversed(process["stacks"]):
        first = stack["frames"][0]
        if first.get("file") == str(SCRIPT) and stack["layer"] != "mmap":
            counted[first.get("line")] += stack["bytes"]
            chains[first.get("line")] = python_names(stack)
    large = {line: size for line, size in truth.items() if size > 100 * COUNT}
    assert len(large) == 8
    assert {line: counted[line] for line in large} == pytest.approx(large, rel=0.02)

    method = "Shelf.fill" if has_qualified_names(process) else "fill"
    outer = ["known_lines", "main", "<module>"]
    assert chains[line_of(SCRIPT, "method")] == [method, *outer]
    assert chains[line_of(SCRIPT, "not ASCII")] == ["größe_測定", *outer]
    assert chains[line_of(SCRIPT, "generator")] == ["produce", "consume", *outer]
    assert chains[line_of(SCRIPT, "coroutine")][:2] == ["handle", "serve"]
    assert chains[line_of(SCRIPT, "coroutine")][-3:] == outer
    assert (
        chains[line_of(SCRIPT, "thread")][0] == "in_thread"
        and "main" not in chains[line_of(SCRIPT, "thread")]
    )


@every_python
def test_threads_callbacks_and_reused_addresses(host, python):
    scenes = ["without_gil", "through_sqlite", "reused_addresses", "deep", "long_modules"]
    process, _, _, addresses, _, _ = play(host, python, *scenes)

    unlocked = [s for s in process["stacks"] if s["bytes"] == 54321 * s["calls"]]
    assert sum(stack["calls"] for stack in unlocked) == 200
    for stack in unlocked:
        assert (
            python_names(stack)[0].endswith("call_malloc")
            and stack["frames"][0]["kind"] == "native"
        )

    (callback,) = stacks_near(process, 77777)
    order = [name.split(".")[-1] for name in names(callback)]
    wanted = ["callback", "sqlite3_step", "through_sqlite", "main", "<module>"]
    assert order[0] == "callback" and [name for name in order if name in wanted] == wanted
    (blob,) = stacks_near(process, 88888)
    assert [name for name in names(blob) if name in wanted] == wanted[1:]

    made = [s for s in process["stacks"] if names(s)[0].startswith("made_") and s["bytes"] > 70000]
    header = min(stack["bytes"] for stack in made) - 70100
    assert addresses < 100 or python == "3.13t"  # which never frees them
    assert {
        (*(s["frames"][0][f] for f in ("function", "file", "line")), s["bytes"]) for s in made
    } == {(f"made_{i}", f"made_{i}.py", i % 7 + 1, 70000 + i + header) for i in range(100, 300)}

    for line in (5, 11):
        (stack,) = (
            s
            for s in stacks_near(process, 68000 + 100 * line)
            if s["frames"][0]["file"] == "long.py"
        )
        assert stack["frames"][0]["line"] == line

    (whole,), (cut,) = stacks_near(process, 60000), stacks_near(process, 61000)
    assert whole["complete"] and python_names(whole) == ["descend"] * 200 + [
        "deep",
        "main",
        "<module>",
    ]
    assert (cut["cut"], names(cut)) == ("stack_too_deep", ["descend"] * 256)


@every_python
def test_threads_on_the_stacks_of_earlier_ones(host, python):
    process, _ = play(host, python, "in_waves")
    (stack,) = stacks_near(process, 57000)
    assert stack["calls"] == 40 and stack["complete"] and python_names(stack)[0].endswith("work")


@every_python
def test_native_shows_the_interpreters_own_frames(host, python):
    process, _ = play(host, python, "through_sqlite", options=["--native", *LARGE])
    (stack,) = stacks_near(process, 77777)
    frames = [frame for frame in stack["frames"] if not frame.get("inlined")]
    assert stack["complete"] and frames[0]["kind"] == "native"
    # Each run of Python frames is followed by the evaluator that runs it.
    evaluators = [b for a, b in pairwise(frames) if (a["kind"], b["kind"]) == ("python", "native")]
    assert len(evaluators) >= 2
    assert all(
        re.match(r"_PyEval_EvalFrameDefault|python3[.\d]*\+0x", f["function"]) for f in evaluators
    )


def test_a_path_that_is_not_ascii(host, tmp_path):
    folder = tmp_path / "données 😀 \udcff" / ("long" * 60) / ("path" * 60)
    folder.mkdir(parents=True)
    process, _ = play(host, "debian", "deep", script=shutil.copy(SCRIPT, folder))
    (stack,) = stacks_near(process, 60000)
    assert stack["frames"][0]["file"] == f"{folder}/lines.py".replace("\udcff", r"\xff")


@pytest.mark.builder
def test_greenlets(host):
    process, _ = play(host, "debian", "in_greenlets")
    (first,), (second,) = stacks_near(process, 62000), stacks_near(process, 63000)
    assert first["complete"] and names(first) == ["in_greenlets.<locals>.first"]
    assert second["complete"] and [name.split(".")[-1] for name in names(second)] == [
        "<lambda>",
        "second",
    ]


@every_python
def test_subinterpreters(host, python):
    process, _ = play(host, python, "in_subinterpreter")
    (stack,) = (s for s in stacks_near(process, 64000) if s["calls"] >= 9)
    assert python_names(stack)[-5:] == [
        "inside",
        "<module>",
        "in_subinterpreter",
        "main",
        "<module>",
    ]


@pytest.mark.parametrize("program", ["python-host", "python-host-static"])
def test_embedded_in_another_program(host, program):
    script = "import host\ndef plugin():\n    host.allocate(65000)\nplugin()"
    process = only(host.profile("stacks", WORKLOADS / program, script))
    (stack,) = stacks_near(process, 65000)
    wanted = ["host_allocate", "plugin", "<module>", "run_script", "main"]
    assert stack["complete"] and [name for name in names(stack) if name in wanted] == wanted
    assert not any(re.match("_?Py", name) for name in names(stack))
    assert [f["line"] for f in stack["frames"] if f["kind"] == "python"] == [3, 4]


def test_forked_workers_have_frames(world):
    script = (
        "import os, sys\n"
        "def work(): return bytes(66000)\n"
        "print('ready', os.getpid(), flush=True); input()\n"
        "if not os.fork():\n"
        "    print(os.getpid(), flush=True)\n"
        "    for _ in sys.stdin: print(len(work()), flush=True)\n"
        "os.wait()"
    )
    puppet = world.puppet(PYTHONS["debian"], "-c", script)
    snoop = world.snoop("stacks", "--exact", "-i", "100ms")
    child = puppet.do("fork")
    found = []
    while not found:
        puppet.do("work")
        snoop.next_period()
        found = [
            s
            for r in snoop.periods()
            for p in processes(r, pid=child)
            if "stacks" in p
            for s in stacks_near(p, 66000)
        ]
    assert all(python_names(stack) == ["work", "<module>"] for stack in found)


@pytest.mark.builder
@pytest.mark.parametrize(
    ("minor", "cause"), [(99, "does not know"), (12, "not those of its version")]
)
def test_an_unknown_or_mismatched_version_gets_native_stacks(host, tmp_path, minor, cause):
    copy = altered_python(tmp_path, "Py_Version", 2, minor)
    process = only(host.profile("stacks", copy, "-S", "-c", "bytes(67000)"))
    (notice,), (stack,) = process["notices"], stacks_near(process, 67000)
    assert notice["code"] == "python_frames" and cause in notice["message"]
    assert (
        stack["complete"] and not python_names(stack) and "_PyEval_EvalFrameDefault" in names(stack)
    )


@pytest.mark.builder
def test_the_table_of_offsets_is_what_the_headers_give():
    known = (ROOT / "user/runtime/python_layouts.inc").read_text()
    interpreters = {sys.executable, *(path for name, path in PYTHONS.items() if name[0] == "3")}
    text = subprocess.check_output([ROOT / "scripts/python-layouts", *interpreters], text=True)
    rows = re.findall(r"^PYTHON.*?^\)", text, re.DOTALL | re.MULTILINE)
    assert len(rows) >= len(interpreters) and all(row in known for row in rows)


@pytest.mark.builder
@pytest.mark.parametrize(
    ("script", "native"),
    [
        ("import shop; c = shop.app.test_client(); [c.get('/') for _ in range(300)]", None),
        (
            "import numpy; [numpy.linalg.inv(numpy.random.rand(90, 90)).sum() for _ in range(300)]",
            "numpy",
        ),
    ],
    ids=["flask", "numpy"],
)
def test_real_programs_have_whole_stacks(host, script, native):
    env = {"PYTHONPATH": SOURCES, "PYTHONDONTWRITEBYTECODE": 1}
    process = only(host.profile("stacks", PYTHONS["debian"], "-c", script, env=env))
    whole = [stack for stack in process["stacks"] if stack["complete"]]
    assert sum(stack["calls"] for stack in whole) >= 0.99 * process["calls"]
    assert (
        sum(s["calls"] for s in whole if "<module>" in python_names(s)) >= 0.95 * process["calls"]
    )
    if native:
        matrices = stacks_near(process, 90 * 90 * 8)
        assert matrices and all(native in s["frames"][0]["module"] for s in matrices)
        assert any(python_names(stack)[0] == "inv" for stack in matrices)
