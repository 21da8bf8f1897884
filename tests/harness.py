"""Starts workloads and heapsnoop for the tests and the benchmark, and ends them by pid."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("HEAPSNOOP_BUILD", ROOT / "build"))
HEAPSNOOP = BUILD / "heapsnoop"
WORKLOADS = BUILD / "workloads"
SOURCES = ROOT / "tests" / "workloads"
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
ALLOCATORS = {
    "jemalloc": LIBRARIES / "libjemalloc.so.2",
    "tcmalloc": LIBRARIES / "libtcmalloc_minimal.so.4",
    "mimalloc": LIBRARIES / "libmimalloc.so.2",
}
# HEAPSNOOP_PYTHONS lists more interpreters to try, as NAME/bin/python3 with colons between.
PYTHONS = {
    "debian": "/usr/bin/python3",
    # Debian builds its shared library without the inlining.
    "plain": WORKLOADS / "python-plain",
    **{p.split("/")[-3]: p for p in os.environ.get("HEAPSNOOP_PYTHONS", "").split(":") if p},
}
IN_GUEST = "HEAPSNOOP_GUEST" in os.environ
PATIENCE = 300 if IN_GUEST else 60  # seconds before a wait counts as a hang


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result


def wait_until_stopped(pid):
    def is_stopped(thread):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return ") T " in (thread / "stat").read_text()

    threads = Path(f"/proc/{pid}/task")
    wait_until(lambda: all(map(is_stopped, threads.iterdir())), "every thread to stop")


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until_stopped(pid)


def read_line(stream):
    assert select.select([stream], [], [], PATIENCE)[0], "gave up waiting for a line"
    return stream.readline().decode()


def children_of(pid):
    with contextlib.suppress(OSError):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(child) for path in lists for child in path.read_text().split()]
    return []


def descriptor_details(pid):
    """The fdinfo of all that a process has open."""
    texts = []
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            texts.append(path.read_text())
    return "".join(texts)


def breakpoints(pid):
    """How many bytes of a process's code are breakpoints where its files have none."""
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, mode, offset, _, inode = line.split()[:5]
            if "x" not in mode or inode == "0":
                continue
            start, end = (int(address, 16) for address in span.split("-"))
            with open(f"/proc/{pid}/map_files/{start:x}-{end:x}", "rb") as file:
                file.seek(int(offset, 16))
                original = file.read(end - start)
            code = os.pread(memory.fileno(), len(original), start)
            count += code.count(0xCC) - original.count(0xCC)
    return count


def pages_moved():
    return re.findall(r"^(?:pgmigrate|thp_collapse).*", Path("/proc/vmstat").read_text(), re.M)


class Interference:
    """Anyone may lock a process's mappings for a moment, and BPF cannot read a page that the kernel
    is moving. Either cuts a stack, and leaves the counts whole. heapsnoop says when it happens."""

    def __init__(self):
        self.pages_moved, self.said = pages_moved(), set()

    def possible(self):
        names = {"stack_maps_busy", "mapping_unplaced"}
        if pages_moved() != self.pages_moved:
            names |= {"stack_unreadable", "stack_python_unreadable", "stack_ruby_unreadable"}
        return names

    def listen(self, output):
        # JSON also lists the losses of which there were none.
        self.said |= set(re.findall(r'\b((?:stack|mapping)_\w+)\b(?!": ?0[,}\s])', output))
        return output

    def seen(self):
        return self.said & self.possible()


