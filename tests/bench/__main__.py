"""Runs the parts of the benchmark that are named, or all but `soak` and `cpython`, which are long."""

import importlib
import platform
import sys

from bench import figures

PARTS = [
    "per_call",
    "python_stacks",
    "naming",
    "budget",
    "scale",
    "detach",
    "latency",
    "real",
    "tenfold",
    "sampler",
    "objects",
    "ruby_objects",
    "live",
    "saved",
    "triage",
    "touches",
    "serve",
]

print(f"Linux {platform.release()}")
for part in sys.argv[1:] or PARTS:
    importlib.import_module(f"bench.{part}").run()
print(
    f"\n{len(figures.missed)} targets were missed." if figures.missed else "\nEvery target was met."
)
