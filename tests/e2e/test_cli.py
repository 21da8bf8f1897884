"""Options, errors, formats and launching."""

import csv
import json
import os
import signal
import subprocess

import pytest

from harness import (
    HEAPSNOOP,
    ROOT,
    WORKLOADS,
    calls_of_size,
    notices,
    only,
    wait_until,
)

PUPPET = WORKLOADS / "puppet"


@pytest.mark.parametrize(
    "arguments,cause",
    [
        ("", "Usage"),
        ("frobnicate", "is not a command"),
        ("leak", "try `heapsnoop leaks`"),
        ("histogram", "try `heapsnoop hist`"),
        ("-p 1 hist", "the command comes before its options"),
        ("hist -p 1 10s", "`-d TIME` to stop"),
        ("hist -p 4194304 1", "what is '1'?"),
        ("hist --comm no-such-a --comm no-such-b -d 1ms", "--comm takes one name"),
        ("hist --container no-such-a --container no-such-b", "--container takes one name"),
        ("hist -p 1 -o json", "write `--format json`"),
        ("hist -p 1 -o --exact", "looks like an option"),
        ("stacks -p 1 -o flame.SVG", ".html for a flame graph"),
        ("stacks -p 1 -o run.json.gz", "no format that 'run.json.gz' names"),
        ("hist -p abc", "--pid: 'abc' is not a whole number"),
        ("hist -p 1 --min-size 4Q", "--min-size: '4Q' is not a size; write one like"),
        ("hist -p 1 -d soon", "--duration: 'soon' is not a time"),
        ("hist -p 1 -d 0", "out of range"),
        ("hist -p 1 --budget 0", "--exact for no limit"),
        ("hist -p 1 --budget 2 --exact", "one or the other"),
        ("hist -p 1 --by colour", "is not one of: power, class"),
        ("top -p 1 --sort age", "is not one of: bytes, calls"),
        ("top -p 1 --format xml", "is not one of: text, json, csv"),
        ("hist -p 1 --format folded", "come from `heapsnoop stacks`"),
        ("stacks -p 1 --weight live", "use `heapsnoop leaks`"),
        ("stacks -p 1 --weight mass", "is not one of: calls, bytes, blocks, live, peak"),
        ("doctor --format pprof", "use text, json or csv"),
        ("triage -p 1 -o /dev/null/a.html", "there is no html output here"),
        ("triage -p 1 --format xml", "is not one of: text, json, csv\n"),
        ("report", "name a profile"),
        ("report a --cumulative", "add --by line"),
        ("report a --base b -o c.pb.gz", "keep both files"),
        ("top -p 1 --min-size 2k --max-size 1k", "above --max-size"),
        ("top -p 1 --comm x", "one kind of target"),
        ("hist -p 1 --by line", "is for `heapsnoop stacks`"),
        ("hist -p 1 --include main", "sizes are counted apart from stacks"),
        ("hist -p 1 --exclude main", "use `heapsnoop stacks`"),
        ("stacks -p 1 --by class", "is for `heapsnoop hist`"),
        ("stacks -p 1 --by colour", "is not one of: stack, line, function, file, module"),
        ("stacks -p 1 --cumulative", "add --by line"),
        ("stacks -p 1 --cumulative --by stack", "add --by line"),
        ("stacks -p 1 --include=", "--include: the value is empty"),
        ("stacks 1234", "-p PID"),
        ("stacks --", "no program follows"),
        ("stacks -p 1 --user nobody", "--user is for a program"),
    ],
)
def test_bad_usage(host, arguments, cause):
    output, errors = host.run(*arguments.replace("-p 1 ", "-p 4194304 ").split(), status=2)
    assert cause in errors and not output


def test_help_lists_only_what_a_command_takes(host):
    text = host.run("serve", "-h")[0]
    assert "--include" in text and "--format" not in text and "--sort" not in text
    for command in ("triage", "doctor"):
        text = host.run(command, "-h")[0]
        assert "text, json or csv" in text and "pprof" not in text and ".pb.gz" not in text


def test_help_and_version_as_words(host):
    assert host.run("help", "leaks")[0].startswith("Usage: heapsnoop leaks ")
    assert host.run("version") == host.run("--version")


