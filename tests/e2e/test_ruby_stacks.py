"""Ruby's frames and slots are right on each interpreter, with and without YJIT."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from bench.loads import free_port, wait_for_port
from rubies import RUBIES, every_ruby

from harness import (
    IN_GUEST,
    ROOT,
    SOURCES,
    line_of,
    names,
    notices,
    only,
    processes,
    under,
    wait_until,
)

SCRIPT = SOURCES / "lines.rb"
COUNT = 100 if IN_GUEST else 2000
ABOUT_COUNT = pytest.approx(COUNT, abs=5)  # a call's cache is an object too
PASSING_CUTS = {"stack_maps_busy", "stack_file_pending"}
LARGE = ["--min-size", "50000"]
builder = pytest.mark.builder
# conda-forge builds 3.2 without it.
with_yjit = pytest.mark.parametrize(
    ("ruby", "jit"),
    [("debian", False)]
    if IN_GUEST
    else [(ruby, jit) for ruby in RUBIES for jit in (False, True) if (ruby, jit) != ("3.2", True)],
)


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    library = tmp_path_factory.mktemp("ruby") / "extension.so"
    flags = ["-O2", "-fno-builtin", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, SOURCES / "ruby_extension.c", "-o", library], check=True)
    return library


def start(host, ruby, jit=False, **env):
    options = ["--yjit", "--yjit-call-threshold=1"] if jit else []
    env = {"OBJECT_COUNT": COUNT, "LC_ALL": "C.UTF-8"} | env
    return host.puppet(RUBIES[ruby], "--disable-gems", *options, SCRIPT, env=env)


def play(host, puppet, *scenes, options=LARGE):
    """The report comes after the process has gone."""
    snoop = host.snoop("stacks", "--exact", *options, "-p", puppet.pid)
    answers = [json.loads(" ".join(puppet.ask(scene))) for scene in scenes]
    puppet.process.kill()
    process = only(json.loads(snoop.wait()), pid=puppet.pid)
    assert not process["notices"]
    return process, *answers


def ruby_frames(stack):
    return [frame for frame in stack["frames"] if frame["kind"] == "ruby"]


def ruby_names(stack):
    return [frame["function"] for frame in ruby_frames(stack)]


def stacks_near(process, size, slack=8):
    return [s for s in process["stacks"] if 0 <= s["bytes"] / s["calls"] - size < slack]


def unhindered(stacks):
    """Any process can hold up the mappings for a moment, which cuts a stack's native part."""
    return [stack for stack in stacks if stack.get("cut") not in PASSING_CUTS]


def is_whole(stack):
    return stack["complete"] or stack["cut"] in PASSING_CUTS


def slots_by_line(process):
    lines = {}
    for stack in process["stacks"]:
        first = stack["frames"][0]
        if stack["layer"] == "ruby" and first.get("file") == str(SCRIPT):
            lines.setdefault(first.get("line"), []).append(stack)
    return lines


def in_script(names_):
    """Without the methods of Ruby's own classes, which differ between versions."""
    return [name for name in names_ if re.search("Store|Object#|<", name)]


@with_yjit
def test_slots_have_their_class_method_and_line(host, ruby, jit):
    process, _ = play(host, start(host, ruby, jit), "known_lines", options=[])
    assert process["runtime"] == f"rb{'3.1' if ruby == 'debian' else ruby}"
    assert process["allocators"] == ["glibc", "ruby"]
    assert set(process["lost"]) <= {"stack_maps_busy"}  # as a thread starts
    lines = slots_by_line(process)

    def chain(comment):
        return in_script(ruby_names(max(lines[line_of(SCRIPT, comment)], key=lambda s: s["calls"])))

    outer = ["block in Object#known_lines", "Object#known_lines", "<main>"]
    assert chain("method") == ["Store::Shelf#fill", *outer]
    assert chain("singleton") == ["Store::Shelf.build", *outer]
    assert chain("module") == ["Store::Stock#restock", *outer]
    assert chain("defined") == ["block in <class:Shelf>", *outer]
    assert chain("not ASCII") == ["Object#größe_測定", *outer]
    assert "block (2 levels) in Store::Shelf#sweep" in [
        name for stack in lines[line_of(SCRIPT, "block")] for name in ruby_names(stack)
    ]
    assert chain("after a match")[0] == "Store::Shelf#match"
    assert chain("fiber") == ["block in Object#produce", "Object#produce", outer[0]]
    assert chain("thread") == ["block in Object#in_thread", "Object#in_thread", outer[0]]
    assert sum(stack["calls"] for stack in lines[1401]) == ABOUT_COUNT
    for comment in ("string literal", "array literal", "hash literal", "last of its method"):
        assert sum(stack["calls"] for stack in lines[line_of(SCRIPT, comment)]) == ABOUT_COUNT, (
            comment
        )
    assert {in_script(ruby_names(stack))[0] for stack in lines[2000]} == {"Object#evaluating"}


