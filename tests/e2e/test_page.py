"""The HTML report, in headless Chromium."""

import shutil

import pytest
from browser import ESCAPE, Browser
from serving import Server

from harness import WORKLOADS, Host

pytestmark = pytest.mark.builder

TAG = "</script><script>document.title='hit'</script><img src=x onerror=alert(1)><!--"
# Each call of a leaf asks for 1 MiB, and nothing else comes near that size.
PROGRAM = f"""
import sys, time
kept = []
def keep(): kept.append(bytes(2**20 - 33))
def drop(): bytes(2**20 - 33)
def tagged(): bytes(2**20 - 33)
tagged.__code__ = tagged.__code__.replace(co_name={TAG!r}, co_qualname={TAG!r})
def load(count):
    for _ in range(count): keep(); time.sleep(0.05)
def render(count):
    for _ in range(count): drop()
def gone(count):
    for _ in range(count): drop()
loads, renders, gones = map(int, sys.argv[1:])
load(loads); render(renders); gone(gones)
for _ in range(20): tagged()
"""


def record(host, path, *counts, command="leaks"):
    program = ["/usr/bin/python3", "-c", PROGRAM, *counts]
    host.run(command, "--exact", "--no-inject", "--min-size", "1M", "-o", path, "--", *program)
    return path


@pytest.fixture(scope="module")
def chromium():
    with Host() as host:
        yield Browser(host)


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.complaints() == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with Host() as host:
        return record(host, tmp_path_factory.mktemp("page") / "a report.html", 50, 130, 0).as_uri()


def widths(browser):
    """Of the boxes, in percent, by function."""
    return dict(browser.each("button.box", "[node.firstChild?.data, parseFloat(node.style.width)]"))


def lines(browser, section):
    return browser.each(
        f"#{section} tbody tr", "[...node.cells].map(cell => cell.innerText.trim())"
    )


def test_widths_follow_the_measure(browser, report):
    browser.open(report)
    browser.click("#measures button", "Calls")
    shown = widths(browser)
    assert (shown["load"], shown["render"], shown[TAG]) == pytest.approx((25, 65, 10))
    browser.point_at(".box", "render")
    assert "Calls 130 (130), 65% of all" in browser.each("#tip")[0]

    browser.click("#measures button", "Bytes at peak")
    assert widths(browser)["load"] > 98
    assert lines(browser, "stacks")[0][0].startswith("keep <string>:4 ‹ load <string>:9")


def test_zoom(browser, report):
    browser.open(report)
    browser.click("#measures button", "Bytes allocated")
    browser.click(".box", "load")
    assert widths(browser)["keep"] == 100 and "render" not in widths(browser)
    assert [line[2:4] for line in lines(browser, "stacks")] == [["50", "50 MiB"]]
    browser.click(".box", "all")
    assert widths(browser)["keep"] == pytest.approx(25)
    browser.click(".box", "render")
    browser.type("body", ESCAPE)
    assert widths(browser)["render"] == pytest.approx(65)

    browser.click("#inverted")
    first_row = "[node.firstChild?.data, node.style.getPropertyValue('--row')]"
    assert {name for name, row in browser.each("button.box", first_row) if row == "1"} == {
        "keep",
        "drop",
        TAG,
    }


def test_search(browser, report):
    browser.open(report)
    browser.click("#measures button", "Calls")
    browser.type("#search", "RENDER")
    assert browser.each(".box.match", "node.firstChild.data") == ["render"]
    assert browser.each("#matched") == ["65% matches"]
    assert len(lines(browser, "stacks")) == 1
    browser.type("#search", "(*")
    assert browser.each("#matched") == ["0.0% matches"] and not lines(browser, "stacks")


def test_a_function_named_like_a_tag_stays_text(browser, report):
    browser.open(report)
    browser.click("#measures button", "Calls")
    browser.type("#search", "<script>")
    browser.point_at(".box", TAG)
    assert browser.each("#tip b") == [TAG]
    browser.click("#stacks summary", TAG)
    assert browser.each("#stacks li")[0].startswith(TAG)
    assert browser.run("return [document.scripts.length, document.images.length]") == [2, 0]
    assert browser.run("return document.title").startswith("heapsnoop: python3")
    assert browser.run("return performance.getEntriesByType('resource')") == []


def test_sizes_and_memory_over_time(browser, report):
    browser.open(report)
    browser.click("#measures button", "Calls")
    browser.point_at("#sizes rect")
    assert browser.each("#tip div") == ["1.0 MiB – 2.0 MiB", "glibc", "Calls 200 (200)"]
    browser.click("#sizes summary")
    assert [line[3:5] for line in lines(browser, "sizes")] == [["200", "200 MiB"]]
    heights = browser.each("#memory polyline", "[node.textContent, [...node.points].map(p => p.y)]")
    (live,) = (points for name, points in heights if name.endswith("live heap"))
    assert len(live) == 16 and live[0] - min(live) > 50  # upward


