"""A run of `heapsnoop serve` on a free port of loopback."""

import http.client
import os
import re
import signal
import subprocess

from harness import HEAPSNOOP, IN_GUEST, PATIENCE, read_line, wait_until

SAMPLE = re.compile(r"heapsnoop_(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def fetch(port, path, method="GET", **more):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method, path, **more)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


class Metrics(list):
    def __init__(self, text):
        for name, labels, value in SAMPLE.findall(re.sub(r"(?m)^#.*", "", text)):
            unescaped = {key: re.sub(r"\\(.)", r"\1", word) for key, word in LABEL.findall(labels)}
            self.append((name, unescaped, float(value)))

    def values(self, wanted, **some):
        return [
            value
            for name, labels, value in self
            if name == wanted and some.items() <= labels.items()
        ]

    def sum(self, wanted, **some):
        return sum(self.values(wanted, **some))


class Server:
    def __init__(self, host, *arguments):
        if IN_GUEST:
            subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
        method = () if "--exact" in arguments else host.method
        process = host.start(
            HEAPSNOOP,
            "serve",
            "--listen",
            "127.0.0.1:0",
            *method,
            *arguments,
            stderr=subprocess.PIPE,
        )
        while not (line := read_line(process.stderr)).startswith("Serving"):
            assert line, "heapsnoop did not start"
        self.process, self.pid, self.url = process, host.outer_pid(process), line.split()[1]
        self.port = int(self.url.rstrip("/").rsplit(":", 1)[1])

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        _, errors = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0, errors

    def get(self, path):
        status, body = fetch(self.port, path)
        assert status == 200, body
        return body

    def metrics(self):
        return Metrics(self.get("/metrics").decode())

    def metrics_once(self, condition, what):
        return wait_until(lambda: condition(metrics := self.metrics()) and metrics, what)