class Puppet:
    """A program that says "ready PID" and then answers each line with one."""

    def __init__(self, process, outer_pid):
        self.process = process
        self.pid = int(read_line(process.stdout).split()[1]) or process.pid
        self.outer_pid = outer_pid(process)

    def send(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def ask(self, line):
        self.send(line)
        return read_line(self.process.stdout).split()

    def do(self, line):
        return int(self.ask(line)[-1])


class Snoop:
    """A run of heapsnoop whose probes are live."""

    def __init__(self, process, output, outer_pid, listen=str):
        self.process, self.output, self.listen = process, output, listen
        while not (line := read_line(process.stderr)).startswith("Tracing"):
            assert line and not line.startswith("heapsnoop:"), f"heapsnoop did not start: {line}"
        self.pid = outer_pid(process)

    def text(self):
        return self.listen(os.pread(self.output.fileno(), 1 << 30, 0).decode())

    def wait(self, status=0):
        _, self.errors = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == status, self.errors
        return self.text()

    def stop(self):
        os.kill(self.pid, signal.SIGINT)
        return self.wait()

    def report(self):
        return json.loads(self.stop())

    def periods(self):
        return [json.loads(line) for line in self.text().split("\n")[:-1]]

    def next_period(self):
        """One that ends after now."""
        count = len(self.periods())
        return wait_until(lambda: self.periods()[count + 1 :], "another period")[0]


class Host(contextlib.ExitStack):
    prefix = []
    method = ()  # options for each snoop() that has none of its own

    def __enter__(self):
        self.interference = Interference()
        return super().__enter__()

    def own_losses(self, process):
        """Those that the kernel is not to blame for."""
        excused = self.interference.possible() - {"mapping_unplaced"}
        return {name: count for name, count in process["lost"].items() if name not in excused}

    def outer_pid(self, process):
        return process.pid

    def start(self, *command, env=None, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0} | options
        settings = ["env", *(f"{name}={value}" for name, value in env.items())] if env else []
        process = subprocess.Popen(
            [str(word) for word in (*self.prefix, *settings, *command)], **options
        )
        self.callback(self.end, process)
        return process

    @staticmethod
    def end(process):
        family = [] if process.poll() is not None else [process.pid]
        for pid in family:
            family += children_of(pid)
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with process:
            pass

    def puppet(self, *command, **options):
        return Puppet(self.start(*(command or [WORKLOADS / "puppet"]), **options), self.outer_pid)

    def snoop(self, *arguments, **options):
        output = self.enter_context(tempfile.TemporaryFile())
        if "--exact" not in arguments:
            arguments = (arguments[0], *self.method, *arguments[1:])
        if not {"--format", "-o"} & set(arguments):
            arguments = (arguments[0], "--format", "json", *arguments[1:])
        process = self.start(
            HEAPSNOOP, *arguments, stdout=output, stderr=subprocess.PIPE, **options
        )
        return Snoop(process, output, self.outer_pid, self.interference.listen)

    def run(self, *arguments, status=0, **options):
        process = self.start(HEAPSNOOP, *arguments, stderr=subprocess.PIPE, **options)
        output, errors = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, errors
        return self.interference.listen(output.decode()), errors.decode()

    def profile(self, command, *program, options=("--exact",), **more):
        """The JSON report on a program that heapsnoop starts."""
        return json.loads(
            self.run(command, "--format", "json", *options, "--", *program, **more)[0]
        )


class Namespace(Host):
    """A PID namespace, in which heapsnoop sees only what a test starts."""

    def __enter__(self):
        super().__enter__()
        holder = self.start(
            "unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", "echo; read x"
        )
        read_line(holder.stdout)
        self.prefix = [
            "nsenter",
            "--target",
            children_of(holder.pid)[0],
            "--pid",
            "--mount",
            f"--wd={ROOT}",
        ]
        return self

    def outer_pid(self, process):
        return (children_of(process.pid) or [None])[0]


def processes(report, **fields):
    return [
        p
        for p in report["processes"]
        if all(p.get(name) == value for name, value in fields.items())
    ]


def only(report, **fields):
    (process,) = processes(report, **fields)
    return process


def line_of(source, mark):
    """The number of the line that ends with this comment."""
    lines = source.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith((f"# {mark}", f"// {mark}")))
    return number


def names(stack):
    return [frame["function"] for frame in stack["frames"]]


def under(process, function, layer=None):
    """The calls and bytes of the stacks that pass through a function."""
    stacks = [s for s in process["stacks"] if function in names(s) and layer in (None, s["layer"])]
    return sum(s["calls"] for s in stacks), sum(s["bytes"] for s in stacks)


def calls_of_size(process, size):
    return sum(row["calls"] for row in process.get("sizes", []) if row["min"] <= size <= row["max"])


def notices(process):
    return [notice["code"] for notice in process["notices"]]
