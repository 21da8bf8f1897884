import sys

import pytest

from harness import IN_GUEST, SOURCES, only

ROWS = 500 if IN_GUEST else 20000
PROGRAMS = {
    "sqlite3": [
        "sqlite3",
        "-cmd",
        f".parameter set @rows {ROWS}",
        ":memory:",
        f".read {SOURCES}/orders.sql",
    ],
    "python3": [sys.executable, SOURCES / "json_loop.py", ROWS // 200],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_stacks_are_whole(host, name):
    process = only(host.profile("stacks", *PROGRAMS[name]))
    whole = [stack for stack in process["stacks"] if stack["complete"]]
    assert process["calls"] > 5 * ROWS and not process["notices"]
    assert sum(stack["calls"] for stack in whole) >= 0.99 * process["calls"]
    wanted = "sqlite3_step" if name == "sqlite3" else "<module>"
    assert any(frame["function"] == wanted for stack in whole for frame in stack["frames"])
