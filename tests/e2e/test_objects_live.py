"""`objects` as a command: its options, and targets that run on, lie or must not be disturbed."""

import contextlib
import csv
import json
import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest
from censuses import Heap, between_censuses, census, row, scramble
from known import altered_python

from harness import HEAPSNOOP, PATIENCE, PYTHONS, SOURCES, notices, only, read_line, wait_until

builder = pytest.mark.builder


def states(pid):
    found = set()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            found.add((thread / "stat").read_text().rpartition(") ")[2][0])
    return found


@builder
def test_growth_names_the_container(host):
    heap = Heap(host)
    heap.run("STEADY, GONE, LEAK = blobs(3000), blobs(100), [Slotted(0)]")
    as_json, as_text = (
        between_censuses(host, heap, "--format", "json"),
        between_censuses(host, heap),
    )
    heap.run("LEAK.extend(map(Slotted, range(7000))); del GONE")
    process, text = only(json.loads(as_json())), as_text()

    kind, holder = process["types"][0], process["holders"][0]
    assert (kind["name"], kind["count_growth"], kind["bytes_growth"]) == (
        "__main__.Slotted",
        7000,
        7000 * 64,
    )
    assert (holder["name"], holder["entries"], holder["entries_growth"]) == (
        "__main__.LEAK",
        7001,
        7000,
    )
    assert row(process, "holders", "__main__.STEADY")["bytes_growth"] == 0
    gone = row(process, "holders", "__main__.GONE")
    assert (gone["count"], gone["count_growth"]) == (0, -101)
    assert re.search(r"HOLDER\n +\+\d+K .* __main__.LEAK \(list, 7.0k entries, \+\S+/s\)", text)
    assert "STEADY" not in text


@builder
def test_a_process_that_exits_meanwhile_keeps_its_first_census(host):
    heap = Heap(host)
    finish = between_censuses(host, heap, "--format", "json")
    heap.puppet.process.kill()
    process = only(json.loads(finish(interrupts=False)))
    assert process["exited"] and notices(process) == ["no_growth"]
    assert process["types"] and "growth_s" not in process


@builder
def test_no_growth_is_taken_across_an_exec(host):
    heap = Heap(host)
    finish = between_censuses(host, heap, "--format", "json")
    heap.puppet.send("__import__('os').execv('/bin/cat', ['cat'])")
    wait_until(lambda: Path(f"/proc/{heap.pid}/comm").read_text() == "cat\n")
    process = only(json.loads(finish()))
    assert notices(process) == ["no_growth"] and process["types"] and "growth_s" not in process


@builder
def test_ctrl_c_keeps_the_censuses_that_are_done(host):
    small, large = Heap(host), Heap(host)
    large.run("ROWS = [float(i) for i in range(5_000_000)]")
    pids = f"{small.pid},{large.pid}"
    snoop = host.start(HEAPSNOOP, "objects", "--format", "json", "-d", "1h", "-p", pids)

    def reads_the_second():
        with contextlib.suppress(FileNotFoundError):
            links = map(os.readlink, Path(f"/proc/{snoop.pid}/fd").iterdir())
            return any(link.startswith(f"/proc/{large.pid}/mem") for link in links)

    wait_until(reads_the_second)
    snoop.send_signal(signal.SIGINT)
    report = json.loads(snoop.communicate(timeout=PATIENCE)[0])
    assert snoop.returncode == 0 and only(report, pid=small.pid)["types"]


@builder
def test_values_are_shown_wherever_they_rank(host):
    heap = Heap(host)
    heap.run("COPIES = [str(n) * 40 for n in range(10) for _ in range(500)]")
    for options in (("-n", "1"), ("-d", "1ms")):
        text = host.run("objects", "--show-values", "-p", heap.pid, *options)[0]
        assert all(str(n) * 20 in text for n in range(10))
    largest = heap.census()["types"][0]["bytes"]
    folded = host.run("objects", "-n", "1", "--format", "folded", "-p", heap.pid)[0]
    assert int(folded.split()[-1]) == largest


@builder
def test_a_heap_that_changes_is_read_all_the_same(host):
    heap = Heap(host)
    heap.run("STEADY = [Slotted(i) for i in range(3000)]; churn()", settles=False)
    for options in [()] * 8 + [("--pause",)] * 3:
        process = census(host, heap.pid, *options)
        assert row(process, "holders", "__main__.STEADY")["count"] == 3001
        assert ("torn_reads" in notices(process)) == ("torn_reads" in process["lost"])
        assert ("paused_s" in process) == bool(options)
        if options:
            # The one thread that had the interpreter's lock may have been amid a change.
            assert process["lost"].get("torn_reads", 0) <= 4
            assert row(process, "types", "__main__.Slotted")["count"] == 3000
    assert heap.run("1 + 1", settles=False) == 2


