"""Starts targets for the sampler, and looks for it in them."""

import os
import struct
from pathlib import Path

from harness import ALLOCATORS, PATIENCE, WORKLOADS, only

EVERY_BLOCK = ("--exact", "--inject")
LIBRARY_NAMES = ["glibc", "musl", *ALLOCATORS]


def build_for(allocator, program):
    return WORKLOADS / (f"{program}-musl" if allocator == "musl" else program)


def preload(allocator):
    return {"LD_PRELOAD": ALLOCATORS[allocator]} if allocator in ALLOCATORS else {}


def launch(host, allocator, command, program, *arguments, options=()):
    settings = [f"{name}={value}" for name, value in preload(allocator).items()]
    settings += ["NO_PVALLOC=1"] if allocator == "jemalloc" else []
    report = host.profile(command, "env", *settings, program, *arguments, options=options)
    return only(report, comm=program.name[:15])


def mappings(pid):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, mode, offset, _, _, *name = line.split()
        yield *(int(end, 16) for end in span.split("-")), mode, int(offset, 16), "".join(name[:1])


def samplers(pid):
    return [range(m[0], m[1]) for m in mappings(pid) if m[4] == "/memfd:heapsnoop-sampler"]


def hooks(pid):
    """How many words of a process's files lead to the sampler, or have changed in a symbol table."""
    (code,) = samplers(pid)
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, mode, offset, name in mappings(pid):
            if "x" in mode or "r" not in mode or not name.startswith("/") or "memfd" in name:
                continue
            content = os.pread(memory.fileno(), end - start, start)
            if offset == 0:
                count += not content.startswith(Path(name).read_bytes()[: end - start])
            else:
                count += sum(word in code for (word,) in struct.iter_unpack("Q", content))
    return count


def refusal(process):
    assert process["method"] != "sampler"
    (message,) = (n["message"] for n in process["notices"] if n["code"] == "no_sampler")
    return message


def start_steadfast(host, *kinds, allocator="glibc"):
    env = {"PLUGIN": WORKLOADS / "plugin_one.so"} | preload(allocator)
    return host.puppet(build_for(allocator, "steadfast"), *kinds, env=env)


def assert_steady(target):
    output, _ = target.process.communicate(timeout=PATIENCE)
    assert (target.process.returncode, output.split()[:1]) == (0, [b"steady"])
