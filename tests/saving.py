"""Saves profiles, and reads them with `report` and with Go's pprof."""

import json
import re
import shutil
import subprocess

from harness import ROOT, WORKLOADS, Host

CHAINS, OBJECTS, PUPPET = (WORKLOADS / name for name in ("chains", "objects", "puppet"))
GOLDEN = ROOT / "tests" / "fixtures" / "format1"
TYPES = ("alloc_objects", "alloc_space", "inuse_objects", "inuse_space")
FIELDS = ("calls", "bytes", "live_blocks", "live_bytes")
# These differ between two runs of one program.
PASSING = re.compile(
    r"timestamp|pid|start_time|duration_s|overhead_pct|.*rss_.*|followed_s|lifetimes|judged_by"
    r"|trend|surviving_pct|balance_.*"
)


def report(host, *arguments):
    return json.loads(host.run("report", "--format", "json", *arguments)[0])


def save(host, path, command, *program, options=()):
    assert not host.run(command, "--exact", *options, "-o", path, "--", *program)[0]
    return path


def lasting(value):
    if isinstance(value, dict):
        return {
            k: lasting(v) for k, v in value.items() if not PASSING.fullmatch(k.removeprefix("ns_"))
        }
    return [lasting(item) for item in value] if isinstance(value, list) else value


def go_pprof(path, *options):
    return subprocess.check_output(["go", "tool", "pprof", *options, path], text=True)


def go_totals(path):
    texts = (go_pprof(path, "-top", "-unit=B", f"-sample_index={kind}") for kind in TYPES)
    return [int(re.search(r"of (\d+)B? total", text)[1]) for text in texts]


def save_two_runs(folder):
    """Of `leaks`, from copies of one program in two folders."""
    steps = {
        "old": ("leak 10 1000", "alloc 900 300", "usable 70"),
        "new": ("leak 30 1000", "alloc 5 300", "usable 70"),
    }
    with Host() as host:
        for name, lines in steps.items():
            (folder / name).mkdir()
            program = shutil.copy(PUPPET, folder / name)
            save(host, folder / f"{name}.pb.gz", "leaks", program, *lines)
    return folder / "old.pb.gz", folder / "new.pb.gz"
