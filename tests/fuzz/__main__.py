"""Runs libFuzzer on each case in turn. Usage: python3 -m fuzz SECONDS [CASE...]"""

import random
import resource
import shutil
import subprocess
import sys

from fuzz.cases import CASES

from harness import BUILD

MOST_BYTES = 1 << 15


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(name: str, seconds: str) -> bool:
    case, corpus, log = CASES[name], BUILD / "corpus" / name, BUILD / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    for path in case.inputs:
        shutil.copy(path, corpus)
    # The tests replay no corruptions, since no two runs of an interpreter have quite the same heap.
    for size in (1 << 10, 1 << 13, MOST_BYTES) if case.heap else ():
        (corpus / f"random-{size}").write_bytes(random.randbytes(size))
    options = [
        f"-max_total_time={seconds}",
        f"-max_len={MOST_BYTES}",
        f"-artifact_prefix={BUILD}/{name}-",
    ]
    before = cpu_seconds()
    # `proc` writes files for each input, and on a disk would spend its time waiting.
    environment = case.environment | {"TMPDIR": "/dev/shm"}
    with log.open("w") as output:
        status = subprocess.call(
            [case.program, *options, "-timeout=60", corpus], env=environment, stderr=output
        )
    last_line = log.read_text(errors="replace").splitlines()[-1]
    verdict = f"FAILED, see {log}" if status else last_line
    print(f"{name}: {verdict}; {cpu_seconds() - before:.0f} s of CPU", flush=True)
    return not status


seconds, *names = sys.argv[1:]
if unknown := set(names) - set(CASES):
    sys.exit(f"{', '.join(unknown)}: not among {', '.join(CASES)}")
sys.exit(not all([fuzz(name, seconds) for name in names or CASES]))
