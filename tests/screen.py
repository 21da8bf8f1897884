"""The full screen of `top`, in tmux."""

import shlex
import subprocess

from harness import HEAPSNOOP, wait_until


class Screen:
    def __init__(self, socket, *arguments):
        self.tmux = ["tmux", "-u", "-f", "/dev/null", "-S", str(socket)]
        command = shlex.join(
            ["env", "LC_ALL=C.UTF-8", *map(str, (HEAPSNOOP, "top", "-i", "100ms", *arguments))]
        )
        self.do(
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "-c",
            socket.parent,
            f"{command}; echo status $?; read x",
        )

    def do(self, *arguments):
        return subprocess.check_output([*self.tmux, *arguments], text=True)

    def press(self, *keys):
        self.do("send-keys", *keys)

    def shows(self, *texts, without=None):
        def check():
            text = self.do("capture-pane", "-p")
            return (
                all(each in text for each in texts) and not (without and without in text) and text
            )

        return wait_until(check, f"{texts} on the screen")

    def order(self, *names):
        wait_until(
            lambda: sorted(names, key=self.shows(*names).index) == list(names), f"the order {names}"
        )
