"""The Rubies to try. HEAPSNOOP_RUBIES lists more, as ruby-NAME/bin/ruby with colons between."""

import os

import pytest

from harness import IN_GUEST

RUBIES = {
    "debian": "/usr/bin/ruby",
    **{
        path.split("/")[-3].removeprefix("ruby-"): path
        for path in os.environ.get("HEAPSNOOP_RUBIES", "").split(":")
        if path
    },
}
every_ruby = pytest.mark.parametrize("ruby", ["debian"] if IN_GUEST else RUBIES)
