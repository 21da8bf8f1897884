"""Runs each fuzz target on its seeds. `make test-sanitized` does so under the sanitizers."""

import subprocess

import pytest
from fuzz.cases import CASES

from harness import PATIENCE


@pytest.mark.parametrize("name", CASES)
def test_seeds(name):
    case = CASES[name]
    inputs = [str(path) for path in case.inputs]
    result = subprocess.run(
        [case.program, *inputs],
        env=case.environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert inputs and result.stdout.splitlines() == inputs
