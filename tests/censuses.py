"""Drives workloads/heaps.py and heaps.rb, and takes censuses of them."""

import json
import os
import random
import re
import signal
import subprocess
from pathlib import Path

from rubies import RUBIES

from harness import HEAPSNOOP, PYTHONS, SOURCES, only, read_line, wait_until

READ_OF_STDIN, PAUSE = "0 0x0 ", "34 "


def census(host, pid, *options):
    report = json.loads(host.run("objects", "--format", "json", "-p", pid, *options)[0])
    return only(report, pid=pid)


def rows(process, table, name, **more):
    return [r for r in process[table] if r["name"] == name and more.items() <= r.items()]


def row(process, table, name):
    (found,) = rows(process, table, name)
    return found


def figures(process, table, name, *fields, **more):
    return [sum(r[field] for r in rows(process, table, name, **more)) for field in fields]


def between_censuses(host, heap, *options):
    """Gives the function that has the second census taken, and returns the report."""
    snoop = host.start(
        HEAPSNOOP, "objects", "-p", heap.pid, "-d", "1h", *options, stderr=subprocess.PIPE
    )
    while not (line := read_line(snoop.stderr)).startswith("Waiting"):
        assert line

    def finish(interrupts=True):
        if interrupts:
            snoop.send_signal(signal.SIGINT)
        output = snoop.communicate()[0].decode()
        assert snoop.returncode == 0
        return output

    return finish


def scramble(pid, rounds):
    """Overwrites words all over a process's memory, and yields after each round."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    spans = re.findall(r"^(\w+)-(\w+) rw-p \w+ 00:00 0 *(?:\[heap\])?$", maps, re.MULTILINE)
    spans = [range(int(start, 16), int(end, 16), 8) for start, end in spans]
    spans = [span for span in spans if len(span) < 1 << 22]
    chance = random.Random(1)

    def anywhere():
        return chance.choice(chance.choices(spans, [len(span) for span in spans])[0])

    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for _ in range(rounds):
            for _ in range(10_000):
                word = chance.choice(
                    [anywhere(), (1 << chance.randrange(65)) - 1, 1 << chance.randrange(64)]
                )
                os.pwrite(memory.fileno(), word.to_bytes(8, "little"), anywhere())
            yield


class Heap:
    def __init__(self, host, python="debian", **options):
        self.host = host
        self.puppet = host.puppet(PYTHONS[python], SOURCES / "heaps.py", **options)
        self.pid = self.puppet.pid
        self.is_free_threaded = self.run("not getattr(sys, '_is_gil_enabled', lambda: True)()")

    def wait_in(self, call):
        """Until the main thread is in this system call, and no other runs."""

        def calls():
            return [
                path.read_text()
                for path in sorted(Path(f"/proc/{self.pid}/task").glob("*/syscall"))
            ]

        main = Path(f"/proc/{self.pid}/syscall")
        wait_until(lambda: main.read_text().startswith(call) and "running\n" not in calls(), call)

    def run(self, line, settles=True):
        self.puppet.send(line)
        answer = json.loads(read_line(self.puppet.process.stdout))
        if settles:
            self.wait_in(READ_OF_STDIN)
        return answer

    def last_words(self, line):
        """Runs a line that ends in signal.pause(), and gives what it wrote to standard error."""
        self.puppet.send(line)
        self.wait_in(PAUSE)
        errors = self.puppet.process.stderr
        return errors and os.read(errors.fileno(), 1 << 16)

    def census(self, *options):
        return census(self.host, self.pid, *options)


class RubyHeap:
    def __init__(self, host, ruby, **options):
        self.host = host
        self.puppet = host.puppet(RUBIES[ruby], "-W0", "-Ku", SOURCES / "heaps.rb", **options)
        self.pid = self.puppet.pid

    def run(self, line):
        self.puppet.send(line)
        return json.loads(read_line(self.puppet.process.stdout))

    def census(self, *options):
        return census(self.host, self.pid, *options)
