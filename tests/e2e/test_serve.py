"""`serve`, as Prometheus and pprof see it."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest
from containers import inside, make_cgroup
from serving import Metrics, Server, fetch

from harness import (
    IN_GUEST,
    PATIENCE,
    ROOT,
    SOURCES,
    WORKLOADS,
    Namespace,
    breakpoints,
    calls_of_size,
    notices,
    only,
    under,
    wait_until,
)

ODD_NAME = 'a"b\\c{}\x1b,='


def calls_reach(server, count, **labels):
    return server.metrics_once(
        lambda metrics: metrics.sum("calls_total", **labels) >= count, f"{count} calls"
    )


def reported(host, server, path, tmp_path):
    (tmp_path / "fetched").write_bytes(server.get(path))
    return json.loads(host.run("report", tmp_path / "fetched", "--format", "json")[0])


def test_counts_are_exact_and_outlive_their_processes(host):
    first, second, other = host.puppet(), host.puppet(), host.puppet()
    other.do(f"name {ODD_NAME}")
    server = Server(host, "--exact", "-p", f"{first.pid},{second.pid},{other.pid}")
    first.do("alloc 300 63")
    second.do("alloc 200 64")
    other.do("alloc 7 100000000")

    metrics = calls_reach(server, 507)
    assert metrics.values("calls_total", comm="puppet") == [500]
    assert metrics.values("allocated_bytes_total", comm="puppet") == [300 * 63 + 200 * 64]
    assert metrics.values("size_bytes_bucket", comm="puppet")[:5] == [0, 0, 300, 500, 500]
    assert metrics.values("size_bytes_bucket", comm='a"b\\c{}\\x1b,=')[-2:] == [0, 7]
    assert metrics.values("processes", comm="puppet") == [2]
    pages = [Path(f"/proc/{each.pid}/statm").read_text().split()[1] for each in (first, second)]
    assert metrics.sum("rss_bytes", comm="puppet") == pytest.approx(
        sum(map(int, pages)) * 4096, rel=0.25
    )
    assert metrics.sum("cost_seconds_total", comm="puppet") > 0
    assert not metrics.values("calls_bound_total") and not metrics.values("live_bytes")

    first.do("alloc 50 63")
    for puppet in (first, second):
        puppet.send("quit")
    server.metrics_once(lambda now: now.values("processes", comm="puppet") == [0], "their end")
    other.do("alloc 1 1")
    metrics = calls_reach(server, 558)
    assert metrics.values("calls_total", comm="puppet") == [550]
    assert metrics.values("size_bytes_count", comm="puppet") == [550]
    assert not metrics.values("rss_bytes", comm="puppet")
    server.stop()
    wait_until(lambda: not breakpoints(other.pid))


@pytest.mark.builder
def test_no_counter_falls_among_estimates_and_exits(host):
    world = host.enter_context(Namespace())
    world.puppet().do("churn 1000")
    world.puppet().do(f"storm {WORKLOADS / 'plugin_one.so'}")
    server = Server(world)
    before = {}
    for _ in range(25):
        watched = sum(value for (name, _), value in before.items() if name.startswith("watched"))
        metrics = server.metrics_once(
            lambda now, then=watched: now.sum("watched_seconds_total") > then + 0.01, "a period"
        )
        now = {
            (name, str(labels)): value
            for name, labels, value in metrics
            if re.search("_(total|bucket|sum|count)$", name)
        }
        assert all(now[key] >= value for key, value in before.items())
        before = now
    metrics = server.metrics_once(
        lambda now: len(set(now.values("calls_bound_total", comm="puppet"))) == 2, "an estimate"
    )
    low, high = metrics.values("calls_bound_total", comm="puppet")
    assert low < metrics.sum("calls_total", comm="puppet") < high


@pytest.mark.builder
def test_profiles_count_from_the_start_and_hold_what_is_alive(host, tmp_path):
    stays, leaves = host.puppet(), host.puppet()
    server = Server(host, "--exact", "--inject", "-p", f"{stays.pid},{leaves.pid}")
    stays.do("alloc 100 1000")
    calls_reach(server, 100)
    stays.do("alloc 20 1000")
    stays.do("leak 30 5000")
    leaves.do("leak 10 5000")
    server.metrics_once(lambda metrics: metrics.values("live_bytes") == [200000], "both heaps")
    leaves.send("quit")
    metrics = server.metrics_once(lambda now: now.values("processes") == [1], "its end")
    assert metrics.values("live_bytes") == [150000] and metrics.values("followed_processes") == [1]

    for path in ("/debug/pprof/allocs", "/debug/pprof/heap?gc=1", "/profile.pb.gz"):
        process = only(reported(host, server, path, tmp_path), comm="puppet")
        assert under(process, "allocate_blocks") == (120, 120000)
        assert under(process, "leak") == (40, 200000)
        assert process["live_bytes"] == 150000


@pytest.mark.builder
def test_pprof_fetches_both_profiles(host, tmp_path):
    puppet = host.puppet()
    server = Server(host, "--exact", "--inject", "-p", puppet.pid)
    puppet.do("alloc 100 1000")
    puppet.do("leak 30 5000")
    calls_reach(server, 130)
    env = os.environ | {"PPROF_TMPDIR": str(tmp_path), "GOCACHE": str(tmp_path)}
    for name, kind, total in (("allocs", "alloc_space", 250000), ("heap", "inuse_space", 150000)):
        command = ["go", "tool", "pprof", "-top", "-unit=B", "-symbolize=none"]
        text = subprocess.check_output(
            [*command, f"{server.url}debug/pprof/{name}"], text=True, env=env
        )
        assert f"Type: {kind}" in text and f"of {total}B total" in text


@pytest.mark.builder
def test_prometheus_gives_a_known_rate(host, tmp_path):
    puppet, odd = host.puppet(), host.puppet()
    odd.do(f"name {ODD_NAME}")
    server = Server(host, "--exact", "--inject", "-p", f"{puppet.pid},{odd.pid}")
    odd.do("leak 3 100")
    puppet.do("pace 2000 100")
    job = {"job_name": "heapsnoop", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(ROOT / "packaging/alerts.yml")],
        "scrape_configs": [job],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    with open(tmp_path / "log", "w") as log:
        host.start(
            "prometheus",
            "--config.file=config",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
            cwd=tmp_path,
            stderr=log,
        )
    wait_until(lambda: "ready to receive" in (tmp_path / "log").read_text(), "Prometheus")
    (port,) = wait_until(
        lambda: re.findall(r"Listening on.*127.0.0.1:(\d+)\D", (tmp_path / "log").read_text())
    )

    def query(expression):
        _, body = fetch(int(port), "/api/v1/query?query=" + urllib.parse.quote(expression))
        return [float(each["value"][1]) for each in json.loads(body)["data"]["result"]]

    # A loaded machine can spoil one span, but only a fault spoils them all.
    wait_until(
        lambda: (
            query('rate(heapsnoop_calls_total{comm="puppet"}[4s])')
            == [pytest.approx(2000, rel=0.03)]
        ),
        "a rate of 2000",
    )
    (median,) = query('histogram_quantile(0.5, heapsnoop_size_bytes_bucket{comm="puppet"})')
    assert 63 < median <= 127
    assert query(
        f"heapsnoop_live_bytes{{comm={json.dumps(ODD_NAME.replace(chr(27), chr(92) + 'x1b'))}}}"
    ) == [300]
    subprocess.run(["promtool", "check", "metrics"], input=server.get("/metrics"), check=True)


@pytest.mark.builder
def test_the_room_is_what_the_whole_cgroup_has_left(host):
    cgroup = make_cgroup(host, limit=256 << 20)
    hog = host.puppet(*inside(cgroup), sys.executable, SOURCES / "hog.py")
    idle = host.puppet(*inside(cgroup), WORKLOADS / "puppet")
    server = Server(host, "-p", idle.pid)
    assert 200 << 20 < server.metrics().sum("memory_room_bytes") < 256 << 20
    hog.ask("100")
    server.metrics_once(lambda now: 0 < now.sum("memory_room_bytes") < 160 << 20, "less room")
    server.stop()


@pytest.mark.builder
def test_alert_rules(host):
    rules = ROOT / "packaging/alerts.yml"
    subprocess.run(["promtool", "check", "rules", rules], check=True)
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/e2e/alerts_test.yml"], check=True)
    served = Server(host, "-p", host.puppet().pid).get("/metrics").decode()
    names = set(re.findall(r"# TYPE (\w+)", served))
    assert set(re.findall(r"heapsnoop_\w+", rules.read_text())) <= names
    assert set(re.findall(r"heapsnoop_\w+", (ROOT / "docs/fleet.md").read_text())) >= names


@pytest.mark.builder
def test_it_only_reads(host):
    server = Server(host, "--no-stacks", "-p", host.puppet().pid)
    assert fetch(server.port, "/healthz") == (200, b"ok\n")
    assert fetch(server.port, "/metrics", "HEAD") == (200, b"")
    assert server.get("/").startswith(b"<!doctype html>")
    assert Metrics(server.get("/metrics").decode()).values("notice", code="no_live") == [1]
    for method in ("POST", "PUT", "DELETE"):
        assert fetch(server.port, "/metrics", method)[0] == 405
    for path in ("/metrics/", "/../etc/passwd", "/debug/pprof/profile"):
        assert fetch(server.port, path)[0] == 404
    status, body = fetch(server.port, "/debug/pprof/allocs?seconds=10")
    assert status == 400 and b"delta: false" in body


def has_been_closed(client):
    with contextlib.suppress(ConnectionError):
        while client.recv(1 << 16):
            pass
    return True


@pytest.mark.builder
def test_slow_and_greedy_clients_hold_up_nobody(host):
    server = Server(host, "--no-stacks", "-p", host.puppet().pid)

    def connect(text=b""):
        client = host.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE))
        with contextlib.suppress(ConnectionError):
            client.sendall(text)
        return client

    def count_sockets():
        return sum(path.is_socket() for path in Path(f"/proc/{server.pid}/fd").iterdir())

    alone = count_sockets()
    assert has_been_closed(connect(b"GET / HTTP/1.1\r\nCookie: " + b"x" * 200000))
    assert has_been_closed(connect(b"POST / HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n"))
    assert has_been_closed(connect(b"\x16\x03\x01 not HTTP\r\n\r\n"))
    connect(b"GET / HTTP/1.1\r\n\r\n").close()
    for _ in range(150):
        connect(b"GET /metr")
    assert server.metrics().values("processes") == [1]
    assert server.get("/healthz") and count_sockets() <= alone + 64

    # It is never silent for long, and never finishes.
    dripping = connect(b"GET / HTTP/1.1\r\nX: ")

    def is_cut_off():
        with contextlib.suppress(ConnectionError):
            return not dripping.send(b"x")
        return True

    wait_until(is_cut_off, "the time limit")
    wait_until(lambda: count_sockets() <= alone, "the sockets to close")
    server.stop()


@pytest.mark.builder
def test_a_port_that_is_taken_and_the_end_of_a_run(host):
    puppet = host.puppet()
    server = Server(host, "--no-stacks", "-p", puppet.pid)
    _, errors = host.run(
        "serve", "--listen", f"localhost:{server.port}", "-p", puppet.pid, status=1
    )
    assert f"127.0.0.1:{server.port}: Address already in use" in errors and "Tracing" not in errors
    _, errors = host.run("serve", "--listen", "0", "--no-stacks", "-d", "100ms", "-p", puppet.pid)
    assert "Serving http://127.0.0.1:" in errors
    puppet.send("quit")
    assert server.process.wait(PATIENCE) == 0


@pytest.mark.builder
def test_loopback_is_the_default(host):
    """In a network of its own, where the port is free."""
    host.prefix = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    _, errors = host.run("serve", "--", "true")
    assert "Serving http://127.0.0.1:9479/" in errors


@pytest.mark.builder
@pytest.mark.parametrize(
    "arguments, words",
    [
        (["--listen", "example:80"], "not an IP address"),
        (["--listen", "127.0.0.1"], "not an IP address and a port"),
        (["--listen", "127.0.0.1:65536"], "not an IP address and a port"),
        (["--format", "json"], "not for serve"),
        (["--no-stacks", "--live"], "need stacks"),
    ],
)
def test_bad_usage(host, arguments, words):
    assert words in host.run("serve", *arguments, "-p", os.getpid(), status=2)[1]


@pytest.mark.budgeted
def test_it_yields_to_a_run_that_can_afford_every_call(host):
    puppet = host.puppet()
    server = Server(host, "--budget", "0.1", "-p", puppet.pid)
    puppet.do(f"pace {300 if IN_GUEST else 5000} 100")
    server.metrics_once(lambda metrics: metrics.values("calls_bound_total"), "a pause")

    snoop = host.snoop("hist", "--budget", "100", "-i", "200ms", "-p", puppet.pid)
    snoop.next_period()
    puppet.do("alloc 50 3000")
    snoop.next_period()
    periods = [only(period) for period in snoop.periods()]
    assert {process["method"] for process in periods} == {"exact"}
    assert sum(calls_of_size(process, 3000) for process in periods) == 50
    assert not notices(periods[-1])
    snoop.stop()

    def spread(metrics):
        low, high = metrics.values("calls_bound_total")
        return high - low

    before = spread(server.metrics())
    server.metrics_once(lambda metrics: spread(metrics) > before + 100, "windows again")
    os.kill(server.pid, signal.SIGKILL)
    puppet.do("stop")
