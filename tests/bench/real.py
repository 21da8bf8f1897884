"""How long a user waits for each command on real programs at work, and the memory that it takes."""

import json
import tempfile
import time
from pathlib import Path

from bench.figures import heading, row
from bench.latency import MOST_MIB, MOST_TO_REPORT, measure
from bench.programs import PROGRAMS, pandas
from containers import make_cgroup
from serving import Server

from harness import Host

SECONDS = 1.5
LIGHT = ("top", "hist", "stacks")


def timed(host: Host, *arguments: object) -> tuple[str, float]:
    start = time.monotonic()
    return host.run(*arguments)[0], time.monotonic() - start


def waits(host: Host, pid: int, most: float) -> None:
    for command in (*LIGHT, "leaks", "leaks --inject"):
        to_probes, to_report, mib = measure(host, command, pid, SECONDS)
        is_met = to_probes <= most and to_report <= MOST_TO_REPORT
        row(
            command,
            f"{to_probes:.2f} s; {to_report:.2f} s; {mib:.0f} MiB",
            f"at most {most:g} s; {MOST_TO_REPORT} s" + f"; {MOST_MIB} MiB" * (command in LIGHT),
            is_met and (mib <= MOST_MIB or command not in LIGHT),
        )


def saved(host: Host, pid: int) -> None:
    path = Path(host.enter_context(tempfile.TemporaryDirectory()), "stacks.pb.gz")
    host.run("stacks", "-d", SECONDS, "-p", pid, "-o", path)
    forms = ("json", "text", "csv", "folded", "html")
    reports = [timed(host, "report", path, "--format", form) for form in forms]
    stacks = [s for p in json.loads(reports[0][0])["processes"] for s in p.get("stacks", [])]
    whole = sum(s["calls"] for s in stacks if s["complete"]) / sum(s["calls"] for s in stacks)
    row("calls with whole stacks", f"{whole:.1%}", "at least 99%", whole >= 0.99)
    row(
        "report, in the slowest format", f"{max(t for _, t in reports):.2f} s; {len(stacks)} stacks"
    )


def scrape(host: Host, pid: int) -> None:
    server = Server(host, "-p", pid)
    start = time.monotonic()
    server.get("/metrics")
    row("serve, a scrape", f"{(time.monotonic() - start) * 1e3:.0f} ms")
    server.stop()


def run() -> None:
    for start in PROGRAMS:
        heading(f"{start.__name__}: to live probes; from Ctrl-C to the exit; memory, maps included")
        with Host() as host:
            pid = start(host, make_cgroup(host))
            waits(host, pid, 1 if start is pandas else 0.3)
            saved(host, pid)
            scrape(host, pid)
            for command in ("objects", "triage"):
                row(f"{command}, a whole run", f"{timed(host, command, '-p', pid)[1]:.2f} s")
