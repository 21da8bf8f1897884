"""When something runs out or goes away, heapsnoop says so and leaves nothing attached."""

import ctypes
import errno
import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from containers import inside, make_cgroup, memory_cgroup

from harness import (
    HEAPSNOOP,
    PATIENCE,
    WORKLOADS,
    Namespace,
    breakpoints,
    calls_of_size,
    descriptor_details,
    freeze,
    notices,
    only,
    processes,
    read_line,
    under,
    wait_until,
)

pytestmark = pytest.mark.builder
PUPPET = WORKLOADS / "puppet"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
SYS_BPF, BPF_MAP_UPDATE_ELEM, BPF_MAP_GET_FD_BY_ID = 321, 2, 14
TOO_FEW_FILES = "open files is too low"
FALSE_CAUSES = {"no_allocator", "unreadable_file", "file_changed", "probes_missing"}
# Each goes on until it is ended.
ENDLESS = ["top", "hist", "stacks", "leaks", "leaks --inject", "triage --watch"]
BRIEF = [
    *(f"{command} -d 1ms" for command in ("top", "hist", "stacks", "leaks", "triage")),
    "objects",
    "doctor",
]


@pytest.fixture
def target(host):
    """On the way out, it must be as it was."""
    puppet = host.puppet(*inside(make_cgroup(host)), PUPPET)
    puppet.do("alloc 1 1")
    yield puppet
    wait_until(lambda: breakpoints(puppet.pid) == 0, "the breakpoints to go")
    assert not is_hooked(puppet.pid)
    assert puppet.do("alloc 10 10") == 10


def spans(pid, name):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [range(*(int(n, 16) for n in x.split()[0].split("-"))) for x in lines if name in x]


def is_hooked(pid):
    sampler, places = spans(pid, "heapsnoop-sampler"), spans(pid, str(PUPPET))
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        data = b"".join(os.pread(memory.fileno(), len(span), span.start) for span in places)
    return any(word in span for word in memoryview(data).cast("Q") for span in sampler)


def spawn(host, command, target, **options):
    return host.start(
        HEAPSNOOP, *command.split(), "-p", target.pid, stderr=subprocess.PIPE, **options
    )


def errors_of(process):
    assert process.wait(timeout=PATIENCE) == 1
    return process.stderr.read().decode()


def limit_files(host, limit):
    host.prefix = [*host.prefix, "prlimit", f"--nofile={limit}"]


def drop(host, capabilities):
    host.prefix = ["setpriv", f"--bounding-set={capabilities}", "--inh-caps=-all"]


@pytest.mark.parametrize("command", ENDLESS)
def test_a_closed_pipe_ends_the_run(host, target, command):
    process = spawn(host, command, target)
    assert read_line(process.stderr).startswith("Tracing")
    if "--inject" in command:
        wait_until(lambda: is_hooked(target.pid), "the hooks")
    process.stdout.close()
    assert "standard output: Broken pipe; its reader has gone" in errors_of(process)


@pytest.mark.parametrize("command", BRIEF)
def test_standard_output_on_a_full_disk(host, target, command):
    with open("/dev/full", "w") as full:
        errors = errors_of(spawn(host, command, target, stdout=full))
    assert "standard output: No space left on device; make room" in errors


def test_standard_output_over_the_limit_on_file_size(host, target, tmp_path):
    host.prefix = ["prlimit", "--fsize=10", "--core=0"]
    with open(tmp_path / "out", "w") as file:
        errors = errors_of(spawn(host, "top -i 50ms", target, stdout=file))
    assert "File too large; raise `ulimit -f`" in errors


def test_closed_standard_streams(host, target, tmp_path):
    host.prefix = ["sh", "-c", 'exec "$@" >&-', "sh"]
    assert "cannot write to standard output" in host.run("hist", "-p", target.pid, status=1)[1]
    host.prefix = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    host.run("hist", "-i", "1h", "-d", "1ms", "-o", tmp_path / "a.json", "-p", target.pid)
    assert only(json.loads((tmp_path / "a.json").read_text()))["pid"] == target.pid


class Terminal:
    def __init__(self, host):
        ends = pty.openpty()
        self.master, self.slave = (host.enter_context(open(end, "r+b", 0)) for end in ends)
        self.host, self.text = host, b""

    def start(self, *arguments, controls=True):
        def take_control():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        return self.host.start(
            *(HEAPSNOOP, *arguments),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            env={"TERM": "xterm"},
            start_new_session=True,
            preexec_fn=take_control if controls else None,
        )

    def shows(self, words):
        while words not in self.text:
            assert select.select([self.master], [], [], PATIENCE)[0], f"no {words} in {self.text}"
            self.text += self.master.read(65536)


