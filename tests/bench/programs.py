"""Real programs at work, each in a cgroup of its own and on loopback."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench.loads import free_port, output_of, wait_for_port
from containers import inside

from harness import Host, wait_until

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
NGINX = """daemon off; pid {folder}/pid; worker_processes 2; events {{}}
http {{ access_log off; gzip on; gzip_min_length 1; gzip_types *;
        server {{ listen 127.0.0.1:{port}; location / {{ return 200 "$request_id"; }} }} }}"""
NODE = """const recent = [];
require("http").createServer(function answer(request, response) {
    const rows = Array.from({length: 100}, (_, id) => ({id, url: request.url}));
    recent[Date.now() % 1000] = Buffer.from(JSON.stringify(rows));
    response.end(require("zlib").gzipSync(JSON.stringify(rows)));
}).listen(process.argv[1], "127.0.0.1")"""
PANDAS = """import io, numpy, pandas
print(flush=True)
while True:
    table = pandas.DataFrame({"key": numpy.arange(50000) % 997, "price": numpy.random.rand(50000)})
    table["name"] = table.key.astype(str) + "x"
    pandas.read_csv(io.StringIO(table.to_csv())).groupby("name").price.describe()"""
BUILD = "while :; do clang++-22 -std=c++23 -O1 -DSITES=4 -c $0 -o /dev/null; done"


def scratch(host: Host) -> Path:
    folder = Path(host.enter_context(tempfile.TemporaryDirectory()))
    shutil.chown(folder, "nobody")
    return folder


def fetch_from(host: Host, port: int) -> None:
    wait_for_port(port)
    options = ["-t1", "-c4", "-d1h", "-HAccept-Encoding: gzip"]
    host.start("wrk", *options, f"http://127.0.0.1:{port}/", **QUIET)


def postgres(host: Host, cgroup: Path) -> int:
    folder, port = scratch(host), free_port()
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    nobody = ["unshare", "--ipc", "setpriv", "--reuid=nobody", "env", "-C", folder]
    output_of(*nobody, tools / "initdb", "--no-sync", "--auth=trust", "data")
    options = ["-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
    # Its memory in /dev/shm, or outside an IPC namespace, would outlive a kill.
    options += ["-c", "dynamic_shared_memory_type=mmap"]
    server = host.start(*inside(cgroup), *nobody, tools / "postgres", *options, **QUIET)
    address = ["-h", "127.0.0.1", "-p", str(port), "-U", "nobody"]
    wait_until(lambda: not subprocess.call([tools / "pg_isready", "-q", *address]))
    output_of(tools / "pgbench", *address, "--initialize", "postgres")
    host.start(tools / "pgbench", *address, "-c4", "-T3600", "postgres", **QUIET)
    return int(server.pid)


def nginx(host: Host, cgroup: Path) -> int:
    folder, port = scratch(host), free_port()
    (folder / "conf").write_text(NGINX.format(folder=folder, port=port))
    server = host.start(*inside(cgroup), "nginx", "-e", "stderr", "-c", folder / "conf")
    fetch_from(host, port)
    return int(server.pid)


def node(host: Host, cgroup: Path) -> int:
    port = free_port()
    server = host.start(*inside(cgroup), "node", "-e", NODE, port)
    fetch_from(host, port)
    return int(server.pid)


def pandas(host: Host, cgroup: Path) -> int:
    job = host.start(*inside(cgroup), "/usr/bin/python3", "-c", PANDAS)
    job.stdout.readline()
    return int(job.pid)


def clang(host: Host, cgroup: Path) -> int:
    source = Path(__file__).with_name("sites.cc")
    return int(host.start(*inside(cgroup), "sh", "-c", BUILD, source).pid)


PROGRAMS: list[Callable[[Host, Path], int]] = [postgres, nginx, node, pandas, clang]
