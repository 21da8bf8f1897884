"""How long a large page takes to open, and a large host to scrape."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench.figures import heading, row
from bench.scale import cpu_seconds, memory_bytes
from browser import Browser
from serving import Server

from harness import WORKLOADS, Host, Namespace

PROCESSES = 1000
# Five choices of ten, with four frames to each: 100,000 stacks of 22 frames, of uneven weights.
BRANCHING = """
def descend(depth, size):
    if not depth:
        return bytes(600 + size)
    for choice, step in enumerate(steps):
        step(depth - 1, size * (choice + 1) // 6 + 1)
for name in "abcdefghij":
    exec(f'''
def handle_{name}(*more): decode_{name}(*more)
def decode_{name}(*more): build_{name}(*more)
def build_{name}(*more): descend(*more)''')
steps = [globals()[f"handle_{name}"] for name in "abcdefghij"]
descend(5, 10000)
"""
AFTER_DRAWING = (
    "return new Promise(done => requestAnimationFrame(() => setTimeout(() => done({}))))"
)


def open_page(host: Host, page: Path) -> None:
    host.run(
        "stacks", "--exact", "--min-size", "600", "-o", page, "--", sys.executable, "-c", BRANCHING
    )
    browser = Browser(host)
    times = []
    for _ in range(3):
        browser.open("about:blank")
        browser.open(page.as_uri())
        times.append(browser.run(AFTER_DRAWING.format("performance.now()")) / 1000)
    stacks = int(browser.each("#stacks .more-lines")[0].split()[-1].replace(",", ""))
    seconds = statistics.median(times)
    row(
        f"{stacks} stacks, {page.stat().st_size >> 20} MiB",
        f"{seconds:5.2f} s to open",
        "100,000 in 2 s",
        stacks >= 100_000 and seconds <= 2,
    )
    for name, action in {
        "a zoom": "document.querySelectorAll('.box')[6].click()",
        "another measure, of all": "reset.click(); start = performance.now(); measures.firstChild.click()",
        "a search": "search.value = 'decode_c'; search.oninput()",
    }.items():
        script = f"let start = performance.now(); {action}; {AFTER_DRAWING.format('performance.now() - start')}"
        row(name, f"{browser.run(script) / 1000:5.2f} s")


def scrape(world: Host) -> None:
    """Each has a name of its own, and so its own series. One in five allocates."""
    script = f"""for i in $(seq {PROCESSES}); do
        if [ $((i % 5)) = 0 ]; then task=trickle; else task='rest 3600000'; fi
        {WORKLOADS / "puppet"} "name p$i" "$task" &
    done; echo ready 0; wait"""
    world.puppet("sh", "-c", script)
    server = Server(world)
    time.sleep(8)
    times, before, began = [], cpu_seconds(server.pid), time.monotonic()
    for _ in range(10):
        time.sleep(1)
        start = time.monotonic()
        size = len(server.get("/metrics"))
        times.append((time.monotonic() - start) * 1000)
    share = (cpu_seconds(server.pid) - before) / (time.monotonic() - began)
    count = server.metrics().sum("processes")
    row(
        f"{count:.0f} processes, {size >> 10} KiB",
        f"{statistics.median(times):5.0f} ms to scrape; at worst {max(times):.0f}",
        "1,000 in 100 ms",
        count >= PROCESSES and statistics.median(times) <= 100,
    )
    row(
        "scraped each second",
        f"{share:5.1%} of a core; {memory_bytes(server.pid) >> 20} MiB, maps included",
    )
    server.stop()


def run() -> None:
    heading("The page, in headless Chromium")
    with Host() as host, tempfile.TemporaryDirectory() as folder:
        open_page(host, Path(folder) / "page.html")
    heading("`serve`")
    with Namespace() as world:
        scrape(world)
