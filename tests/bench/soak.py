"""Whether `serve` stays level while processes, names, program files and cgroups come and go.

BENCH_SOAK_MINUTES changes the length. The first half is for filling what `serve` keeps on purpose.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import deque
from pathlib import Path
from statistics import median
from typing import Any

from bench.figures import heading, row
from bench.scale import cpu_seconds, maps_bytes, own_bytes
from containers import inside, make_cgroup
from serving import Server

from harness import HEAPSNOOP, WORKLOADS, Host, Namespace, names, only

MINUTES = float(os.environ.get("BENCH_SOAK_MINUTES", "20"))
STAGES = 8
READ_EVERY = 11
WAVES_AT_ONCE = 3  # one starts each second
SCRAPE_EVERY = {
    "/healthz": 2,
    "/metrics": 5,
    "/debug/pprof/allocs": 59,
    "/debug/pprof/heap": 61,
    "/profile.pb.gz": 67,
    "/": 71,
}
PYTHON = """import time
open("/proc/self/comm", "w").write("{name}")
def make_{name}(): return [str(i) * 9 for i in range(50)]
while make_{name}(): time.sleep(0.2)
"""
RUBY = """File.write("/proc/self/comm", "{name}")
def make_{name} = (1..50).map {{ |i| i.to_s * 200 }}
sleep 0.2 while make_{name}
"""


def start_wave(world: Host, number: int) -> Host:
    """All that it starts is new: names, files, functions and a container's cgroup."""
    wave = Host()
    wave.prefix = world.prefix
    folder = Path(wave.enter_context(tempfile.TemporaryDirectory()))
    parent = make_cgroup(wave)
    cgroup = make_cgroup(wave, parent=parent, name=f"docker-{uuid.uuid4().hex * 2}.scope")
    program = shutil.copy(WORKLOADS / "puppet", folder / f"c{number}")
    static = shutil.copy(WORKLOADS / "puppet-musl-static", folder / f"static{number}")
    commands = [
        [program, "rest 200", "crowd 4 300", "brood 2 200", "leak 20 5000", "trickle"],
        [static, "rest 200", "map 2 65536", "trickle"],
        [WORKLOADS / "puppet", f"name brief{number}", "rest 300", "alloc 100 64"],
    ]
    script = folder / "script"
    if number % 2:
        script.write_text(PYTHON.format(name=f"python{number}"))
        commands.append([sys.executable, "-IS", script])
    else:
        script.write_text(RUBY.format(name=f"ruby{number}"))
        commands.append(["ruby", "--disable-gems", script])
    for command in commands:
        wave.start(*inside(cgroup), *command, stdout=subprocess.DEVNULL)
    return wave


def end_waves(waves: deque[Host], left: int) -> None:
    while len(waves) > left:
        waves.popleft().close()


def levels(pid: int) -> dict[str, float]:
    """A slow leak would hide for hours in the RSS that drawing a page leaves free."""
    with Host() as host:
        census = json.loads(host.run("objects", "--format", "json", "-p", pid)[0])
    return {
        "heap in use, MiB": only(census, pid=pid)["heaps"][0]["bytes"] / 2**20,
        "RSS, MiB": own_bytes(pid, "VmRSS") / 2**20,
        "BPF maps, MiB": maps_bytes(pid) / 2**20,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "mappings": len(re.findall("\n", Path(f"/proc/{pid}/maps").read_text())),
    }


def churn(world: Host, server: Server) -> list[dict[str, float]]:
    waves: deque[Host] = deque()
    world.callback(end_waves, waves, 0)
    readings, began = [], time.monotonic()
    for second in itertools.count(1):
        waves.append(start_wave(world, second))
        end_waves(waves, WAVES_AT_ONCE)
        for path, every in SCRAPE_EVERY.items():
            if second % every == 0:
                server.get(path)
        time.sleep(max(began + second - time.monotonic(), 0))
        if second % READ_EVERY == 0:
            readings.append(levels(server.pid))
        if time.monotonic() - began >= MINUTES * 60:
            break
    return readings


def check_resident(report: dict[str, Any]) -> None:
    """Its stacks must keep their names while those of the others are forgotten."""
    resident = only(report, comm="resident")
    named = sum(stack["calls"] for stack in resident["stacks"] if "<module>" in names(stack))
    share = named / resident["calls"]
    row("a process that stays", f"{share:.1%} of its calls have named stacks", "99%", share >= 0.99)


def run() -> None:
    heading(f"`serve --live` over {MINUTES:g} minutes: the median of each of {STAGES} stages")
    with Namespace() as world:
        world.start(sys.executable, "-ISc", PYTHON.format(name="resident"))
        server = Server(world, "--live")
        readings = churn(world, server)
        share, metrics = cpu_seconds(server.pid) / (MINUTES * 60), server.metrics()
        saved = world.start(HEAPSNOOP, "report", "--format", "json", "-", bufsize=-1)
        report = json.loads(saved.communicate(server.get("/profile.pb.gz"))[0])
        server.stop()
    length = len(readings) // STAGES
    for name in readings[0]:
        stages = [
            median(reading[name] for reading in readings[stage * length :][:length])
            for stage in range(STAGES)
        ]
        is_level = max(stages[-2:]) <= max(stages[:-2]) * 1.02
        row(name, ", ".join(f"{stage:.1f}" for stage in stages), "level", is_level)
    seen = {
        labels["comm"].rstrip("0123456789")
        for name, labels, value in metrics
        if name == "calls_total" and labels["container"] and value
    }
    kinds = ["c", "static", "brief", "python", "ruby"]
    row("counted, in containers", ", ".join(k for k in kinds if k in seen), "all", seen >= {*kinds})
    check_resident(report)
    row("heapsnoop's CPU", f"{share:.1%} of a core")
