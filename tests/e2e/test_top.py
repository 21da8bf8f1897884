"""Drives the full screen in tmux."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from screen import Screen

from harness import SOURCES, WORKLOADS, calls_of_size, only, under, wait_until

pytestmark = pytest.mark.builder


@pytest.fixture
def open_top(host, tmp_path):
    def start(*arguments):
        screen = Screen(tmp_path / "tmux", *arguments)
        host.callback(screen.do, "kill-server")
        return screen

    return start


def test_sort_filter_pause_help_open_resize(host, open_top):
    many, large = host.puppet(), host.puppet()
    for puppet, name, load in ((many, "many", "pace 1500 16"), (large, "large", "pace 100 100000")):
        puppet.do(f"name {name}")
        puppet.do(load)
    screen = open_top("-p", f"{many.pid},{large.pid}")
    screen.shows(
        "2 processes", "budget 2%", "lost 0", "RSS", "GROWTH/min", "sort:bytes", without="TREND"
    )
    screen.order("large", "many")
    screen.press("s")
    screen.shows("sort:calls")
    screen.order("many", "large")

    screen.press("/", "l", "A", "x", "BSpace", "Enter")
    screen.shows("large", "/lA", without="many")
    screen.press("Escape")
    screen.shows("many", "large")
    screen.press("?")
    screen.shows("Keys", "pause the screen")
    screen.press("x", "g")
    screen.shows("many (1)", without="Keys")
    screen.press("g")
    screen.shows("(host) (2)")

    screen.press("g", "Down", "Enter")
    screen.shows("large", "64K..128K", "allocate_blocks", "< pace", without="many")
    screen.press("b", "b")
    screen.shows("FUNCTIONS by calls", "allocate_blocks", "by:function", without="< pace")
    screen.press("b", "b", "b")
    screen.do("resize-window", "-x", "200", "-y", "50")
    wait_until(lambda: re.search("LAYER.*STACKS", screen.shows("TREND", "LIMIT")), "two panes")

    large.do("stop")
    screen.press("Space")
    frozen = screen.shows("PAUSED")
    large.do("alloc 4321 3000")
    assert screen.shows("PAUSED") == frozen
    screen.press("Space")
    screen.shows("2048..4095       4321", without="PAUSED")

    large.send("quit")
    screen.shows("ended", "4321")
    screen.press("Escape")
    wait_until(lambda: re.search("^>.*large", screen.shows("many"), re.M), "the selection")
    screen.press("q")
    screen.shows("status 0")


def test_a_commands_output_is_not_lost(open_top, tmp_path):
    script = f"echo first; echo second; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 5"
    screen = open_top("--", "sh", "-c", script)
    screen.shows("output: second", without="first")
    (tmp_path / "go").touch()
    screen.shows("first\nsecond", "status 5")


def test_the_output_of_a_child_that_outlives_the_command_is_kept(open_top, tmp_path):
    child = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo late"
    screen = open_top("--", "sh", "-c", f"({child}) & echo early")
    screen.shows("output: early")
    screen.press("q")
    text = screen.shows("still running", "status 0").replace("\n", "")
    path = Path(re.search(r"/\S*heapsnoop-output-\w{6}", text)[0])
    (tmp_path / "go").touch()
    wait_until(lambda: path.read_text() == "early\nlate\n")
    path.unlink()


def test_a_filter_counts_in_rows_that_are_closed(host, open_top):
    puppet = host.puppet()
    screen = open_top("--include", "allocate_blocks", "-p", puppet.pid)
    screen.shows("puppet")

    def shows_gigabytes():
        return re.search(r"\d[GT] .*glibc|glibc.*\d[GT] ", screen.shows())

    # Calls in its first moments are not enough.
    for _ in range(3):
        wait_until(lambda: puppet.do("alloc 1 2000000000") and shows_gigabytes())
        wait_until(lambda: not shows_gigabytes())


def test_objects_of_the_selected_process(host, open_top):
    puppet = host.puppet("/usr/bin/python3", SOURCES / "appender.py")
    puppet.do("serve 200000")
    wait_until(lambda: puppet.do("count") > 10)
    screen = open_top("-p", puppet.pid)
    screen.shows("python3", "o objects")
    screen.press("o")
    screen.shows("esc back", "bytes", without="CALLS/s")
    wait_until(lambda: screen.press("j") or "__main__.ROWS (list" in screen.shows())
    screen.press("Escape")
    screen.shows("CALLS/s")
    screen.press("o", "q")
    screen.shows("status 0")


def test_rubys_lines_and_classes(host, open_top):
    puppet = host.puppet("ruby", "--disable-gems", SOURCES / "hog.rb")
    screen = open_top("-p", puppet.pid)
    screen.shows("rb3.1")
    screen.press("Enter")
    wait_until(lambda: puppet.ask("1") and "Object#load_orders" in screen.shows())
    screen.press("Escape")
    screen.shows("o objects")
    screen.press("o")
    screen.shows("esc back", "SLOTS", "Order")


def test_live_bytes_fit_a_narrow_screen(open_top):
    screen = open_top("--", WORKLOADS / "puppet", "leak 100 1000", "rest 600000")
    header, row = screen.shows("LIVE", "98K").splitlines()[1:3]
    assert (
        header.split()[1:] == "PROCESS / CONTAINER RSS LIVE GROWTH/min CALLS/s BYTES/s COST".split()
    )
    os.kill(int(row.split()[1]), signal.SIGKILL)


def test_a_process_that_is_not_covered_opens_on_its_first_touches(host, open_top):
    puppet = host.puppet(WORKLOADS / "idle-go")
    screen = open_top("-p", puppet.pid)
    screen.shows("!")
    screen.press("Enter")
    screen.shows("First touched", "t calls")
    wait_until(lambda: puppet.do("grow") and "main.grow" in screen.shows())
    screen.press("t")
    screen.shows("t first touched", without="main.grow")


def test_w_saves_the_totals(host, open_top, tmp_path):
    puppet = host.puppet()
    screen = open_top("--exact", "-p", puppet.pid)
    screen.shows("w save")
    screen.press("Enter")
    asked = []
    wait_until(
        lambda: asked.append(puppet.do("alloc 1 3000")) or "allocate_blocks" in screen.shows()
    )
    puppet.do("alloc 4321 100000")
    screen.shows(" 4321 ")
    screen.press("w")
    screen.shows("Saved heapsnoop-")
    (path,) = tmp_path.glob("heapsnoop-*.pb.gz")
    process = only(json.loads(host.run("report", path, "--format", "json")[0]))
    assert (calls_of_size(process, 3000), calls_of_size(process, 100000)) == (len(asked), 4321)
    process = only(json.loads(host.run("report", path, "--view", "stacks", "--format", "json")[0]))
    assert 4321 < under(process, "allocate_blocks")[0] <= 4321 + len(asked)