@builder
@with_yjit
def test_slots_agree_with_rubys_own_counts(host, ruby, jit):
    truth = json.loads(" ".join(start(host, ruby).ask("traced")))
    scenes = ["known_lines", "counted", "compiled"]
    process, _, total, compiled = play(host, start(host, ruby, jit), *scenes, options=[])
    assert compiled == jit
    lines = slots_by_line(process)
    large = [row for row in truth if row[1] == COUNT]
    assert len(large) == 9
    for line, count, slot_size in large:
        per_turn = 3 if line == line_of(SCRIPT, "block") else 1  # two arrays are dropped
        calls, size = (sum(s[name] for s in lines[line]) for name in ("calls", "bytes"))
        assert calls == pytest.approx(per_turn * count, rel=0.01), line
        assert size == pytest.approx(count * (slot_size + (per_turn - 1) * 40), rel=0.01), line

    slots = [s for s in process["stacks"] if s["layer"] == "ruby"]
    counted = sum(s["calls"] for s in slots if "Object#of_every_kind" in ruby_names(s))
    assert counted == pytest.approx(total, abs=5)


@with_yjit
def test_stacks_are_rubys_own_backtraces(host, ruby, jit):
    scenes = ["relayed", "in_enumerator", "deep"]
    process, relayed, in_enumerator, _ = play(host, start(host, ruby, jit), *scenes)
    for size, backtrace in [(61000, relayed), (62000, in_enumerator)]:
        stacks = stacks_near(process, size)
        assert stacks and all(stack["complete"] for stack in unhindered(stacks))
        for stack in stacks:
            frames = ruby_frames(stack)
            frames = frames[ruby_names(stack).index("Object#mark") :]
            assert len(frames) == len(backtrace)
            for frame, (label, path, line) in zip(frames, backtrace, strict=True):
                plain = re.sub(r"[\w:]+[#.]", "", frame["function"])
                assert label == (frame["function"] if ruby in ("3.4", "4.0") else plain)
                if path == str(SCRIPT) and line:
                    assert (frame["file"], frame["line"]) == (path, line)
    assert {"Array#map", "Hash#transform_values"} < set(ruby_names(stacks_near(process, 61000)[0]))

    (deep,) = stacks_near(process, 63000)
    assert not deep["complete"] and Counter(ruby_names(deep))["Object#descend"] > 250


@builder
@every_ruby
def test_code_that_is_freed_or_moved_keeps_no_old_name(host, ruby):
    process, _ = play(host, start(host, ruby), "reused_addresses")
    places = {}
    for stack in stacks_near(process, 64000, slack=101):
        frame = next(frame for frame in stack["frames"] if frame["function"] == "once")
        places[frame["file"], frame["line"]] = stack["bytes"] - 64000
    assert places == {(f"file{i}.rb", i + 1): i + 1 for i in range(100)}


@builder
@with_yjit
def test_native_frames_stand_in_call_order_and_need_no_lock(host, ruby, jit, extension):
    puppet = start(host, ruby, jit, EXTENSION=extension)
    puppet.ask("with_extension")  # which loads it
    process, *_ = play(host, puppet, *["with_extension"] * 5)

    (stack,) = unhindered(stacks_near(process, 65000))
    order = [name for name in names(stack) if re.search("through_c|with_extension|^<m|^_", name)]
    assert order[:8] == [
        "block (2 levels) in Object#with_extension",
        *("through_c", "Kernel#through_c"),
        "block in Object#with_extension",
        *("through_c", "Kernel#through_c"),
        *("Object#with_extension", "<main>"),
    ]
    assert "__libc_start_main" in order[8:]
    assert stack["complete"]

    unlocked = stacks_near(process, 54321, slack=1)
    assert sum(stack["calls"] for stack in unlocked) == 5 * 200
    for stack in unhindered(unlocked):
        assert names(stack)[:3] == ["allocate_unlocked", "without_lock", "Kernel#without_lock"]
        assert stack["frames"][2]["line"] == line_of(SCRIPT, "unlocked")


