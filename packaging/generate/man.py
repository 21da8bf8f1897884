"""The commands and options of the man page."""

from interface import Command, Option


def escape(text: str) -> str:
    text = text.strip().replace("\\", r"\e").replace("-", r"\-").replace("`", r"\(ga")
    return "\n".join(r"\&" + line for line in text.replace("'", r"\(aq").splitlines())


def describe_command(command: Command) -> str:
    arguments = escape(f"[OPTION...] {command.arguments}")
    return f".TP\n\\fB{command.name}\\fR {arguments}\n{escape(command.doc)}"


def describe_option(option: Option, commands: list[Command]) -> str:
    spellings = ", ".join(f"\\fB{escape(spelling)}\\fR" for spelling in option.spellings)
    value = f" \\fI{option.value}\\fR" if option.value else ""
    takers = ", ".join(command.name for command in commands if option in command.options)
    return f".TP\n{spellings}{value}\n{escape(option.doc)}\n.br\n({takers})"


def parts(commands: list[Command]) -> dict[str, str]:
    groups: dict[str, list[Option]] = {}
    for command in commands:
        for option in command.options:
            if not any(option in group for group in groups.values()):
                groups.setdefault(option.group.split(" (")[0] or "Other", []).append(option)
    lines = []
    for title, options in groups.items():
        lines.append(f".SS {title}")
        lines += [describe_option(o, commands) for o in sorted(options, key=lambda o: o.name)]
    return {"COMMANDS": "\n".join(map(describe_command, commands)), "OPTIONS": "\n".join(lines)}