@pytest.mark.parametrize("controls", [True, False], ids=["hangup", "no-signal"])
@pytest.mark.parametrize("command", ENDLESS)
def test_a_lost_terminal_ends_the_run(host, target, command, controls):
    terminal = Terminal(host)
    process = terminal.start(*command.split(), "-p", target.pid, controls=controls)
    terminal.shows(b"CALLS/s" if command == "top" else b"Tracing")
    terminal.master.close()
    # The full screen has no result to lose.
    assert process.wait(timeout=PATIENCE) == (0 if command == "top" else 1)


@pytest.mark.parametrize("command", ["leaks --inject", "triage --watch", "objects -d 1h"])
def test_a_lost_terminal_does_not_lose_the_file(host, target, command, tmp_path):
    terminal, path = Terminal(host), tmp_path / "a.json"
    process = terminal.start(*command.split(), "-o", path, "-p", target.pid)
    terminal.shows(b"Ctrl-C")
    terminal.master.close()
    assert process.wait(timeout=PATIENCE) == 0 and json.loads(path.read_text())["version"] == 1


def test_a_hangup_ends_serve(host, target):
    terminal = Terminal(host)
    process = terminal.start("serve", "--listen", "127.0.0.1:0", "-p", target.pid)
    terminal.shows(b"Serving")
    terminal.master.close()
    assert process.wait(timeout=PATIENCE) == 0


def test_under_nohup_the_run_goes_on(host, target):
    host.prefix = ["nohup"]
    snoop = host.snoop("hist", "-i", "50ms", "-p", target.pid)
    os.kill(snoop.pid, signal.SIGHUP)
    snoop.next_period()
    target.do("alloc 3 3000")
    snoop.stop()
    assert sum(calls_of_size(only(period), 3000) for period in snoop.periods()) == 3


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGXCPU"])
def test_a_signal_leaves_the_terminal_as_it_was(host, target, name):
    terminal = Terminal(host)
    modes = termios.tcgetattr(terminal.slave)
    process = terminal.start("top", "-p", target.pid)
    terminal.shows(b"CALLS/s")
    assert termios.tcgetattr(terminal.slave) != modes
    process.send_signal(signal.Signals[name])
    terminal.shows(b"\x1b[?1049l")  # back from the alternate screen
    assert process.wait(timeout=PATIENCE) == 0 and termios.tcgetattr(terminal.slave) == modes


def test_in_the_background_top_leaves_the_terminal_alone(host, target):
    terminal = Terminal(host)
    modes = termios.tcgetattr(terminal.slave)
    script = 'set -m; "$@" & read line; echo "the shell got $line"; read line; fg'
    host.prefix = ["bash", "-c", script, "bash"]
    shell = terminal.start("top", "-i", "1h", "-p", target.pid)
    terminal.shows(b"Tracing")
    terminal.master.write(b"q\n")
    terminal.shows(b"the shell got q")
    assert termios.tcgetattr(terminal.slave) == modes and b"CALLS/s" not in terminal.text
    terminal.master.write(b"\n")
    terminal.shows(b"CALLS/s")
    terminal.master.write(b"q")
    assert shell.wait(timeout=PATIENCE) == 0


@pytest.mark.parametrize("limit", [20, 255])
def test_too_few_descriptors_for_any_run(host, target, limit):
    limit_files(host, limit)
    for command in (*BRIEF, "serve --listen 127.0.0.1:0"):
        output, errors = host.run(*command.split(), "-p", target.pid, status=1)
        assert f"{limit} {TOO_FEW_FILES}" in errors and "ulimit -n" in errors and not output


def test_inherited_descriptors_count_against_the_limit(host, target):
    inherited = [host.enter_context(open(os.devnull)).fileno() for _ in range(150)]
    limit_files(host, 256)
    _, errors = host.run("hist", "-d", "1ms", "-p", target.pid, status=1, pass_fds=inherited)
    assert f"256 {TOO_FEW_FILES}" in errors and "needs 394" in errors


@pytest.mark.parametrize("command", [*BRIEF, "leaks --inject -d 1ms"])
def test_the_least_limit_on_descriptors_is_enough(host, target, command):
    limit_files(host, "20:256")
    output, errors = host.run(*command.split(), "-p", target.pid)
    assert output and "heapsnoop:" not in errors