def test_pids_as_pidof_prints_them(host):
    pids = [host.puppet().pid for _ in range(2)]
    report = host.snoop("hist", "-p", *pids).report()
    assert sorted(process["pid"] for process in report["processes"]) == sorted(pids)


def test_no_such_target(host):
    assert "no such process: 4194304; check" in host.run("hist", "-p", "4194304", status=1)[1]
    assert "/no/such" in host.run("hist", "--cgroup", "/no/such", status=1)[1]
    assert "no running container" in host.run("hist", "--container", "no-such-one", status=1)[1]
    assert "no such user" in host.run("hist", "--user", "no-such-one", "--", "true", status=1)[1]
    assert "cannot run no-such-program" in host.run("hist", "--", "no-such-program", status=1)[1]


@pytest.mark.parametrize("keep", ["-all", "-all,+bpf,+perfmon"])
def test_missing_privileges(host, keep, tmp_path):
    host.prefix = ["setpriv", f"--bounding-set={keep}", "--inh-caps=-all"]
    _, errors = host.run("hist", "--", "touch", tmp_path / "ran", status=1)
    assert "not root" in errors and "CAP_SYS_ADMIN" in errors and "sudo" in errors
    assert not (tmp_path / "ran").exists()
    assert "MISSING: not root" in host.run("doctor", status=1)[0]


def test_only_root_can_tell_that_no_container_has_a_name(host):
    host.prefix = ["unshare", "--user"]
    assert "use sudo" in host.run("objects", "--container", "no-such-one", status=1)[1]


def test_no_btf(host):
    host.prefix = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none /sys/kernel/btf && exec "$@"',
        "-",
    ]
    assert "CONFIG_DEBUG_INFO_BTF" in host.run("hist", "--", "true", status=1)[1]


def test_no_allocator_found(host):
    puppet = host.puppet(WORKLOADS / "puppet-stripped")
    output, errors = host.run("hist", "--format", "json", "-d", "100ms", "-p", puppet.pid, status=1)
    assert "no allocator found" in errors and "keep the symbols" in errors
    process = only(json.loads(output))
    assert (
        notices(process) == ["no_allocator"] and "calls" not in process and process["rss_bytes"] > 0
    )


def test_a_command_is_seen_from_its_first_allocation(host):
    for options, method in (([], "sampler"), (["--exact"], "exact")):
        process = only(host.profile("stacks", PUPPET, "alloc 1 12345", options=options))
        assert (process["calls"], process["bytes"], process["method"]) == (1, 12345, method)
        assert not process["notices"]


def test_a_commands_children_two_levels_down(host):
    report = host.profile(
        "hist", "sh", "-c", f'sh -c \'"$0" "alloc 77 3000"; true\' {PUPPET}; true'
    )
    assert calls_of_size(only(report, comm="puppet"), 3000) == 77


def test_a_commands_status_and_output(host):
    output, errors = host.run(
        "hist", "--format", "json", "--", "sh", "-c", "echo hello; exit 7", status=7
    )
    assert "hello\n" in errors and json.loads(output)["version"] == 1
    assert host.run("hist", "--", "echo", "hello")[0].startswith("hello\n")
    host.run("hist", "--", "sh", "-c", "kill -TERM $$", status=128 + signal.SIGTERM)
    assert "65534\n" in host.run("hist", "--user", "nobody", "--", "id", "-u", cwd="/")[0]


def test_a_command_outlives_the_run(host, tmp_path):
    script = f"read x; {PUPPET} 'alloc 9 9'; echo $? $(grep -e TracerPid -e SigBlk /proc/$$/status) > {tmp_path}/done"
    snoop = host.snoop("hist", "-d", "200ms", "--", "sh", "-c", script)
    assert snoop.process.wait() == 0
    snoop.process.stdin.write(b"\n")
    done = tmp_path / "done"
    assert wait_until(lambda: done.exists() and done.read_text()).split()[:3] == [
        "0",
        "TracerPid:",
        "0",
    ]