def test_light_and_dark(browser, report):
    def is_dark():
        colour = browser.run("return getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].split(",")[0]) < 128

    for scheme in ("light", "dark"):
        browser.open(report, scheme)
        assert is_dark() == (scheme == "dark")
        browser.click("#theme")
        assert is_dark() == (scheme == "light")


def test_difference(browser, host, tmp_path):
    old = record(host, tmp_path / "old.pb.gz", 2, 30, 18, command="stacks")
    new = record(host, tmp_path / "new.pb.gz", 2, 108, 0, command="stacks")
    host.run("report", new, "--base", old, "-o", tmp_path / "difference.html")
    browser.open((tmp_path / "difference.html").as_uri())

    kinds = dict(browser.each("button.box", "[node.firstChild?.data, node.classList[1]]"))
    assert (kinds["render"], kinds["gone"], kinds[TAG]) == ("more", "less", "same")
    assert widths(browser)["gone"] == pytest.approx(9)
    assert [line[2:] for line in lines(browser, "stacks")[:2]] == [
        ["30 MiB", "108 MiB", "+78 MiB"],
        ["18 MiB", "0 B", "-18 MiB"],
    ]


def test_a_release_in_another_folder_is_the_same_code(browser, host, tmp_path):
    for release in ("1", "2"):
        (folder := tmp_path / release).mkdir()
        program = shutil.copy(WORKLOADS / "puppet", folder)
        host.run("stacks", "--exact", "-o", f"{folder}.pb.gz", "--", program, "leak 5 100")
    page = tmp_path / "difference.html"
    host.run("report", tmp_path / "2.pb.gz", "--base", tmp_path / "1.pb.gz", "-o", page)
    browser.open(page.as_uri())
    kinds = browser.each("button.box", "[node.firstChild?.data, node.classList[1]]")
    assert [kind for name, kind in kinds if name == "leak"] == ["same"]


@pytest.mark.parametrize(
    "arguments, section, measure",
    [
        (["top", "--group", "container"], "processes", "Calls"),
        (["hist", "--by", "class", "-i", "100ms"], "sizes", "Calls"),
        (["stacks", "--first-touch"], "flame", "Page faults"),
    ],
)
def test_every_command_has_a_page(browser, host, tmp_path, arguments, section, measure):
    program = [WORKLOADS / "puppet", "leak 2000 3000", "alloc 50 40", "rest 300", "quit"]
    host.run(*arguments, "-o", tmp_path / "page.html", "--", *program)
    browser.open((tmp_path / "page.html").as_uri())
    assert browser.each(f"#{section}") and browser.each("#measures button")[0] == measure


def test_a_profile_of_another_writer_and_one_of_nothing(browser, host, tmp_path):
    puppet = host.puppet()
    server = Server(host, "--exact", "-p", puppet.pid)
    puppet.do("alloc 40 1024")
    server.metrics_once(lambda metrics: metrics.sum("calls_total"), "the calls")
    (tmp_path / "plain").write_bytes(server.get("/debug/pprof/allocs"))
    host.run("report", tmp_path / "plain", "-o", tmp_path / "plain.html")
    browser.open((tmp_path / "plain.html").as_uri())
    assert "40 KiB" in lines(browser, "stacks")[0]

    host.run("stacks", "--comm", "no such name", "-d", "50ms", "-o", tmp_path / "empty.html")
    browser.open((tmp_path / "empty.html").as_uri())
    assert "no process has matched" in browser.each("#notices li")[0]


def test_types(browser, host, tmp_path):
    script = f"""
Odd = type({TAG!r}, (), {{"__slots__": ()}})
kept = [Odd() for _ in range(70000)]
print("ready 0", flush=True); input()"""
    python = host.puppet("/usr/bin/python3", "-c", script)
    host.run("objects", "-p", python.pid, "-o", tmp_path / "types.html")
    browser.open((tmp_path / "types.html").as_uri())
    browser.type("#search", "onerror")
    ((name, _, count, _),) = lines(browser, "types")
    assert name.endswith(TAG) and count == "70k"
    assert not browser.each("#flame")


def test_the_page_of_serve_marks_estimates_and_chooses_processes(browser, host):
    busy, calm = host.puppet(), host.puppet()
    calm.do("name <b>calm")
    server = Server(host, "-p", f"{busy.pid},{calm.pid}")
    calm.do("alloc 500 2000")
    busy.do("churn 1000")
    server.metrics_once(lambda metrics: metrics.values("calls_bound_total"), "an estimate")
    browser.open(server.url)
    calls = "#totals > :first-child b span"
    ((figure, interval),) = browser.each(calls, "[node.textContent, node.title]")
    assert figure.startswith("~") and " to " in interval
    browser.click("#processes a", "<b>calm")
    assert browser.each(calls) == ["500"]
    assert widths(browser)["allocate_blocks"] == 100