@builder
def test_a_loading_extension_stands_under_its_require(host, extension):
    program = [RUBIES["debian"], "--disable-gems", "-e", "require ARGV[0]", extension]
    process = only(host.profile("stacks", *program))
    loading = [s for s in unhindered(process["stacks"]) if "Init_extension" in names(s)]
    assert loading or process["lost"].keys() & PASSING_CUTS
    for stack in loading:
        assert ruby_names(stack) == ["Kernel#require", "<main>"]
        assert stack["frames"][-1]["kind"] == "native"


@builder
def test_a_label_in_a_page_that_is_out_is_still_known(host):
    script = """
        drop = Fiddle::Function.new(Fiddle::Handle["madvise"], [Fiddle::TYPE_LONG] * 3, Fiddle::TYPE_INT)
        page = [caller_locations(0)[0].label].pack("P").unpack1("J") & -4096
        $stdout.sync = true
        puts "ready 0"
        puts [drop.call(page, 4096, 4), String.new(capacity: 69000)][0] while gets
    """
    process, status = play(host, host.puppet(RUBIES["debian"], "-rfiddle", "-e", script), "drop")
    (stack,) = stacks_near(process, 69000)
    assert status == 0 and ruby_names(stack)[-1] == "<main>"


def test_a_fork_has_its_frames(host):
    puppet = start(host, "debian")
    snoop = host.snoop("stacks", "--exact", *LARGE, "-i", "100ms", "-p", puppet.pid)
    child = puppet.do("forked")

    def whole_stacks():
        found = [p for p in processes(snoop.next_period(), pid=child) if "stacks" in p]
        return [stack for p in found for stack in stacks_near(p, 66000) if stack["complete"]]

    stack = wait_until(whole_stacks, "the child's stack")[0]
    assert stack["frames"][0]["line"] == line_of(SCRIPT, "child")
    assert in_script(ruby_names(stack))[-2:] == ["Object#forked", "<main>"]


@builder
@pytest.mark.parametrize("options", [["--first-touch"], []], ids=["faults", "sampler"])
def test_a_launched_program_has_its_frames_by_other_methods(host, options):
    program = [RUBIES["debian"], "--disable-gems", "-e", "def fill = 'x' * 2**26\nfill"]
    process = only(host.profile("stacks", *program, options=options))
    stack = max(process["stacks"], key=lambda stack: stack["bytes"])
    assert ruby_names(stack) == ["String#*", "Object#fill", "<main>"] and is_whole(stack)


@builder
def test_python_inside_ruby_has_its_frames_too(host):
    script = """
        python = Fiddle.dlopen("libpython3.11.so.1.0")
        run = Fiddle::Function.new(python["PyRun_SimpleString"], [Fiddle::TYPE_VOIDP], Fiddle::TYPE_INT)
        Fiddle::Function.new(python["Py_Initialize"], [], Fiddle::TYPE_VOID).call
        $stdout.sync = true
        puts "ready 0"
        puts run.call("def inner(): bytes(68000)\\ninner()") while gets
    """
    puppet = host.puppet(RUBIES["debian"], "-rfiddle", "-e", script)
    process, _ = play(host, puppet, "run")
    (stack,) = stacks_near(process, 68000, slack=64)
    frames = [(f["kind"], f["function"]) for f in stack["frames"] if f["kind"] != "native"]
    assert is_whole(stack) and frames == [
        *(("python", "inner"), ("python", "<module>")),
        *(("ruby", "Fiddle::Function#call"), ("ruby", "<main>")),
    ]


@pytest.mark.budgeted
def test_slots_are_sampled_within_the_budget(host):
    loop = "$stdout.sync = true; puts 'ready 0'; def churn = Object.new; churn while true"
    puppet = host.puppet(RUBIES["debian"], "--disable-gems", "-e", loop)
    snoop = host.snoop("stacks", "-i", "500ms", "-p", puppet.pid)

    def sampled():
        found = (p for period in snoop.periods()[1:] for p in processes(period, method="windows"))
        return next((p for p in found if p.get("stacks")), None)

    process = wait_until(sampled, "a window")
    stack = max(process["stacks"], key=lambda stack: stack["calls"])
    assert stack["layer"] == "ruby" and "calls_interval" in stack
    assert ruby_names(stack)[-2:] == ["Object#churn", "<main>"]


def library_copy(ruby, folder):
    query = 'print File.read("/proc/self/maps")[/\\S+libruby\\S+/], " ", RbConfig::CONFIG["LIBRUBY_SONAME"]'
    path, soname = subprocess.check_output([RUBIES[ruby], "-e", query], text=True).split()
    return Path(shutil.copy(path, folder / soname))