def test_a_command_can_use_ptrace_itself(host):
    _, errors = host.run(
        "hist", "--", "strace", "-e", "trace=exit_group", PUPPET, "quit 3", status=3
    )
    assert "exit_group(3)" in errors


def test_output_files(host, tmp_path):
    for name, start in (
        ("a b.json", "{"),
        ("a.jsonl", "{"),
        ("a.CSV", "timestamp,"),
        ("a.txt", ""),
    ):
        path = tmp_path / name
        path.write_text("old\n" * 1000)
        assert not host.run("hist", "-o", path, "--", PUPPET, "alloc 5 5")[0]
        assert path.read_text().startswith(start) and "old" not in path.read_text()
    host.run("hist", "-o", tmp_path / "a.svg", "--format", "text", "--", "true")
    host.run("hist", "-o", path, "--format", "json", "--", PUPPET, "alloc 5 5")
    assert only(json.loads(before := path.read_text()))["calls"] == 5

    host.run("hist", "-o", path, "-p", "4194304", status=1)
    assert path.read_text() == before
    assert (
        "cannot write" in host.run("hist", "-o", tmp_path / "no/folder", "--", "true", status=1)[1]
    )
    output, errors = host.run("hist", "-o", "/dev/full", "--", PUPPET, "alloc 5 5", status=1)
    assert "No space left" in errors and "5 calls" in output


@pytest.mark.parametrize("command", ["top", "hist", "stacks"])
def test_formats_agree_and_names_stay_text(host, command):
    name = b'=\x1b[2J"a,b\xff\xc3\xa9'
    shown = '=\\x1b[2J"a,b\\xffé'
    program = ["--exact", "--", PUPPET, os.fsdecode(b"name " + name), "alloc 1234 100"]

    text = host.run(command, *program)[0]
    assert shown in text and "\x1b" not in text and "lost 0" in text
    process = only(json.loads(host.run(command, "--format", "json", *program)[0]))
    assert (process["comm"], process["calls"], process["bytes"]) == (shown, 1234, 123400)
    (row,) = csv.DictReader(host.run(command, "--format", "csv", *program)[0].splitlines())
    assert (row["comm"], row["calls"], row["bytes"], row["calls_low"]) == (
        "'" + shown,
        "1234",
        "123400",
        "",
    )
    assert None not in row and None not in row.values()


def test_top_and_sort(host):
    many, large = host.puppet(), host.puppet()
    for key, first in (("calls", many), ("bytes", large)):
        snoop = host.snoop("hist", "--sort", key, "-n", "1", "-p", f"{many.pid} {large.pid}")
        many.do("alloc 100 10")
        large.do("alloc 2 100000")
        assert only(snoop.report())["pid"] == first.pid
    report = host.profile("stacks", WORKLOADS / "chains", options=("--exact", "--top=2"))
    assert [stack["bytes"] for stack in only(report)["stacks"]] == [100600, 100500]


def test_doctor_lists_the_probes(host):
    puppet = host.puppet()
    report = json.loads(host.run("doctor", "--format", "json", "-p", puppet.pid)[0])
    (libc,) = only(report)["files"]
    emulated = {probe["function"] for probe in libc["probes"] if probe["emulated"]}
    assert report["ok"] and emulated >= {
        "malloc",
        "calloc",
        "realloc",
        "memalign",
        "posix_memalign",
        "valloc",
        "pvalloc",
    }
    assert "glibc     malloc" in host.run("doctor", "-p", puppet.pid)[0]


@pytest.mark.builder
def test_install_and_demo(host, tmp_path):
    make = ["make", "-s", "-C", ROOT, f"BUILD={os.path.relpath(HEAPSNOOP.parent, ROOT)}"]
    subprocess.run([*make, "install", f"DESTDIR={tmp_path}/a b", "PREFIX=/opt/x"], check=True)
    assert subprocess.check_output([tmp_path / "a b/opt/x/bin/heapsnoop", "--version"]).startswith(
        b"heapsnoop "
    )
    frames = subprocess.check_output([*make, "demo"], stdin=subprocess.DEVNULL, text=True)
    assert frames.count("CALLS/s (90%)") >= 3 and "leaky" in frames and "py3." in frames
