"""What each fuzz target is run on."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from rubies import RUBIES

from harness import BUILD, PYTHONS

HERE = Path(__file__).parent
BUILT = BUILD / "tests" / "fuzz"


@dataclass
class Case:
    target: str
    seeds: str | None = None  # a folder that make fills
    heap: tuple[object, ...] = ()  # a command line

    @property
    def program(self) -> Path:
        return Path(BUILT / "targets" / self.target)

    @property
    def environment(self) -> dict[str, str]:
        heap = shlex.join(map(str, self.heap))
        return {**os.environ, "G_SLICE": "always-malloc", "HEAPSNOOP_FUZZ_HEAP": heap}

    @property
    def inputs(self) -> list[Path]:
        """The seeds, among which are inputs that have shown a fault."""
        folders = [HERE / "seeds" / self.target]
        folders += [BUILT / "seeds" / self.seeds] if self.seeds else []
        return sorted(path for folder in folders for path in folder.glob("*"))


CASES = {
    "plan": Case("plan", "elf"),
    "unwind": Case("unwind", "elf"),
    "names": Case("names", "elf"),
    "python_lines": Case("python_lines"),
    "perf_map": Case("perf_map"),
    "proc": Case("proc"),
    "saved": Case("saved"),
    **{
        f"heap-{name}": Case("heap", heap=(python, "-BS", HERE / "seeds" / "heap.py"))
        for name, python in PYTHONS.items()
    },
    **{
        f"heap-ruby-{name}": Case("heap", heap=(ruby, "--disable-gems", HERE / "seeds" / "heap.rb"))
        for name, ruby in RUBIES.items()
    },
}
