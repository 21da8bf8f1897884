"""Parses and walks a module of the standard library, so many times."""

import argparse
import ast
import sys
from pathlib import Path

source = Path(argparse.__file__).read_text()
for _ in range(int(sys.argv[1])):
    sum(1 for _ in ast.walk(ast.parse(source)))
