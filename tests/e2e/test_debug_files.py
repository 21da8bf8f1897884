"""Debug files are found on the host, in containers and through debuginfod, and only the right ones."""

import contextlib
import http.server
import os
import re
import shutil
import stat
import threading
from pathlib import Path

import pytest
from symbols import (
    SYMBOLS_ONLY,
    WHOLE,
    compile_to,
    contain,
    is_nameless,
    make_root,
    place,
    places,
    profile,
    see_as_debug_folder,
    tool,
)

from harness import notices, only, wait_until

pytestmark = pytest.mark.builder

BUILD_ID = "5eed" * 10
BY_ID = f"usr/lib/debug/.build-id/{BUILD_ID[:2]}/{BUILD_ID[2:]}.debug"
WITH_ID = f"-Wl,--build-id=0x{BUILD_ID}"


def split(program, debug, *flags):
    """Strips a program, and links it to a file with what was stripped."""
    debug.parent.mkdir(parents=True, exist_ok=True)
    tool("objcopy", "--only-keep-debug", *flags, program, debug)
    tool("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
    return debug


@pytest.fixture
def root(tmp_path):
    return make_root(tmp_path / "root")


def profile_contained(host, root):
    """By the time that names are looked up, the container and its files have gone."""
    puppet = contain(host, root, "/app/program", "wait")
    keeper = host.puppet()
    snoop = host.snoop("stacks", "--exact", "-p", f"{puppet.pid},{keeper.pid}")
    puppet.send("go")
    puppet.process.wait()
    shutil.rmtree(root)
    return only(snoop.report(), pid=puppet.pid)


@pytest.mark.parametrize(
    "path, link_flag",
    [
        (BY_ID, WITH_ID),
        ("app/program.debug", WITH_ID),
        ("app/.debug/program.debug", "-Wl,--build-id=none"),
        ("usr/lib/debug/app/program.debug", "-Wl,--build-id=none"),
    ],
)
def test_a_compressed_debug_file_in_a_container(host, root, path, link_flag):
    program = compile_to(root / "app/program", "inlined.c", link_flag)
    split(program, root / path, "--compress-debug-sections=zlib")
    assert places(profile_contained(host, root)) == WHOLE


@pytest.mark.slow
def test_names_outlast_the_retiring_of_a_file(host, root):
    split(compile_to(root / "app/program", "inlined.c", WITH_ID), root / BY_ID)
    puppet, keeper = contain(host, root, "/app/program", "wait"), host.puppet()
    snoop = host.snoop("stacks", "--exact", "-p", f"{puppet.pid},{keeper.pid}")
    inodes = {path.stat().st_ino for path in (root / "app/program", root / BY_ID, root / "tmp")}
    device = root.stat().st_dev

    def has_let_go():
        with contextlib.suppress(FileNotFoundError):
            held = [path.stat() for path in Path(f"/proc/{snoop.pid}/fd").iterdir()]
            return not any(file.st_dev == device and file.st_ino in inodes for file in held)

    assert not has_let_go()
    puppet.send("go")
    wait_until(has_let_go, "the container's files to be closed")
    shutil.rmtree(root)
    assert places(only(snoop.report(), pid=puppet.pid)) == WHOLE


def test_the_hosts_debug_file_serves_a_container(host, root, tmp_path):
    split(compile_to(root / "app/program", "inlined.c", WITH_ID), tmp_path / BY_ID)
    see_as_debug_folder(host, tmp_path / "usr/lib/debug")
    assert places(profile_contained(host, root)) == WHOLE


@pytest.mark.parametrize("link_flag", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_another_builds_debug_file_is_passed_over(host, tmp_path, link_flag):
    program = compile_to(tmp_path / "program", "inlined.c", link_flag)
    right = split(program, tmp_path / "program.debug").rename(tmp_path / "right")
    compile_to(tmp_path / "program.debug", "inlined.c", link_flag, "-Douter=other")
    assert is_nameless(profile(host, program))
    place(tmp_path / ".debug/program.debug", right.read_bytes())
    assert places(profile(host, program)) == WHOLE


def share_with_dwz(program, shared, link):
    shared.parent.mkdir(parents=True, exist_ok=True)
    tool("dwz", "-m", shared, "-M", link, program, shutil.copy(program, f"{program}.twin"))


@pytest.mark.parametrize("link", ["/usr/lib/debug/.dwz/shared", "../../.dwz/shared"])
def test_a_dwz_file_in_a_container(host, root, link):
    program = compile_to(root / "app/program", "inlined.c", WITH_ID)
    share_with_dwz(program, root / "usr/lib/debug/.dwz/shared", link)
    split(program, root / BY_ID)
    assert places(profile_contained(host, root)) == WHOLE


@pytest.mark.parametrize("trap", ["fifo", "device", "symlink", "climbing symlink", "loop"])
def test_what_is_no_debug_file_of_the_containers(host, root, tmp_path, trap):
    outside = split(compile_to(root / "app/program", "inlined.c", WITH_ID), tmp_path / "debug")
    for path in (root / BY_ID, root / "app/debug"):
        path.parent.mkdir(parents=True, exist_ok=True)
        if trap == "fifo":
            os.mkfifo(path)
        elif trap == "device":
            os.mknod(path, stat.S_IFCHR, os.stat("/dev/zero").st_rdev)
        else:
            targets = {"symlink": outside, "loop": path.name}
            path.symlink_to(targets.get(trap, os.path.relpath(outside, path.parent)))
    assert is_nameless(profile_contained(host, root))


@pytest.mark.parametrize("kind", ["file", "fifo"])
def test_a_dwz_link_does_not_reach_the_host(host, root, tmp_path, kind):
    shared = tmp_path / "shared"
    share_with_dwz(compile_to(root / "app/program", "inlined.c"), shared, shared)
    if kind == "fifo":
        shared.unlink()
        os.mkfifo(shared)
    assert places(profile_contained(host, root), 2) == WHOLE[2:]


def test_split_dwarf_is_not_opened(host, tmp_path):
    program = compile_to(tmp_path / "program", "inlined.c", "-gsplit-dwarf")
    (part,) = tmp_path.glob("*.dwo")
    part.unlink()
    os.mkfifo(part)
    assert places(profile(host, program), 2) == [("outer", *WHOLE[0][1:3], False), WHOLE[3]]


@pytest.fixture
def server(tmp_path):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            server.may_answer.wait()
            content = server.files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.files, server.may_answer = [], {}, threading.Event()
        server.may_answer.set()
        server.env = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": tmp_path / "cache",
            "no_proxy": "*",
            "LSAN_OPTIONS": "detect_leaks=0",  # libdebuginfod 0.188 leaks a buffer for each request
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_answer.set()
        server.shutdown()


ASKING = ("--exact", "--debuginfod")
REQUEST = f"/buildid/{BUILD_ID}/debuginfo"


def test_debuginfod_is_asked_only_on_request(host, tmp_path, server):
    program = compile_to(tmp_path / "program", "inlined.c", WITH_ID)
    share_with_dwz(program, tmp_path / "served/shared", "/nowhere")
    shared_id = re.search(r"Build ID: (\w+)", tool("readelf", "-n", tmp_path / "served/shared"))[1]
    server.files[f"/buildid/{shared_id}/debuginfo"] = (tmp_path / "served/shared").read_bytes()
    server.files[REQUEST] = split(program, tmp_path / "served/debug").read_bytes()

    assert is_nameless(only(host.profile("stacks", program, env=server.env)))
    assert server.asked == []
    report = host.profile("stacks", program, options=ASKING, env=server.env)
    assert (places(only(report)), notices(report), server.asked.count(REQUEST)) == (WHOLE, [], 1)


def test_debuginfod_serves_another_build(host, tmp_path, server):
    server.files[REQUEST] = compile_to(tmp_path / "other", "inlined.c").read_bytes()
    program = compile_to(tmp_path / "program", "inlined.c", WITH_ID, "-s")
    assert is_nameless(only(host.profile("stacks", program, options=ASKING, env=server.env)))


def test_debuginfod_does_not_answer(host, tmp_path, server):
    server.may_answer.clear()
    program = compile_to(tmp_path / "program", "inlined.c", "-g0")
    env = server.env | {"DEBUGINFOD_TIMEOUT": 1}
    report = host.profile("stacks", program, options=ASKING, env=env)
    assert (places(only(report), 2), notices(report)) == (SYMBOLS_ONLY, ["debuginfod_failed"])
    assert len(server.asked) <= 1


def test_debuginfod_needs_a_server(host, tmp_path):
    command = ("stacks", "--debuginfod", "--", "touch", tmp_path / "ran")
    _, errors = host.run(*command, env={"DEBUGINFOD_URLS": ""}, status=1)
    assert "set DEBUGINFOD_URLS" in errors and not (tmp_path / "ran").exists()
