"""Remakes the pictures in docs/images from real runs."""

import html
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from browser import Browser

from harness import BUILD, ROOT, SOURCES, Host

IMAGES = ROOT / "docs" / "images"
COLUMNS, LIST_ROWS, OPENED_ROWS = 110, 8, 18
TERMINAL = """<meta charset="utf-8"><style>
body { margin: 0; color: #d5dae2 }
pre { margin: 0 0 6px; padding: 12px; background: #14171c; font: 13px/16px "DejaVu Sans Mono", monospace }
.s1 { font-weight: bold } .s2 { opacity: 0.6 } .s7 { background: #d5dae2; color: #14171c }
</style>"""


def save(browser: Browser, name: str) -> None:
    """With a palette, a picture is a third of the size."""
    command = ["pngquant", "--force", "--strip", "--nofs", "--output", str(IMAGES / name), "-"]
    subprocess.run(command, input=browser.screenshot(), check=True)


def page(host: Host, folder: Path) -> None:
    service = host.start(sys.executable, "storefront.py", cwd=SOURCES)
    time.sleep(1)
    host.run("leaks", "--inject", "-d", "15s", "-p", service.pid, "-o", folder / "page.html")
    browser = Browser(host, 1100, 896)
    browser.open((folder / "page.html").as_uri())
    browser.click("#measures button", "Bytes allocated")
    save(browser, "page.png")


def as_html(screen: str) -> str:
    text, styles = "", set[str]()
    for codes, words in re.findall(r"(?:\x1b\[([\d;]*)m)?([^\x1b]*)", screen):
        for code in codes.split(";"):
            styles = set() if code == "0" else styles | {f"s{code}"}
        text += f'<span class="{" ".join(styles)}">{html.escape(words)}</span>'
    return f"<pre>{text}</pre>"


def top(host: Host, folder: Path) -> None:
    """The list of processes, and below it the screen of the first."""

    def tmux(*words: object) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", folder / "tmux", *words]
        return subprocess.check_output([str(word) for word in command], text=True)

    alone = ["env", "LC_ALL=C.UTF-8", "unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    demo = shlex.join([*alone, str(ROOT / "scripts" / "demo"), str(BUILD), sys.executable])
    tmux("new", "-d", "-x", COLUMNS, "-y", LIST_ROWS, demo)
    host.callback(tmux, "send-keys", "q")
    time.sleep(10)
    screens = as_html(tmux("capture-pane", "-p", "-e", "-N"))
    tmux("resize-window", "-y", OPENED_ROWS, ";", "send-keys", "Enter")
    time.sleep(6)
    screens += as_html(tmux("capture-pane", "-p", "-e", "-N"))
    (folder / "top.html").write_text(TERMINAL + screens)
    browser = Browser(host, round(COLUMNS * 7.83) + 24, (LIST_ROWS + OPENED_ROWS) * 16 + 54)
    browser.open((folder / "top.html").as_uri())
    save(browser, "top.png")


for take in (page, top):
    with tempfile.TemporaryDirectory() as scratch, Host() as started:
        take(started, Path(scratch))
