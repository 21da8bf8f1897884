"""The tables of bash's completion."""

from interface import Command


def parts(commands: list[Command]) -> dict[str, str]:
    options, values = [], []
    for command in commands:
        names = " ".join(f"--{option.name}" for option in command.options)
        arguments = "file" if command.takes_files else "program" if command.takes_program else ""
        options.append(f"    {command.name}) options='{names} --help' arguments='{arguments}' ;;")
        for option in command.options:
            if option.value:
                pattern = " | ".join(f"{command.name}:{each}" for each in option.spellings)
                choices = f" choices='{' '.join(option.choices)}'" if option.choices else ""
                values.append(f"    {pattern}) kind='{option.kind or 'text'}'{choices} ;;")
    return {
        "COMMANDS": " ".join(command.name for command in commands),
        "OPTIONS": "\n".join(options),
        "VALUES": "\n".join(values),
    }
