"""What `leaks` concludes, and how it says so. test_live.py checks the measuring."""

import collections
import csv
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time

import pytest
from bench.loads import free_port, wait_for_port
from containers import join, unique

from harness import SOURCES, WORKLOADS, children_of, names, notices, only, wait_until

builder = pytest.mark.builder
PUPPET = WORKLOADS / "puppet"
PYTHON = "/usr/bin/python3"
ROUNDS = 400  # of the hoarder, which leaks 10,000 bytes in each, 100 times a second
LEAK_RATE = 10000 * 100 * 60


@pytest.fixture(scope="module")
def hoarder(tmp_path_factory):
    program = tmp_path_factory.mktemp("hoarder") / "hoarder"
    flags = ["-O2", "-g", "-fno-builtin", "-pthread"]
    subprocess.run(["cc", *flags, SOURCES / "hoarder.c", "-o", program], check=True)
    return program


def leaks(host, puppet, *options):
    return host.snoop("leaks", "--exact", "-p", puppet.pid, *options)


def run_for(puppet, count):
    goal = puppet.do("count") + count
    wait_until(lambda: puppet.do("count") >= goal, "the workload")


def wait_for_history(snoop, seconds=0):
    """For a run with --interval."""

    def is_ready():
        last = [p for period in snoop.periods()[-1:] for p in period["processes"]]
        return any(p.get("judged_by") == "history" and p["followed_s"] > seconds for p in last)

    wait_until(is_ready, "a history")


def site(process, function):
    """The largest stack that starts there."""
    stacks = [stack for stack in process["stacks"] if names(stack)[0] == function]
    return max(stacks, key=lambda stack: stack.get("live_bytes", -1))


def flowing(text):
    return " ".join(text.split())


