"""Headless Chromium, driven through ChromeDriver's WebDriver protocol."""

import base64
import json
import os
import re
import shutil
import subprocess
import urllib.request

from harness import PATIENCE, read_line

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ESCAPE = "\ue00c"


class Browser:
    def __init__(self, host, width=1280, height=900):
        driver = host.start("chromedriver", "--port=0", stderr=subprocess.DEVNULL)
        while not (
            started := re.search(r"successfully on port (\d+)", line := read_line(driver.stdout))
        ):
            assert line, "ChromeDriver did not start"
        self.url = f"http://127.0.0.1:{started[1]}/session"
        wishes = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": FLAGS},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self.url += "/" + self.ask("", capabilities={"alwaysMatch": wishes})["sessionId"]
        host.callback(self.ask, "", method="DELETE")
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def ask(self, path, method="POST", **fields):
        request = urllib.request.Request(
            self.url + path, json.dumps(fields).encode(), method=method
        )
        with DIRECT.open(request, timeout=PATIENCE) as reply:
            return json.load(reply)["value"]

    def devtools(self, command, **parameters):
        return self.ask("/goog/cdp/execute", cmd=command, params=parameters)

    def open(self, url, scheme="light"):
        self.devtools(
            "Emulation.setEmulatedMedia",
            features=[{"name": "prefers-color-scheme", "value": scheme}],
        )
        self.ask("/url", url=url)

    def run(self, script, *arguments):
        return self.ask("/execute/sync", script=script, args=arguments)

    def each(self, selector, expression="node.textContent"):
        """An expression's value for each node that is on show."""
        return self.run(
            "return [...document.querySelectorAll(arguments[0])]"
            f".filter(node => node.checkVisibility()).map(node => {expression})",
            selector,
        )

    def find(self, selector, start=""):
        """The first node whose text starts so."""
        nodes = self.each(selector, "[node, node.textContent]")
        return next(node for node, text in nodes if text.startswith(start))

    def click(self, selector, start=""):
        (node,) = self.find(selector, start).values()
        self.ask(f"/element/{node}/click")

    def point_at(self, selector, start=""):
        move = {"type": "pointerMove", "origin": self.find(selector, start), "x": 0, "y": 0}
        self.ask("/actions", actions=[{"type": "pointer", "id": "mouse", "actions": [move]}])

    def type(self, selector, text):
        (node,) = self.find(selector).values()
        self.ask(f"/element/{node}/value", text=text)

    def complaints(self):
        """What has reached the console since the last call."""
        return [entry["message"] for entry in self.ask("/se/log", type="browser")]

    def screenshot(self):
        return base64.b64decode(self.devtools("Page.captureScreenshot")["data"])
