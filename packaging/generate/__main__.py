"""Writes the man page and the completions from the program's own help.

Usage: python3 packaging/generate PROGRAM VERSION FOLDER
"""

import sys
from pathlib import Path

import bash
import fish
import man
import zsh
from interface import read_commands

program, version, folder = sys.argv[1:]
commands = read_commands(program)
for name, parts in {
    "heapsnoop.1": {"VERSION": version, **man.parts(commands)},
    "heapsnoop.bash": bash.parts(commands),
    "heapsnoop.fish": fish.parts(commands),
    "heapsnoop.zsh": zsh.parts(commands),
}.items():
    text = Path(__file__).with_name(f"{name}.in").read_text()
    for blank, part in parts.items():
        text = text.replace(f"@{blank}@", part)
    Path(folder, name).write_text(text)
