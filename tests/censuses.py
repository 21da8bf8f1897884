"""Drives workloads/heaps.py, and takes censuses of it."""

import json
import os
from pathlib import Path

from harness import PYTHONS, SOURCES, only, read_line, wait_until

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