@builder
@pytest.mark.parametrize(
    "make, grow",
    [
        ("list(ITEMS)", "GROWS.extend(itertools.repeat(None, 2_000_000))"),
        ("dict.fromkeys(ITEMS)", "GROWS.update(MORE)"),
    ],
    ids=["list", "dict"],
)
def test_a_container_that_moves_during_a_census_keeps_its_items(host, make, grow):
    heap = Heap(host)
    heap.run(f"import itertools; ITEMS = map(Slotted, range(100_000)); GROWS = {make}")
    heap.run("make_rows(50_000); MORE = dict.fromkeys(range(300_000))")
    snoop = host.start(HEAPSNOOP, "objects", "-p", heap.pid, "--format", "json")

    def has_begun():
        if select.select([snoop.stdout], [], [], 0)[0]:
            return True
        with contextlib.suppress(OSError):
            opened = map(os.readlink, Path(f"/proc/{snoop.pid}/fd").iterdir())
            return f"/proc/{heap.pid}/pagemap" in opened

    wait_until(has_begun)
    snoop.send_signal(signal.SIGSTOP)
    heap.run(grow)
    snoop.send_signal(signal.SIGCONT)
    process = only(json.loads(snoop.communicate()[0]))
    assert row(process, "holders", "__main__.GROWS")["count"] > 100_000


@builder
def test_a_short_list_that_keeps_moving_keeps_its_items(host):
    """About one census in 40 meets a move. What a stale array holds can also pass for items."""
    counts = []
    for _ in range(12):
        puppet = host.puppet(PYTHONS["debian"], SOURCES / "appender.py")
        puppet.do("serve 200000")
        wait_until(lambda puppet=puppet: puppet.do("count") > 10)
        for _ in range(12):
            process = census(host, puppet.pid)
            if not process["lost"]:
                counts.append(row(process, "holders", "__main__.ROWS")["count"])
        puppet.process.kill()
    assert counts and sum(count < 10 for count in counts) <= 1


def test_a_paused_process_resumes_if_heapsnoop_is_killed(host):
    heap = Heap(host)
    heap.run("in_thread(worker); KEPT = list(range(200_000))")

    def kill_in_a_pause():
        snoop = host.start(
            HEAPSNOOP, "objects", "--pause", "-p", heap.pid, stdout=subprocess.DEVNULL
        )
        while snoop.poll() is None and states(heap.pid) != {"t"}:
            pass
        snoop.send_signal(signal.SIGSTOP)
        wait_until(lambda: snoop.poll() is not None or states(snoop.pid) <= {"T", "Z"})
        was_paused = states(heap.pid) == {"t"}
        snoop.kill()
        snoop.wait()
        return was_paused

    wait_until(kill_in_a_pause, "a kill during the pause")
    assert heap.run("len(KEPT)") == 200_000 and states(heap.pid) == {"S"}


@builder
def test_a_pause_loses_no_signal_and_ends_no_stop(host):
    heap = Heap(host)
    os.kill(heap.pid, signal.SIGSTOP)
    wait_until(lambda: states(heap.pid) == {"T"})
    os.kill(heap.pid, signal.SIGTERM)
    assert heap.census("--pause")["types"]
    wait_until(lambda: states(heap.pid) == {"T"}, "it to be stopped as before")
    os.kill(heap.pid, signal.SIGCONT)
    assert heap.puppet.process.wait() == -signal.SIGTERM


@builder
def test_a_traced_process_cannot_be_paused(host):
    heap = Heap(host)
    tracer = host.start("strace", "-o", "/dev/null", "-p", heap.pid, stderr=subprocess.PIPE)
    assert "attached" in read_line(tracer.stderr)
    assert "detach any debugger" in host.run("objects", "--pause", "-p", heap.pid, status=1)[1]


@builder
def test_no_page_is_faulted_in_or_unshared(host):
    heap = Heap(host)
    heap.run("UNTOUCHED = bytes(1 << 28); make_rows(20000)")
    child = heap.run("os.fork() or signal.pause()")
    wait_until(lambda: Path(f"/proc/{child}/syscall").read_text().startswith("34 "))

    def footprint():
        texts = [
            Path(f"/proc/{pid}/{file}").read_text()
            for pid in (heap.pid, child)
            for file in ("smaps_rollup", "status")
        ]
        own = re.findall(r"(?:Anonymous|Private_Dirty|VmPTE):\s+\d+", "".join(texts))
        return own, sum(map(int, re.findall(r"Rss:\s+(\d+)", "".join(texts))))

    own, resident = footprint()
    report = json.loads(host.run("objects", "--format", "json", "-p", heap.pid)[0])
    assert footprint()[0] == own and footprint()[1] <= resident  # files may be evicted
    for pid in (heap.pid, child):
        process = only(report, pid=pid)
        assert row(process, "holders", "__main__.ROWS")["count"] >= 100_001
        assert row(process, "holders", "__main__.UNTOUCHED")["nonresident_bytes"] > 250 << 20


