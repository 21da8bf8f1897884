"""Programs under load. A server runs on one CPU and its client on the other."""

import csv
import re
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

from harness import SOURCES, WORKLOADS, Host, children_of, read_line, wait_until

SERVER, CLIENT = ["taskset", "-c", "0"], ["taskset", "-c", "1"]


@dataclass
class Work:
    units: float  # each of which makes the same calls
    rate: float
    p99_ms: float | None = None


class Load:
    pid: int

    def drive(self, seconds: float) -> Work:
        raise NotImplementedError


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_for_port(port: int) -> None:
    def is_open() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_open)


def output_of(*command: object) -> str:
    return subprocess.run(
        [*CLIENT, *map(str, command)], capture_output=True, text=True, check=True
    ).stdout


class Redis(Load):
    def __init__(self, host: Host) -> None:
        self.port, self.rate = free_port(), 1e5
        options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--appendonly", "no"]
        self.pid = host.start(*SERVER, "redis-server", *options, stdout=subprocess.DEVNULL).pid
        wait_for_port(self.port)

    def drive(self, seconds: float) -> Work:
        count = int(self.rate * seconds) // 1600 * 1600 + 1600  # at the last run's rate
        options = [
            "-h",
            "127.0.0.1",
            "-p",
            self.port,
            "-t",
            "set",
            "-P",
            16,
            "-r",
            10000,
            "-n",
            count,
            "--csv",
        ]
        (result,) = csv.DictReader(output_of("redis-benchmark", *options).splitlines())
        self.rate = float(result["rps"])
        return Work(count, self.rate, float(result["p99_latency_ms"]))


class Service(Load):
    port: int

    def drive(self, seconds: float) -> Work:
        text = output_of(
            "wrk",
            "-t1",
            "-c4",
            f"-d{max(round(seconds), 1)}s",
            "--latency",
            f"http://127.0.0.1:{self.port}/",
        )
        ((count,), (rate,)) = (
            re.findall(r"(\d+) requests in", text),
            re.findall(r"Requests/sec:\s+(\S+)", text),
        )
        ((p99, unit),) = re.findall(r"99%\s+([\d.]+)(\w+)", text)
        return Work(int(count), float(rate), float(p99) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit])


class Flask(Service):
    def __init__(self, host: Host) -> None:
        self.port = free_port()
        options = ["--bind", f"127.0.0.1:{self.port}", "--chdir", SOURCES, "--log-level", "error"]
        master = host.start(*SERVER, sys.executable, "-m", "gunicorn", *options, "shop:app")
        wait_for_port(self.port)
        self.pid = master.pid
        wait_until(lambda: children_of(master.pid))


class Puma(Service):
    def __init__(self, host: Host) -> None:
        self.port = free_port()
        options = ["--bind", f"tcp://127.0.0.1:{self.port}", "--config", "-", "--silent"]
        self.pid = host.start(*SERVER, "puma", *options, SOURCES / "shop.ru").pid
        wait_for_port(self.port)


class Scripted(Load):
    """A program that answers each request for a unit of work with some lines."""

    process: subprocess.Popen[bytes]
    request: bytes
    lines = 1

    def drive(self, seconds: float) -> Work:
        assert self.process.stdin
        start, units = time.monotonic(), 0
        while (elapsed := time.monotonic() - start) < seconds:
            self.process.stdin.write(self.request)
            for _ in range(self.lines):
                assert read_line(self.process.stdout)
            units += 1
        return Work(units, units / elapsed)


class Sqlite(Scripted):
    request = f".read {SOURCES}/orders.sql\n".encode()
    lines = 2

    def __init__(self, host: Host) -> None:
        self.process = host.start(*SERVER, "sqlite3", "-cmd", ".parameter set @rows 20000")
        self.pid = self.process.pid


class SlowSqlite(Sqlite):
    """Varied code that calls seldom."""

    request = (
        b"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000) "
        b"SELECT sum((SELECT count(*) FROM t WHERE x * i % 7 = 1 AND y LIKE '%a%')) FROM n;\n"
    )
    lines = 1

    def __init__(self, host: Host) -> None:
        table = (
            "CREATE TABLE t AS SELECT value AS x, hex(value * 77) AS y FROM generate_series(1, 200)"
        )
        self.process = host.start(*SERVER, "sqlite3", "-cmd", table)
        self.pid = self.process.pid


class Loop(Load):
    """The puppet's own loops, whose units are calls."""

    def __init__(self, host: Host, command: str) -> None:
        self.puppet = host.puppet(*SERVER, WORKLOADS / "puppet")
        self.pid, self.command = self.puppet.pid, command

    def drive(self, seconds: float) -> Work:
        self.puppet.do(self.command)
        start = time.monotonic()
        time.sleep(seconds)
        calls = self.puppet.do("stop")
        return Work(calls, calls / (time.monotonic() - start))