def test_a_launched_program_keeps_its_limit_on_descriptors(host):
    limit_files(host, "100:1000")
    assert host.run("hist", "--", "sh", "-c", "ulimit -Sn; ulimit -Hn")[0].startswith("100\n1000\n")


def start_crowd(world):
    return world.puppet("sh", "-c", "for i in $(seq 120); do sleep 1000 & done; echo ready 0; wait")


def test_too_few_descriptors_for_the_processes_at_the_start():
    with Namespace() as world:
        puppet = world.puppet()
        start_crowd(world)
        limit_files(world, 256)
        output, errors = world.run("stacks", status=1)
        assert TOO_FEW_FILES in errors and "Tracing" not in errors and not output
        wait_until(lambda: breakpoints(puppet.outer_pid) == 0, "the breakpoints to go")


@pytest.mark.parametrize("command", ["stacks", "leaks --inject"])
def test_descriptors_that_run_out_end_the_run_with_its_result(host, target, command):
    cgroup = memory_cgroup(target.pid)
    limit_files(host, 256)
    snoop = host.snoop(*command.split(), "--cgroup", cgroup)
    target.do("alloc 5 3000")
    host.prefix = inside(cgroup)
    start_crowd(host)
    report = json.loads(snoop.wait(status=1))
    assert TOO_FEW_FILES in snoop.errors.decode()
    assert under(only(report, pid=target.pid), "allocate_blocks") == (5, 15000)
    codes = {code for process in report["processes"] for code in notices(process)}
    assert not codes & FALSE_CAUSES


def test_a_failed_start_leaves_no_child(host, tmp_path):
    """The command has been forked by the time that this fails."""
    arguments = ["stacks", "--debuginfod", "--", "touch", tmp_path / "ran"]
    # This waits for all holders of the pipe.
    _, errors = host.run(*arguments, env={"DEBUGINFOD_URLS": ""}, status=1)
    assert "needs a server" in errors and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("missing", ["-dac_override", "-dac_override,-dac_read_search"])
@pytest.mark.parametrize("command", ["stacks", "leaks --inject"])
def test_another_users_process_without_the_capability(host, command, missing):
    puppet = host.puppet(*AS_NOBODY, "sh", "-c", "echo ready 0; read x")
    drop(host, missing)
    process = spawn(host, f"{command} -d 1ms --format json", puppet)
    output, errors = process.communicate(timeout=PATIENCE)
    codes = set(notices(only(json.loads(output))))
    assert "no_access" in codes and not codes & FALSE_CAUSES
    assert b"grant CAP_DAC_OVERRIDE" in errors
    wait_until(lambda: breakpoints(puppet.pid) == 0, "the breakpoints to go")


@pytest.mark.parametrize(
    "missing, command, status, words",
    [
        ("-dac_override", "doctor", 0, "grant CAP_DAC_OVERRIDE"),
        ("-sys_nice", "doctor", 0, "grant CAP_SYS_NICE"),
        ("-sys_ptrace", "objects", 1, "CAP_SYS_PTRACE"),
        ("-sys_ptrace", "objects --pause", 1, "CAP_SYS_PTRACE"),
        ("-dac_override,-dac_read_search", "objects", 1, "CAP_DAC_OVERRIDE"),
        ("-sys_admin", "serve --listen 127.0.0.1:0", 1, "CAP_SYS_ADMIN"),
    ],
)
def test_a_missing_capability_is_named(host, missing, command, status, words):
    puppet = host.puppet(*AS_NOBODY, "sh", "-c", "echo ready 0; read x")
    drop(host, missing)
    assert words in "".join(host.run(*command.split(), "-p", puppet.pid, status=status))


@pytest.mark.parametrize("missing", ["-setuid", "-setgid"])
def test_a_user_cannot_be_taken_on(host, missing):
    drop(host, missing)
    output, errors = host.run("hist", "--user", "nobody", "--", "echo", "ran", status=1)
    assert "--user needs CAP_SETUID and CAP_SETGID" in errors and not output


def pids_of(puppets):
    return ",".join(str(puppet.pid) for puppet in puppets)


