"""The tools that heapsnoop is measured against."""

import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import Host, read_line


def start_bpftrace(host: Host, *libraries: Path) -> Callable[[], object]:
    """Gives the function that stops it. It probes every user of a file, so pass private copies."""
    probes = ", ".join(f"uprobe:{library}:malloc" for library in libraries)
    program = f'{probes} {{ @[pid, ustack] = hist(arg0); }} i:ms:50 {{ printf("live\\n"); }}'
    process = host.start("bpftrace", "-B", "line", "-e", program, stderr=subprocess.DEVNULL)
    while (line := read_line(process.stdout)) != "live\n":
        assert line, "bpftrace did not start"

    def stop() -> None:
        process.send_signal(signal.SIGINT)
        process.communicate()

    return stop
