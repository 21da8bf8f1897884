"""The ranking, the formats and the errors of `triage`."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
from accounts import FILLER, MIB, about, adding_up, do, size
from containers import (
    IS_V2,
    make_cgroup,
)

from harness import (
    HEAPSNOOP,
    PATIENCE,
    Namespace,
    names,
    notices,
    only,
    wait_until,
)


@pytest.mark.builder
def test_one_record_of_a_peak_in_a_file(host, tenant, tmp_path):
    puppet, path = tenant(40), tmp_path / "my reports.json"
    path.write_text("older\n")
    snoop = host.snoop("triage", "--watch", "--threshold=50", "--cgroup", puppet.cgroup, "-o", path)
    assert path.read_text() == "older\n"
    do(puppet, "hump 33")
    wait_until(lambda: path.read_text() != "older\n")
    do(puppet, "hump 0", "hump 33", "hump 0")
    snoop.stop()
    peak, end = map(json.loads, path.read_text().splitlines())
    assert (peak["event"], end["event"]) == ("threshold", "end")
    assert names(only(peak)["first_touched"][0])[0] == "take_at_once"
    assert size(peak, "anonymous") > 18 and size(end, "anonymous") < 2
    assert end["peak_bytes"] >= peak["usage_bytes"]


def test_the_ranking(host, tenant, container):
    pod = make_cgroup(host, 4096 * MIB)
    box, full, killed, grower = container(64), tenant(32), tenant(8), tenant(parent=pod)
    do(full, "leak 24")
    killed.send("leak 20")
    killed.process.wait(PATIENCE)
    grower.send("drip 100")
    with Namespace() as alone:
        report = json.loads(alone.run("triage", "--format", "json", "-d", "2s")[0])
    wanted = [puppet.cgroup.name for puppet in (grower, full, box, killed)]
    rows = {n: row for row in report["cgroups"] if (n := Path(row["cgroup"]).name) in wanted}
    first, second, named, dead = (rows[name] for name in wanted)

    assert list(rows)[:2] == wanted[:2]
    assert first["limit_cgroup"].endswith(pod.name) and first["memory_limit_bytes"] == 4096 * MIB
    room = 4096 * MIB - first["held_bytes"]
    assert first["time_to_limit_s"] == pytest.approx(60 * room / first["growth_bytes_per_min"], 0.5)
    assert second["full_pct"] == pytest.approx(77, abs=4) and "time_to_limit_s" not in second
    assert [second["usage_bytes"], second["working_set_bytes"]] == [about(24.5)] * 2
    assert (named["container"], named["runtime"], named["oom_kills"]) == (box.name, "runc", 0)
    assert dead["oom_kills"] == 1 and ("pressure_pct" in dead) == IS_V2


@pytest.mark.builder
def test_a_node_that_fills_slowly_hides_no_full_container(host, tenant):
    node = make_cgroup(host, 1 << 40)
    full, grower = tenant(32, parent=node), tenant(parent=node)
    do(full, "leak 24")
    grower.send("drip 100")
    with Namespace() as alone:
        report = json.loads(alone.run("triage", "--format", "json", "-d", "1s")[0])
    (row,) = (row for row in report["cgroups"] if row["cgroup"].endswith(full.cgroup.name))
    assert row["memory_limit_bytes"] == 32 * MIB


@pytest.mark.builder
def test_what_a_new_worker_inherits_is_no_growth(host, tenant):
    puppet = tenant()
    do(puppet, "leak 24")
    snoop = host.snoop("triage", "--watch", "--cgroup", puppet.cgroup)
    do(puppet, "fork 2")
    growths = [p["anonymous_rss_bytes_growth"] for p in snoop.report()["processes"]]
    assert len(growths) == 3 and max(growths) < MIB


@pytest.mark.builder
def test_text_and_csv(host, tenant, tmpfs):
    puppet = tenant(64)
    snoops = [
        host.snoop("triage", "--watch", "--format", form, "-p", puppet.pid)
        for form in ("text", "csv")
    ]
    do(puppet, f"spool 24 {tmpfs}/a,\x1b")
    with Namespace() as alone:
        ranking, table = (alone.run("triage", "--format", form)[0] for form in ("text", "csv"))
    puppet.send("leak 100")
    text, lines = (snoop.wait() for snoop in snoops)

    (line,) = [line.split() for line in ranking.splitlines() if puppet.cgroup.name in line]
    assert (line[3], line[-1]) == ("64M", "0")
    (row,) = [r for r in csv.DictReader(table.splitlines()) if puppet.cgroup.name in r["cgroup"]]
    assert row["memory_limit_bytes"] == str(64 * MIB) and None not in row
    assert f"killed: {FILLER} (pid {puppet.pid}," in text and "\x1b" not in text
    assert f"24M {tmpfs}/a,\\x1b, written by filler" in text
    rows = [row for row in csv.DictReader(lines.splitlines()) if row["event"] == "oom_kill"]
    kinds = [row for row in rows if row["table"] == "kinds" and row["name"] != "swap"]
    assert sum(int(row["bytes"]) for row in kinds) == int(rows[0]["usage_bytes"])
    stacks = [row["name"] for row in rows if row["table"] == "first_touched"]
    assert stacks[0].startswith("leak_rows filler.c:")
    assert rows[-1]["table"] == "cause"
    for sentence in (rows[-1]["detail"], text.split("OOM kill in")[1]):
        assert "first touched in leak_rows" in sentence


@pytest.mark.builder
def test_an_account_without_root_says_what_it_lacks(tenant):
    puppet = tenant()
    do(puppet, "leak 24")
    weak = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", HEAPSNOOP, "triage"]
    command = [*weak, "--format", "json", "-d", "1ms", "--cgroup", puppet.cgroup]
    account = adding_up(json.loads(subprocess.check_output(command)))
    assert notices(account) == ["no_bpf"] and account["cause"]["pid"] == puppet.pid
    refusal = subprocess.run([*command, "--watch"], capture_output=True, text=True)
    assert refusal.returncode == 1 and "not root" in refusal.stderr


@pytest.mark.builder
def test_without_bpf_no_file_is_blamed_for_sure(tenant, tmpfs):
    puppet, neighbour = tenant(), tenant()
    do(neighbour, f"spool 12 {tmpfs}/theirs")
    do(puppet, f"spool 20 {tmpfs}/ours")
    weak = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin", "--inh-caps=-all", HEAPSNOOP]
    command = [*weak, "triage", "--format", "json", "-d", "1ms", "--cgroup", puppet.cgroup]
    account = json.loads(subprocess.check_output(command))
    files = {file["path"]: file["unproven"] for file in account["tmpfs_files"]}
    assert files[f"{tmpfs}/ours"] and files[f"{tmpfs}/theirs"]
    assert "(another cgroup may pay for it)" in account["cause"]["message"]
    assert notices(account) == ["no_bpf"] and "tmpfs file" in account["notices"][0]["message"]


@pytest.mark.builder
@pytest.mark.parametrize(
    "arguments, status, words",
    [
        (["--threshold", "90"], 2, "add --watch"),
        (["--watch", "--threshold", "0.9"], 2, "from 1% to 100%"),
        (["--watch", "--threshold", "1G"], 2, "from 1% to 100%"),
        (["--inject"], 2, "needs a target"),
        (["--format", "pprof"], 2, "text"),
        (["--", "true"], 2, "a cgroup that exists"),
        (["--container", "no-such-box"], 1, "no running container"),
        (["--cgroup", "/no/such"], 1, "there is no cgroup"),
        (["--cgroup", "/no/such", "-o", "/no/such/file"], 1, "cannot write"),
        (["--cgroup", "/no/such", "-o", "/no/such/"], 1, "there is no folder"),
    ],
)
def test_bad_input(arguments, status, words):
    with Namespace() as alone:
        assert words in alone.run("triage", *arguments, status=status)[1]
