"""Asks the program for its commands and options."""

import re
import subprocess
from dataclasses import dataclass, field

OPTION = re.compile(r"  (?:-(\S), |    )--([\w-]+)(?:=(\S+))? *(.*)")


@dataclass
class Option:
    name: str
    letter: str | None
    value: str | None  # as --help calls it, such as FILE
    doc: str
    group: str = field(compare=False)
    choices: list[str] = field(default_factory=list)

    @property
    def spellings(self) -> list[str]:
        return ([f"-{self.letter}"] if self.letter else []) + [f"--{self.name}"]

    @property
    def kind(self) -> str | None:
        """What a shell can offer for its value."""
        if self.choices:
            return "choice"
        if self.name in ("pid", "comm", "cgroup", "user"):
            return self.name
        return "file" if self.value in ("FILE", "OLD") else None


@dataclass
class Command:
    name: str
    answers: str
    arguments: str
    doc: str
    options: list[Option]

    @property
    def takes_files(self) -> bool:
        return "FILE" in self.arguments

    @property
    def takes_program(self) -> bool:
        return "PROGRAM" in self.arguments


def ask(program: str, *arguments: str) -> str:
    """With --help last, the program does nothing else, whatever comes before."""
    result = subprocess.run(
        [program, *arguments, "--help"],
        # glibc's argp leaks, which in a sanitized build would cost us the output.
        env={"ARGP_HELP_FMT": "rmargin=999,no-dup-args-note", "ASAN_OPTIONS": "detect_leaks=0"},
        check=not arguments,
        capture_output=True,
        text=True,
    )
    return result.stdout + result.stderr


def read_choices(program: str, command: str, option: Option) -> list[str]:
    refusal = re.search(r"is not one of: (.*)", ask(program, command, f"--{option.name}=?"))
    return refusal[1].split(", ") if refusal else []


def read_command(program: str, name: str, answers: str) -> Command:
    usage, *lines = ask(program, name).splitlines()
    command = Command(name, answers, usage.split("[OPTION...]")[1].strip(), "", [])
    group = ""
    for line in lines:
        if found := OPTION.fullmatch(line):
            letter, long_name, value, doc = found.groups()
            if long_name not in ("help", "usage"):
                command.options.append(Option(long_name, letter, value, doc, group))
        elif re.fullmatch(r" \S.*:", line):
            group = line.strip(" :")
        elif line.startswith(" " * 20):
            command.options[-1].doc += line.strip()
        elif line:
            command.doc += line.strip() + "\n"
    for option in command.options:
        option.choices = read_choices(program, name, option) if option.value else []
    return command


def read_commands(program: str) -> list[Command]:
    listing = ask(program).split("\n\n")[1]
    return [read_command(program, *line.split(maxsplit=1)) for line in listing.splitlines()]
