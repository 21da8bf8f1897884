"""Whether CPython's own tests give the same results alone, with the sampler and under probes.

BENCH_PYTHON names another interpreter that has its `test` package, and BENCH_MODULES other modules.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from bench.figures import heading, row

from harness import HEAPSNOOP, Namespace

PYTHON = os.environ.get("BENCH_PYTHON", sys.executable)
# Probes on every call make a module 10 to 20 times slower, so they get only the quicker ones.
QUICK = """atexit audit call ctypes epoll faulthandler fcntl file_eintr fileio finalization fork1
    frame gc generators interpreters mmap openpty os poll popen posix pty re resource select signal
    sys sys_setprofile thread threading threadsignals time tracemalloc wait3 wait4"""
OTHERS = """_xxsubinterpreters array ast asyncgen bytes bz2 cmd_line code context coroutines cprofile
    deque descr dict eintr exceptions functools hashlib import io json list lzma marshal memoryview
    multiprocessing_fork pyexpat queue selectors set stable_abi_ctypes struct subprocess
    sys_settrace tempfile threading_local traceback weakref zlib"""
WAYS = {
    "with the sampler": (["leaks"], f"{QUICK} {OTHERS}"),
    "under --exact": (["stacks", "--exact"], QUICK),
}
# They ask whether Python's allocator table holds its own functions, and fail under tracemalloc too.
SEE_THE_SAMPLER = {"test_debugmallocstats", "test_pythonmalloc"}


def modules_of(usual: str) -> list[str]:
    return os.environ.get("BENCH_MODULES", usual).split()


def run_module(module: str, options: list[str]) -> tuple[dict[str, str], int]:
    """Each test's outcome, and the calls that were counted. The tests see no other process and no
    network but a loopback of their own."""
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    # As root, they would set the clock.
    as_nobody = ["setpriv", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups"]
    with tempfile.TemporaryDirectory() as name, Namespace() as world:
        shutil.chown(name, "nobody")
        results, report = Path(name, "results.xml"), Path(name, "report.json")
        world.start(
            *isolated,
            *("env", "--chdir", name),
            *([HEAPSNOOP, *options, "-n", 1, "-o", report, "--"] if options else []),
            *as_nobody,
            *(PYTHON, "-m", "test", "--timeout", 900, "--tempdir", name, "--junit-xml", results),
            f"test_{module}",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"HOME": name},
            start_new_session=True,
        ).wait()
        cases = ElementTree.parse(results).iter("testcase") if results.exists() else []
        outcomes = {
            case.attrib["name"]: next(
                (kind for kind in ("error", "failure", "skipped") if case.find(kind) is not None),
                "passed",
            )
            for case in cases
            if "name" in case.attrib
        }
        processes = json.loads(report.read_text())["processes"] if report.exists() else []
    return outcomes, sum(process.get("calls", 0) for process in processes)


def cpu_minutes() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) / 60


def run() -> None:
    heading(f"CPython's tests, on {PYTHON}")
    alone = {module: run_module(module, [])[0] for module in modules_of(f"{QUICK} {OTHERS}")}
    outcomes = [outcome for module in alone.values() for outcome in module.values()]
    row(
        "alone",
        f"{len(alone)} modules; {outcomes.count('passed'):,} of {len(outcomes):,} tests pass; "
        f"{cpu_minutes():.1f} CPU-minutes",
        "each module runs",
        all(alone.values()),
    )
    for way, (options, usual) in WAYS.items():
        start, tests, differences, unwatched = cpu_minutes(), 0, 0, 0
        for module in modules_of(usual):
            ours, calls = run_module(module, options)
            tests, unwatched = tests + len(ours), unwatched + (not calls)
            for test in sorted(ours.keys() | alone[module].keys()):
                if ours.get(test) != alone[module].get(test):
                    is_known = "--exact" not in options and test.split(".")[-1] in SEE_THE_SAMPLER
                    differences += not is_known
                    change = f"{alone[module].get(test)} alone, {ours.get(test, 'failure')} here"
                    row("as documented" if is_known else "", f"{test}: {change}")
        row(
            way,
            f"{len(modules_of(usual))} modules, {unwatched} with no counts; {differences} of "
            f"{tests:,} tests differ otherwise; {cpu_minutes() - start:.1f} CPU-minutes",
            "none",
            not differences and not unwatched,
        )
