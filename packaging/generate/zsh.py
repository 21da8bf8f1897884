"""The tables of zsh's completion."""

import re
from shlex import quote

from interface import Command, Option

ACTIONS = {
    "pid": "_sequence _pids",
    "comm": "_heapsnoop_names",
    "cgroup": "_directories -W /sys/fs/cgroup",
    "user": "_users",
    "file": "_files",
}


def specify(option: Option, spelling: str) -> str:
    doc = re.sub(r"[][\\]", r"\\\g<0>", option.doc)
    repeats = "*" if "may be repeated" in doc else ""
    if not option.value:
        return f"{spelling}[{doc}]"
    joint = "=" if spelling.startswith("--") else "+"
    value = option.value.replace(":", r"\:")
    action = f"({' '.join(option.choices)})" if option.choices else ACTIONS.get(option.kind or "")
    return f"{repeats}{spelling}{joint}[{doc}]:{value}:{action or ' '}"


def describe(command: Command) -> str:
    words = [specify(option, each) for option in command.options for each in option.spellings]
    words += ["--help[list the options]"] + (["*:file:_files"] if command.takes_files else [])
    program = "_heapsnoop_program || " if command.takes_program else ""
    return " \\\n    ".join([f"{command.name}) {program}_arguments -s", *map(quote, words)]) + " ;;"


def parts(commands: list[Command]) -> dict[str, str]:
    return {
        "COMMANDS": "\n    ".join(quote(f"{c.name}:{c.answers}") for c in commands),
        "OPTIONS": "\n".join(map(describe, commands)),
    }