@builder
def test_corrupt_structures_are_counted_as_torn(host):
    heap = Heap(host)
    heap.run("make_holders()")
    heap.last_words("corrupt()")
    process = heap.census()
    assert process["lost"]["torn_reads"] >= 8 and notices(process) == ["torn_reads"]
    assert process["holders"][0]["name"] == "__main__.CACHE"
    assert sum(kind["bytes"] for kind in process["types"]) < process["anonymous_bytes"]


@builder
@pytest.mark.parametrize("python", ["debian", *list(PYTHONS)[2:][-1:]])
def test_scrambled_memory_is_survived(host, python):
    heap = Heap(host, python)
    heap.run("STEPS = case_steps(); next(STEPS); [next(STEPS) for _ in CASES]; make_holders()")
    heap.last_words("signal.pause()")
    for _ in scramble(heap.pid, 8):
        process = heap.census("--show-values")
        assert sum(total["bytes"] for total in process["totals"]) == process["anonymous_bytes"]
        assert process["notices"]


@builder
def test_names_stay_text_and_values_stay_private(host):
    heap = Heap(host)
    heap.run(r"globals()['=a\x1b[2J,\udc80'] = [type('\x07', (), {})() for _ in range(20000)]")
    heap.run(r"COPIES = ['\x1b'.join(['pass', 'word']) for _ in range(20000)]")
    for form in ("text", "json", "csv"):
        command = "objects", "-p", heap.pid, "--format", form
        private, shown = host.run(*command)[0], host.run(*command, "--show-values")[0]
        assert shown.replace("\n", "").isprintable()
        slash = "\\\\" if form == "json" else "\\"
        assert f"__main__.=a{slash}x1b[2J," in private and f"__main__.{slash}x07" in private
        assert f"pass{slash}x1bword" in shown and f"pass{slash}x1b" not in private


@builder
@pytest.mark.parametrize(
    ("minor", "cause"), [(99, "does not know"), (12, "not those of its version")]
)
def test_an_unknown_or_mismatched_version_is_refused(host, tmp_path, minor, cause):
    copy = altered_python(tmp_path, "Py_Version", 2, minor)
    process = census(host, host.puppet(copy, SOURCES / "heaps.py").pid)
    assert notices(process) == ["python_objects"] and cause in process["notices"][0]["message"]
    assert "types" not in process and process["allocators"] == ["glibc"]


@builder
def test_formats_targets_and_top(host, tmp_path):
    heap = Heap(host)
    name = f"heap{heap.pid}"
    heap.run(f"make_holders(); open('/proc/self/comm', 'w').write('{name}')")
    process = heap.census("-n", "3")
    assert [len(process[table]) for table in ("types", "holders", "waste")] == [3, 3, 3]
    assert "holders" not in heap.census("--no-holders")

    assert host.run("objects", "--comm", name, "-n", "3", "-o", tmp_path / "out.csv")[0] == ""
    lines = list(csv.DictReader((tmp_path / "out.csv").open()))
    assert {(line["pid"], line["method"]) for line in lines} == {(str(heap.pid), "census")}
    for table in ("totals", "types", "holders", "waste", "strings", "heaps", "size_classes"):
        written = [line for line in lines if line["table"] == table]
        assert [{k: v for k, v in list(line.items())[9:] if v} for line in written] == [
            {k: str(v) for k, v in each.items()} for each in process[table]
        ]
    text = host.run("objects", "-p", heap.pid)[0]
    assert re.search(r"HOLDER\n +2\.\dM +4.0k  __main__.CACHE \(dict, 2.0k entries\)\n", text)
    assert max(map(len, text.splitlines())) <= 100


@builder
@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ([], 2, "name them with -p PID"),
        (["--", "true"], 2, "processes that are running"),
        (["--comm", "x", "-d", "soon"], 2, "--duration: 'soon'"),
        (["--comm", "x", "-n", "0"], 2, "above 0"),
        (["-p", "4194305"], 1, "no such process"),
        (["--comm", "no-such-name"], 1, "no process matches"),
    ],
)
def test_bad_usage(host, arguments, status, message):
    assert message in host.run("objects", *arguments, status=status)[1]
