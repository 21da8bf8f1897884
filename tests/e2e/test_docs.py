"""The manual against itself and against the program."""

import re
import shlex
import subprocess

import pytest

from harness import HEAPSNOOP, ROOT

pytestmark = [pytest.mark.builder, pytest.mark.slow]

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def found(pattern, paths):
    matches = [(p, m) for p in paths for m in re.findall(pattern, p.read_text(), re.MULTILINE)]
    assert matches
    return matches


def sources(*patterns):
    return [path for pattern in patterns for path in ROOT.glob(pattern)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page, (path, anchor) in found(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (page, path, anchor)
    for source, path in found(r"docs/\w+\.md", sources("user/*/*.[ch]", "packaging/**/*.y*ml")):
        assert (ROOT / path).exists(), source


def test_the_readme_lists_every_page():
    assert {ROOT / path for _, path in found(r"docs/\w+\.md", PAGES[:1])} == set(PAGES[1:])


def test_every_example_has_options_that_exist():
    """The program reads each option and its value in turn, and does nothing once it meets --help."""
    for page, line in found(
        r"(?:^|sudo (?:\S+=\S+ )?|\$ |-- )heapsnoop (\w+ +-.*|report .*)", PAGES
    ):
        words = shlex.split(re.split(r" \| | -- ", line)[0], comments=True)
        result = subprocess.run([HEAPSNOOP, *words, "--help"], capture_output=True, text=True)
        assert result.stdout.startswith("Usage:"), (page, line, result.stderr)
