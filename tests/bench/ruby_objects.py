"""How fast `objects` reads each Ruby's heap, beside ObjectSpace.dump_all, which stops the process."""

from bench.figures import heading, row
from bench.objects import MILLION, evaluate, median, timing
from rubies import RUBIES

from harness import SOURCES, Host

OBJECTS_PER_ROW = 5  # see make_rows in the workload
DUMP = "seconds { File.open(File::NULL, 'w') { ObjectSpace.dump_all(output: _1) } }"


def measure(host: Host, name: str) -> None:
    puppet = host.puppet(RUBIES[name], SOURCES / "heaps.rb")
    evaluate(puppet, f"make_rows({5 * MILLION // OBJECTS_PER_ROW})")
    run = median(puppet)
    row(
        f"{run.process['runtime']}, {run.process['anonymous_bytes'] >> 20} MiB",
        timing(run),
        "at most 0.5 s",
        run.seconds <= 0.5,
    )
    row("  our memory", f"{run.peak_bytes / run.objects:6.1f} bytes an object")
    row("  explained", f"{run.process['explained_pct']:6.1f}% of anonymous RSS")
    seconds = evaluate(puppet, f"$collects = false; {DUMP}")
    row("  dump_all, to /dev/null", f"{seconds:6.2f} s, or {seconds / run.seconds:.0f}x")


def run() -> None:
    heading("`objects` on 5 million Ruby objects: Structs, instances, hashes, strings and arrays")
    for name in RUBIES:
        with Host() as host:
            measure(host, name)
