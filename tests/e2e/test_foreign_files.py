"""`report` of files that this heapsnoop did not write: other releases', other tools', bad ones."""

import csv
import gzip
import json
import os
import random
import re
import subprocess

import pytest
from pprofs import field, foreign
from saving import (
    FIELDS,
    GOLDEN,
    PUPPET,
    go_totals,
    report,
)

from harness import (
    BUILD,
    HEAPSNOOP,
    PATIENCE,
    SOURCES,
    names,
    notices,
    only,
    under,
)

builder = pytest.mark.builder


def covers(whole, part):
    """Later releases may add fields, but not change or drop one."""
    if isinstance(part, dict):
        return all(name in whole and covers(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(covers, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["leaks", "objects"])
def test_format_1_still_opens(host, name):
    expected = json.loads((GOLDEN / f"{name}.json").read_text())
    assert covers(report(host, GOLDEN / f"{name}.pb.gz"), expected)


@builder
def test_names_from_a_later_release(host, tmp_path):
    data = gzip.decompress((GOLDEN / "leaks.pb.gz").read_bytes())
    for old, new in (
        (b"glibc", b"slabs"),
        (b"python", b"erlang"),
        (b"stack_too_deep", b"stack_too_wide"),
    ):
        data = data.replace(old, new)
    (path := tmp_path / "later").write_bytes(data + field(2000, "more"))
    later, now = report(host, path), report(host, GOLDEN / "leaks.pb.gz")
    assert notices(later).count("newer_file") == 3
    assert [(s["bytes"], s["complete"]) for s in only(later)["stacks"]] == [
        (s["bytes"], s["complete"]) for s in only(now)["stacks"]
    ]


@pytest.fixture(scope="module")
def from_go(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    settings = os.environ | {"GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": "0"}
    subprocess.run(
        ["go", "build", "-o", folder / "shop", SOURCES / "heap_profile.go"],
        env=settings,
        check=True,
    )
    for rate in ("1", "65536"):
        (folder / rate).mkdir()
        subprocess.run([folder / "shop", folder / rate, rate], env={"GOGC": "off"}, check=True)
    return folder


@builder
def test_gos_heap_profiles(host, from_go):
    path = from_go / "1" / "heap"
    process = only(report(host, path), comm="shop", method="imported")
    assert [process[f] for f in FIELDS] == go_totals(path)
    assert not {"pid", "peak_bytes", "overhead_pct", "calls_interval"} & set(process)
    first = process["stacks"][0]
    assert (names(first)[:2], first["live_bytes"]) == (["main.keep", "main.main"], 4096 * 4096)
    assert under(process, "main.drop") == (4096, 4096 * 8192)
    assert re.search(
        r"16M +4096  main\.keep heap_profile\.go:\d+ < main\.main", host.run("report", path)[0]
    )
    assert re.search(
        r"CALLS +STACK\n +32M +4096  main\.drop", host.run("report", from_go / "1" / "allocs")[0]
    )
    assert only(report(host, path, path))["live_bytes"] == 2 * process["live_bytes"]
    changes = only(report(host, path, "--base", from_go / "1" / "before", "--by", "function"))
    assert (changes["locations"][0]["function"], changes["locations"][0]["live_blocks_change"]) == (
        "main.keep",
        4096,
    )

    # About 250 samples, so a tenth either way is the 90% interval, and four of those is certain.
    first = only(report(host, from_go / "65536" / "heap"))["stacks"][0]
    low, high = first["live_bytes_interval"]
    assert 0.15 < (high - low) / (16 << 20) < 0.25 and abs(first["live_bytes"] - (16 << 20)) < 2 * (
        high - low
    )

    assert "but one of goroutine" in host.run("report", from_go / "1" / "goroutines", status=1)[1]
    assert "go tool pprof -proto" in host.run("report", from_go / "1" / "text", status=1)[1]


@builder
def test_a_writer_that_knows_only_live_bytes(host, tmp_path):
    samples = [
        (["small", "main"], [5]),
        (["\x1b[2Jlarge", "main"], [7000]),
        (["small", "main"], [6]),
    ]
    (path := tmp_path / "jemalloc.pb").write_bytes(foreign(["inuse_space/bytes"], samples))
    process = only(report(host, path))
    assert [(names(s)[0], s["live_bytes"]) for s in process["stacks"]] == [
        ("\\x1b[2Jlarge", 7000),
        ("small", 11),
    ]
    assert not {"calls", "bytes", "live_blocks"} & {*process, *process["stacks"][0]}
    assert only(report(host, path, "--include", "small"))["live_bytes"] == 11
    row, _ = csv.DictReader(host.run("report", path, "--format", "csv")[0].splitlines())
    assert (row["calls"], row["live_bytes"], row["pid"]) == ("", "7000", "")
    assert "6.8K  \\x1b[2Jlarge < main" in host.run("report", path)[0]
    assert "not measured" in host.run("report", path, "--weight", "calls", status=1)[1]
    host.run("report", path, "-o", tmp_path / "ours.pb.gz")
    assert only(report(host, tmp_path / "ours.pb.gz")) == process


@builder
def test_bad_files(host, tmp_path):
    good = (GOLDEN / "leaks.pb.gz").read_bytes()
    plain = gzip.decompress(good)
    live = foreign(["space/bytes"], [(["main"], [1])])
    deep = field(4, field(1, 9) + field(4, field(1, 1)) * 20000)
    cases = [
        (b"", "it is empty"),
        (good[: len(good) // 2], "truncated"),
        (good[:-1], "truncated"),
        (good[:-6] + b"\0\0" + good[-4:], "damaged"),
        (plain[:-9], "not a whole one"),
        (b"hello\n", "not a pprof profile"),
        (PUPPET.read_bytes(), "not a pprof profile"),
        (gzip.compress(b"\0" * 4096), "not a pprof profile"),
        (b'{"version": 1}', "it is JSON"),
        (
            live + field(1000, field(1, 1) + field(9, b"") * 100001) + field(99, bytes(1 << 20)),
            "100000 processes",
        ),
        (plain + field(1000, field(1, 2)), "of format 2"),
        (foreign(["samples/count", "cpu/nanoseconds"], []), "but one of samples, cpu"),
        (live + field(2, field(1, 77) + field(2, 1)), "damaged"),
        (live + field(2, field(1, 1)), "damaged"),
        (live + deep + field(2, field(1, b"\x09" * 20000) + field(2, 1)), "frames, the limit"),
        (gzip.compress(live) + gzip.compress(field(99, bytes(1 << 20))) * 513, "over 512 MiB"),
    ]
    path = tmp_path / "bad"
    for data, cause in cases:
        path.write_bytes(data)
        output, errors = host.run("report", path, status=1)
        assert (
            errors.startswith(f"heapsnoop: cannot read {path}: ") and cause in errors and not output
        )
    os.truncate(path, 1 << 30)
    for name, cause in (
        (path, "over 512 MiB"),
        (tmp_path, "Is a directory"),
        (tmp_path / "no", "No such file"),
        ("/dev/zero", "not a pprof"),
    ):
        assert cause in host.run("report", name, status=1)[1]


@builder
@pytest.mark.parametrize("name", ["leaks", "objects"])
def test_damage_never_crashes_a_view(host, tmp_path, name):
    original, chance = GOLDEN / f"{name}.pb.gz", random.Random(1)
    plain, path, statuses = gzip.decompress(original.read_bytes()), tmp_path / "damaged", set()
    for _ in range(60):
        data = bytearray(plain)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.choice(
                (0, 0x7F, 0xFF, chance.randrange(256))
            )
        path.write_bytes(data)
        form = chance.choice(("text", "json", "csv", "folded"))
        more = chance.choice(((), (original,), ("--base", original)))
        process = host.start(
            HEAPSNOOP, "report", path, *more, "--format", form, stderr=subprocess.PIPE
        )
        errors = process.communicate(timeout=PATIENCE)[1]
        assert all(line.startswith(b"heapsnoop: ") for line in errors.splitlines()), errors
        statuses.add(process.returncode)
    assert statuses == {0, 1}
