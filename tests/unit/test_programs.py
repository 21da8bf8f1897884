"""Runs each cmocka program, so that one count covers all tests."""

import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in Path(__file__).parent.glob("*.c")))
def test_unit(name):
    result = subprocess.run([BUILD / "tests/unit" / name], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