@builder
@every_ruby
def test_a_stripped_library_serves_as_well(host, ruby, tmp_path):
    library = library_copy(ruby, tmp_path)
    subprocess.run(["strip", library], check=True)
    puppet = start(host, ruby, LD_PRELOAD=library)
    assert str(library) in Path(f"/proc/{puppet.pid}/maps").read_text()
    process, _ = play(host, puppet, "known_lines", options=[])
    stacks = slots_by_line(process)[line_of(SCRIPT, "method")]
    assert sum(stack["calls"] for stack in stacks) == ABOUT_COUNT and all(map(is_whole, stacks))
    assert {in_script(ruby_names(stack))[0] for stack in stacks} == {"Store::Shelf#fill"}


@builder
@pytest.mark.parametrize(
    ("minor", "cause"), [(99, "does not know"), (3, "not those of its version")]
)
def test_an_unknown_or_mismatched_version_gets_native_stacks(host, tmp_path, minor, cause):
    library = library_copy("debian", tmp_path)
    puppet = start(host, "debian", LD_PRELOAD=library)  # first, since it checks its own version
    table = subprocess.check_output(["objdump", "-T", library], text=True)
    with open(library, "r+b") as file:
        file.seek(int(re.search(r"^(\w+) .* ruby_api_version$", table, re.MULTILINE)[1], 16) + 4)
        file.write(bytes([minor]))
    snoop = host.snoop("stacks", "--exact", "-p", puppet.pid)
    puppet.ask("relayed")
    process = only(snoop.report())
    stack = max(stacks_near(process, 61000), key=lambda stack: stack["complete"])
    assert cause in next(n["message"] for n in process["notices"] if n["code"] == "ruby_frames")
    assert stack["complete"] and not ruby_frames(stack) and "rb_vm_exec" in names(stack)
    assert "not_covered" in notices(process) and "ruby" not in process["allocators"]


@builder
def test_the_table_of_offsets_is_what_the_interpreters_give():
    known = (ROOT / "user/runtime/ruby_layouts.inc").read_text()
    text = subprocess.check_output([ROOT / "scripts/ruby-layouts", *RUBIES.values()], text=True)
    rows = re.findall(r"^\{\{.*?^\}\},", text, re.DOTALL | re.MULTILINE)
    assert len(rows) == len(RUBIES) and all(row in known for row in rows)


@builder
@every_ruby
def test_the_heaps_pages_are_blamed_on_no_line(host, ruby):
    script = "def grow = 200_000.times { $kept = [$kept] }\ngrow"
    process = only(host.profile("leaks", RUBIES[ruby], "--disable-gems", "-e", script, options=[]))
    assert any(stack["layer"] == "mmap" for stack in process["stacks"])  # the fibers' stacks
    assert under(process, "Object#grow", "mmap") == (0, 0)


@builder
def test_a_leak_of_slots_alone_does_not_pass_for_clean(host):
    puppet = host.puppet(RUBIES["debian"], "--disable-gems", SOURCES / "hog.rb")
    snoop = host.snoop(
        "leaks", "--exact", "--fail-over", "8M", "--format", "text", "-p", puppet.pid
    )
    puppet.ask("16")
    os.kill(snoop.pid, signal.SIGINT)
    text = snoop.wait(status=1)
    assert (
        "`heapsnoop objects -d`" in " ".join(text.split()) and b"cannot be decided" in snoop.errors
    )


@builder
def test_a_leak_in_a_running_puma_is_found_by_line(host):
    port, shop = free_port(), SOURCES / "shop.ru"
    options = ["--bind", f"tcp://127.0.0.1:{port}", "--workers", "1", "--config", "-", "--silent"]
    puma = host.start("puma", *options, shop)
    wait_for_port(port)

    def request():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
            client.request("GET", "/leak")
            assert client.getresponse().read()

    request()
    snoop = host.snoop("leaks", "--inject", "-i", "500ms", "-p", puma.pid)

    def growing():
        for _ in range(20):
            request()
        stacks = [
            (process, stack)
            for period in snoop.periods()[-1:]
            for process in period["processes"]
            for stack in process.get("stacks", [])
            if stack.get("trend") == "growing" and stack["live_bytes"] > 10e6
        ]
        return max(stacks, key=lambda found: found[1]["live_bytes"], default=None)

    process, stack = wait_until(growing, "a growing site")
    assert (stack["frames"][0]["file"], stack["frames"][0]["line"]) == (
        str(shop),
        line_of(shop, "the leak"),
    )
    assert ruby_names(stack)[:3] == ["String#*", "Shop#remember", "Shop#call"]
    assert is_whole(stack) and "live_small_objects" in notices(process)