def line_of(source, text):
    lines = (SOURCES / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_a_launched_program_and_fail_over(host):
    program = ["--", PUPPET, "leak 100 1000", "alloc 50 3000"]
    options = ["leaks", "--exact", "--no-inject", "--format", "json", "--fail-over"]
    output, errors = host.run(*options, "99999", *program, status=3)
    assert "100000 bytes are live at the end" in errors
    process = only(json.loads(output))
    assert (process["live_blocks"], process["live_bytes"]) == (100, 100000)
    assert process["peak_bytes"] == 103000
    temporary = site(process, "allocate_blocks")
    assert (temporary["trend"], temporary["temporary_calls"]) == ("churn", 50)
    assert sum(row["blocks"] for row in process["lifetimes"]) == 50
    host.run(*options, "100000", *program)


def test_an_idle_process_is_not_called_clean(host):
    text = leaks(host, host.puppet(), "--format", "text").stop()
    assert "made no calls" in text and "nothing to judge" in text


@builder
def test_each_kind_of_site_is_told_apart(host, hoarder):
    puppet = host.puppet(hoarder)
    puppet.do("serve")
    snoop = leaks(host, puppet)
    run_for(puppet, ROUNDS)
    process = only(snoop.report())
    assert [names(stack)[0] for stack in process["stacks"][:3]] == ["leak", "resize", "cache"]
    trends = [site(process, name)["trend"] for name in ("leak", "resize", "cache", "scratch")]
    assert trends == ["growing", "growing", "plateau", "churn"]
    assert site(process, "sawtooth")["trend"] != "growing"

    leak, cache = site(process, "leak"), site(process, "cache")
    low, high = leak["growth_bytes_per_min_interval"]
    assert low <= leak["growth_bytes_per_min"] <= high
    assert leak["growth_bytes_per_min"] == pytest.approx(LEAK_RATE, rel=0.3)
    assert (leak["surviving_pct"], cache["surviving_pct"]) == (100, 0)
    assert "growth_bytes_per_min" not in cache and cache["live_blocks"] in (399, 400)

    balance = process["balance_bytes_per_min"]
    parts = balance["growing_stacks"] + balance["other_stacks"] + balance["unexplained"]
    assert process["trend"] == "growing" and parts == pytest.approx(balance["anonymous_rss"], abs=2)


@builder
def test_the_report_of_two_workers_under_one_limit(host, hoarder, cgroup):
    path, workers = cgroup(1 << 30), [host.puppet(hoarder), host.puppet(hoarder)]
    for worker in workers:
        join(path, worker)
        worker.do("serve")
    snoop = host.snoop("leaks", "--exact", "--cgroup", path, "--group", "comm", "--format", "text")
    run_for(workers[0], ROUNDS)
    text = flowing(snoop.stop())
    finding = r"hoarder \(2\) grows (\d+)M/min in 2 of 2 processes, and reaches its 1.0G limit"
    rate, minutes = map(float, re.search(finding + r" in about ([\d.]+) min\.", text).groups())
    assert 90 < rate < 170 and 5 < minutes < 12
    order = [
        "#1 growing",
        "100% still alive",
        "allocated leak",
        "Not growing 38M plateau cache",
        "Temporary",
        "Lifetimes",
        "Live heap",
        "Resident",
        "unexplained",
        "Cost",
        "before the attach",
    ]
    assert sorted(order, key=text.index) == order


@builder
def test_the_leaker_comes_first_among_idle_processes(world):
    puppets = [world.puppet() for _ in range(11)]
    leaker, hog = puppets[5], puppets[6]
    leaker.do("pace 800 8000")
    snoop = world.snoop("leaks", "-i", "500ms")
    hog.do("leak 50 1000000")
    wait_for_history(snoop, 3)
    first = snoop.next_period()["processes"][0]
    assert (first["pid"], first["trend"]) == (leaker.pid, "growing")
    assert names(first["stacks"][0])[0] == "pace"
    # Live figures are levels, though it has made no call in this period.
    held = only(snoop.periods()[-1], pid=hog.pid)
    assert (held["calls"], held["trend"], site(held, "leak")["live_bytes"]) == (0, "plateau", 50e6)


def check_appender(host, puppet, *target):
    puppet.do("serve 20000")
    snoop = host.snoop("leaks", "--exact", *target)
    run_for(puppet, 150)
    process = only(snoop.report())
    first = process["stacks"][0]
    frame = first["frames"][0]
    assert (first["trend"], frame["function"]) == ("growing", "remember")
    assert frame["file"].endswith("/appender.py")
    assert frame["line"] == line_of("appender.py", "ROWS.append")
    assert process["overhead_pct"] > 0 and "live_small_objects" in notices(process)
    holder = process["holders"][0]
    assert (holder["name"], holder["type"]) == ("__main__.ROWS", "list")
    assert holder["bytes_growth"] == pytest.approx(holder["entries_growth"] * 20050, rel=0.1)
    return process


@builder
def test_a_python_list_that_grows(host):
    puppet = host.puppet(PYTHON, SOURCES / "appender.py")
    process = check_appender(host, puppet, "-p", puppet.pid)
    first = process["stacks"][0]
    # One of its blocks may be the list's own array.
    assert first["live_bytes"] / first["live_blocks"] == pytest.approx(20033, rel=0.01)
    small = [stack for stack in process["stacks"] if stack["layer"] == "pymalloc"]
    assert small and not any("live_bytes" in stack or "trend" in stack for stack in small)


@builder
def test_the_container_is_named_where_no_block_can_be_followed(host):
    puppets = [host.puppet(PYTHON, SOURCES / "appender.py") for _ in range(2)]
    for puppet in puppets:
        puppet.do("serve 400")
    pids = ",".join(str(puppet.pid) for puppet in puppets)
    snoop = host.snoop("leaks", "-p", pids, "--group", "comm", "--format", "text")
    run_for(puppets[0], 150)
    text = flowing(snoop.stop())
    assert re.search(r"/min held by __main__\.ROWS \(list, \d+ entries, \+\d+/s\)", text)
    assert "__main__.ROWS grew most" in text


@builder
def test_python_in_a_read_only_container_with_no_tools(host, container, image):
    libraries = re.findall(r"=> (\S+)", subprocess.check_output(["ldd", PYTHON], text=True))
    files = [PYTHON, *libraries, SOURCES / "appender.py", "/usr/lib/python3.11"]
    subprocess.run(["cp", "-rL", "--parents", *files, image], check=True)
    (image / "puppet").write_text(f"#!{PYTHON} {SOURCES}/appender.py\n")
    name = unique("python")
    puppet = container(name)
    subprocess.run(["mount", "-o", "remount,ro", puppet.root], check=True)
    process = check_appender(host, puppet, "--container", name)
    assert (process["container"], process["ns_pid"]) == (name, 1)
    snoop = host.snoop("leaks", "--inject", "--container", name)
    run_for(puppet, 10)
    assert only(snoop.report())["method"] == "sampler" and puppet.do("count")


@builder
def test_small_objects_that_are_dropped_are_no_leak(host):
    """The sampler follows them."""
    puppet = host.puppet(PYTHON, SOURCES / "appender.py")
    puppet.do("serve 400")
    snoop = leaks(host, puppet, "--inject")
    run_for(puppet, 150)
    process = only(snoop.report())
    first = process["stacks"][0]
    assert (names(first)[0], first["layer"], first["trend"]) == ("remember", "pymalloc", "growing")
    dropped = [stack for stack in process["stacks"] if "drop_small_objects" in names(stack)]
    assert sum(stack["calls"] for stack in dropped) >= 150 * 50
    assert not any(stack["trend"] == "growing" for stack in dropped)


@builder
def test_a_leak_and_a_cache_in_two_flask_workers(host):
    port, served, done = free_port(), collections.Counter(), threading.Event()
    options = ["--bind", f"127.0.0.1:{port}", "--chdir", SOURCES, "--log-level", "error", "-w", 2]
    master = host.start(sys.executable, "-B", "-m", "gunicorn", *options, "profiles:app")
    wait_for_port(port)

    def request():
        while not done.wait(0.005):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/")
            served[int(connection.getresponse().read())] += 1
            connection.close()

    def serve(count):
        goals = {pid: served[pid] + count for pid in children_of(master.pid)}
        wait_until(lambda: all(served[pid] >= goal for pid, goal in goals.items()), "requests")

    for client in (threading.Thread(target=request) for _ in range(2)):
        client.start()
        host.callback(client.join)
    host.callback(done.set)
    wait_until(lambda: len(served) == 2, "both workers")
    snoop = host.snoop("leaks", "--inject", "-p", master.pid)
    serve(700)
    workers = snoop.report()["processes"][:2]
    assert {worker["pid"] for worker in workers} == set(served)
    for worker in workers:
        leak, cache = worker["stacks"][0], site(worker, "render")
        assert (worker["method"], worker["trend"]) == ("sampler", "growing")
        assert (names(leak)[:2], leak["trend"]) == (["load_profile", "index"], "growing")
        assert cache["trend"] == "plateau"
        assert cache["live_bytes"] == pytest.approx(32 * 400000, rel=0.4)


@builder
def test_blocks_from_before_the_attach(host, hoarder):
    puppet = host.puppet(hoarder)
    puppet.do("hold 1000 5000")
    snoop = leaks(host, puppet, "--format", "text")
    puppet.do("release 1000")
    puppet.do("hold 3 1024")
    text = flowing(snoop.stop())
    assert "Live heap 3.0K requested in 3 blocks" in text
    assert "Not seen: blocks from before the attach" in text


@builder
def test_one_time_buffers_are_not_growth(host, hoarder):
    """All that it never frees is stdio's."""
    process = only(host.profile("leaks", hoarder, stdin=subprocess.DEVNULL))
    assert process["live_blocks"] == 2 and process["trend"] == "plateau"
    assert [stack["trend"] for stack in process["stacks"]] == ["plateau", "plateau"]


@builder
def test_the_gaps_between_the_heap_and_rss_are_named(host, hoarder, tmp_path):
    fragments, reads, reserves = puppets = [host.puppet(hoarder) for _ in range(3)]
    (tmp_path / "big").write_bytes(bytes(64 << 20))
    options = ["leaks", "--exact", "-p", ",".join(str(puppet.pid) for puppet in puppets)]
    prose, snoop = host.snoop(*options, "--format", "text"), host.snoop(*options, "-i", "200ms")
    wait_for_history(snoop, 1)
    fragments.do("hold 4000 8000")
    fragments.do("release 4000 100")
    reads.do(f"read {tmp_path}/big")
    reserves.do(f"reserve {10 << 30} {1 << 20}")
    wait_until(lambda: only(snoop.next_period(), pid=reserves.pid)["anonymous_rss_bytes"] > 1 << 20)
    text, report = flowing(prose.stop()), snoop.next_period()

    process = only(report, pid=fragments.pid)
    assert (process["live_bytes"], process["peak_bytes"]) == (40 * 8000, 4000 * 8000)
    assert process["most_kept_bytes"] == pytest.approx(3960 * 8000, rel=0.1)
    assert re.search(r"up to \d\dM is freed but kept by the allocator", text)
    assert "At the peak 31M 100% hold" in text

    process = only(report, pid=reads.pid)
    assert process["file_rss_bytes"] > 64 << 20 and process["anonymous_rss_bytes"] < 4 << 20
    assert process["live_bytes"] == 0

    process = only(report, pid=reserves.pid)
    assert process["live_bytes"] == 10 << 30 and process["anonymous_rss_bytes"] < 8 << 20
    assert process["least_untouched_bytes"] == (10 << 30) - process["anonymous_rss_bytes"]
    assert process["trend"] == "plateau" and "at least 10G is requested but not touched" in text


@builder
def test_older_leaves_out_young_blocks(host):
    puppet = host.puppet()
    snoop = leaks(host, puppet, "--older", "2s", "-i", "100ms")
    puppet.do("leak 10 1000")
    wait_until(lambda: only(snoop.next_period())["live_bytes"], "the blocks to age")
    puppet.do("leak 5 3000")
    wait_until(lambda: only(snoop.next_period())["live_bytes"] == 25000, "the later ones")
    levels = [(only(p)["live_bytes"], only(p)["peak_bytes"]) for p in snoop.periods()]
    assert {(0, 10000), (10000, 25000)} <= set(levels) and snoop.periods()[0]["older_s"] == 2


@builder
@pytest.mark.parametrize(
    "prefix,options,advice",
    [
        ((), (), "--inject would take about"),
        (("prlimit", "--as=1000000000"), (), "the sampler would be refused, since the sampler's"),
        (("prlimit", "--as=1000000000"), ("--inject",), "the sampler was refused"),
    ],
)
def test_inject_is_advised_only_where_it_can_work(host, prefix, options, advice):
    hog = host.puppet(*prefix, sys.executable, SOURCES / "hog.py")
    process = only(host.snoop("leaks", *options, "-p", hog.pid).report())
    (message,) = (n["message"] for n in process["notices"] if n["code"] == "live_small_objects")
    assert advice in message


@builder
def test_fail_over_never_passes_in_doubt(host):
    puppet = host.puppet()
    puppet.do("churn 0")
    options = ["leaks", "--fail-over", "1G"]
    output, errors = host.run(*options, "-p", puppet.pid, "-d", "1s", status=1)
    assert "cannot be decided" in errors and "--inject" in errors
    assert "its live heap is not known" in output and "growing" not in output
    errors = host.run(*options, "--comm", unique("no"), "-d", "50ms", status=1)[1]
    assert "no process has matched" in errors


@builder
def test_fail_over_and_a_program_s_own_end(host):
    options = ["leaks", "--exact", "--fail-over", "50K", "--"]
    host.run(*options, PUPPET, "leak 100 1000", "quit 7", status=7)
    # An exec gives back all that was held.
    host.run(*options, PUPPET, "leak 100 1000", "exec", stdin=subprocess.DEVNULL)


@builder
def test_rows_filters_and_csv(host):
    def rows(*options):
        program = ["--", PUPPET, "leak 100 1000", "usable 500", "alloc 50 3000"]
        output, _ = host.run("leaks", "--exact", "--format", "csv", *options, *program)
        return list(csv.DictReader(output.splitlines()))

    def live(*options):
        return {
            row["function"]: int(row["live_bytes"]) for row in rows("--by", "function", *options)
        }

    assert live() == {"leak": 100000, "usable": 500, "allocate_blocks": 0}
    assert live("--cumulative")["main"] == 100500
    assert live("--include", "obey", "--exclude", "leak") == {"obey": 500}
    (row,) = rows("-n", "1", "--sort", "bytes")
    assert row["frames"].startswith("allocate_blocks")
    assert (row["trend"], row["peak_bytes"], row["growth_bytes_per_min"]) == ("churn", "3000", "")
    options = ["leaks", "--exact", "--fail-over", "500", "--exclude", "leak"]
    host.run(*options, "--", PUPPET, "leak 100 1000", "usable 500")


@builder
def test_live_columns_only_where_they_are_known(host):
    def output(command, method, form):
        program = ["--", PUPPET, "leak 100 1000", "alloc 50 3000", "rest 100"]
        return host.run(command, method, "--format", form, *program)[0]

    sizes = only(json.loads(output("hist", "--inject", "json")))["sizes"]
    assert [(row["min"], row["live_bytes"]) for row in sizes] == [(512, 100000), (2048, 0)]
    assert re.search(
        r"BYTES +LIVE\n.* 512\.\.1023 +100 +98K +98K", output("hist", "--inject", "text")
    )
    assert " LIVE " in output("top", "--inject", "text")
    for method, expected in (("--inject", "100000"), ("--no-inject", "")):
        (row,) = csv.DictReader(output("top", method, "csv").splitlines())
        assert row["live_bytes"] == expected
    assert "live_" not in json.dumps(only(json.loads(output("hist", "--no-inject", "json"))))
    assert "LIVE" not in output("top", "--no-inject", "text") + output(
        "hist", "--no-inject", "text"
    )


@builder
@pytest.mark.parametrize(
    "arguments, words",
    [
        ("leaks --inject", "needs a target"),
        ("hist --inject --no-inject -p 4194304", "one or the other"),
        ("leaks -p 4194304 --older soon", "write one like"),
        ("leaks -p 4194304 --older 1m -d 30s", "longer --duration"),
        ("leaks -p 4194304 --fail-over lots", "not a size"),
        ("leaks -p 4194304 --by class", "leaks takes stack"),
    ],
)
def test_bad_usage(world, arguments, words):
    assert words in world.run(*arguments.split(), status=2)[1]


@builder
@pytest.mark.parametrize("delay_ms", [0, 2, 5, 10, 20, 40])
def test_a_program_that_exits_while_the_report_is_made(host, delay_ms):
    """Ctrl-C at a terminal reaches both."""
    puppet = host.puppet()
    snoop = leaks(host, puppet, "--older", "1ms")
    puppet.do("leak 100 10000")
    puppet.do("rest 100")
    os.kill(snoop.pid, signal.SIGINT)
    time.sleep(delay_ms / 1000)
    puppet.send("quit")
    process = only(json.loads(snoop.wait()))
    assert process["live_bytes"] == 1000000 and process["followed_s"] >= 0.1


@builder
def test_a_saved_sum_has_no_heap_from_before_an_exec(host, tmp_path):
    puppet = host.puppet()
    snoop = leaks(host, puppet, "-i", "50ms", "-o", path := tmp_path / "sum.pb.gz")

    def levels():
        report = json.loads(host.run("report", "--format", "json", path)[0])
        return [process.get("live_bytes") for process in report["processes"]]

    puppet.do("leak 10 1000")
    wait_until(lambda: path.exists() and levels() == [10000])
    puppet.ask("exec")
    snoop.stop()
    assert not any(levels())


@builder
def test_mappings_are_aged_by_the_report_in_hand(host):
    puppet = host.puppet(WORKLOADS / "live")
    snoop = leaks(host, puppet, "--older", "10ms", "-i", "1s")
    puppet.do("mappings")
    first = next(
        p for p in map(only, wait_until(snoop.periods) + [snoop.next_period()]) if p["calls"]
    )
    assert first["live_bytes"] == 55 * 4096
