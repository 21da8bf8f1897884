"""The tools that heapsnoop is measured against."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import Host, read_line


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # SIGINT is ignored under a shell's &
    process.communicate()


def start_bpftrace(host: Host, *libraries: Path) -> Callable[[], object]:
    """Gives the function that stops it. It probes every user of a file, so pass private copies."""
    probes = ", ".join(f"uprobe:{library}:malloc" for library in libraries)
    program = f'{probes} {{ @[pid, ustack] = hist(arg0); }} i:ms:50 {{ printf("live\\n"); }}'
    process = host.start("bpftrace", "-B", "line", "-e", program, stderr=subprocess.DEVNULL)
    while (line := read_line(process.stdout)) != "live\n":
        assert line, "bpftrace did not start"
    return lambda: stop(process)


def start_memleak(host: Host, pid: int, library: Path) -> Callable[[], object]:
    """Gives the function that stops it. bcc wants both of Debian's header packages in one tree."""
    headers = Path(host.enter_context(tempfile.TemporaryDirectory()))
    for package in sorted(Path("/usr/src").glob("linux-headers-*"))[-2:]:
        subprocess.run(["cp", "-rs", package / "include", package / "arch", headers], check=True)
    process = host.start(
        *("memleak-bpfcc", "-p", pid, "--obj", library, 1),
        env={"BCC_KERNEL_SOURCE": headers, "PYTHONUNBUFFERED": 1},
        stderr=subprocess.DEVNULL,
    )
    while "Top 10" not in (line := read_line(process.stdout)):
        assert line, "memleak did not start"
    return lambda: stop(process)