def test_a_full_table_of_counts_loses_no_call_unsaid(host):
    """While heapsnoop is stopped, nothing empties the table."""
    puppets = [host.puppet() for _ in range(53)]
    snoop = host.snoop("hist", "--exact", "-p", pids_of(puppets))
    freeze(snoop.pid)
    sizes = range(1, 1281)
    for puppet in puppets:
        puppet.send("\n".join(f"alloc 1 {size}" for size in sizes))
    for puppet in puppets:
        left = len("1\n") * len(sizes)
        while left:
            left -= len(puppet.process.stdout.read(left))
    os.kill(snoop.pid, signal.SIGCONT)
    report = snoop.report()
    lost = [process["lost"].get("count_table_full", 0) for process in report["processes"]]
    counted = [process["calls"] for process in report["processes"]]
    assert 60_000 < sum(counted) < len(puppets) * len(sizes) and max(counted) <= len(sizes)
    assert set(map(sum, zip(lost, counted, strict=True))) == {len(sizes)}


def fill_map(snoop, name):
    """With keys that no process, thread or file has."""
    for number in re.findall(r"map_id:\s+(\d+)", descriptor_details(snoop.pid)):
        about = json.loads(subprocess.check_output(["bpftool", "-j", "map", "show", "id", number]))
        if about["name"] == name:
            break

    syscall = ctypes.CDLL(None, use_errno=True).syscall
    fd = syscall(SYS_BPF, BPF_MAP_GET_FD_BY_ID, struct.pack("I", about["id"]), 4)
    key, value = ctypes.c_uint64(1 << 30), ctypes.create_string_buffer(about["bytes_value"])
    update = struct.pack("IQQQ", fd, ctypes.addressof(key), ctypes.addressof(value), 0)
    while (
        not syscall(SYS_BPF, BPF_MAP_UPDATE_ELEM, update, len(update))
        or ctypes.get_errno() == errno.ENOMEM
    ):
        key.value += 1
    os.close(fd)
    assert ctypes.get_errno() == errno.E2BIG


def test_a_full_table_of_threads_loses_no_call_unsaid(host, target):
    snoop = host.snoop("hist", "--exact", "-p", target.pid)
    target.do("alloc 5 3000")
    fill_map(snoop, "threads")
    target.do("crowd 3 64")
    process = only(snoop.report())
    assert calls_of_size(process, 3000) == 5 and not calls_of_size(process, 64)
    assert process["lost"]["thread_table_full"] >= 3


def test_a_full_table_of_processes_is_told(host):
    puppet = host.puppet()
    snoop = host.snoop("hist", "--exact", "--format", "text", "-p", puppet.pid)
    fill_map(snoop, "processes")
    puppet.do("fork")
    assert "lost 1 process_table_full" in snoop.stop()


def test_a_full_table_of_files_is_told(host, target):
    snoop = host.snoop("stacks", "--exact", "-i", "50ms", "-p", target.pid)
    fill_map(snoop, "files")
    target.do(f"load {WORKLOADS / 'plugin_one.so'}")
    target.do("alloc 1 1")
    wait_until(lambda: "no_room" in notices(only(snoop.next_period())), "the notice")
    snoop.stop()


def test_a_full_table_of_sites_is_told(host, tmp_path):
    """Each copy of Python has some 200."""
    copies = [shutil.copy("/usr/bin/python3", tmp_path / f"python{i}") for i in range(85)]
    puppets = [host.puppet(copy, "-Sc", "print('ready 0', flush=True); input()") for copy in copies]
    report = json.loads(
        host.run("hist", "-d", "1ms", "--format", "json", "-p", pids_of(puppets))[0]
    )
    said = [str(process["notices"]) for process in report["processes"]]
    assert 0 < sum("no room for more probes" in words for words in said) < 20


def test_a_full_ring_of_events_is_made_good(host):
    puppet, *others = puppets = [host.puppet(WORKLOADS / "puppet-musl-static") for _ in range(9)]
    snoop = host.snoop("hist", "--exact", "-i", "50ms", "-p", pids_of(puppets))
    freeze(snoop.pid)
    for other in others:
        other.send("brood 500 100")
    for other in others:
        assert read_line(other.process.stdout)
    child = puppet.do("fork")
    os.kill(snoop.pid, signal.SIGCONT)

    def is_counted():
        puppet.do("alloc 1 3000")
        found = [p for period in snoop.periods() for p in processes(period, pid=child)]
        return any(calls_of_size(process, 3000) for process in found)

    wait_until(is_counted, "the child whose birth was not told")
    snoop.stop()
    assert any(period["lost"].get("process_event_dropped") for period in snoop.periods())
