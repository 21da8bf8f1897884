"""The rules of fish's completion."""

from interface import Command, Option

ACTIONS = {
    "pid": "-xa '(__fish_complete_pids)'",
    "comm": "-xa '(__fish_complete_proc)'",
    "cgroup": "-xa '(__fish_complete_directories)'",
    "user": "-xa '(__fish_complete_users)'",
    "file": "-rF",
}


def quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def specify(option: Option) -> str:
    words = [f"-l {option.name}", f"-d {quote(option.doc)}"]
    if option.letter:
        words.append(f"-s {option.letter}")
    if option.choices:
        words.append(f"-xa '{' '.join(option.choices)}'")
    elif option.value:
        words.append(ACTIONS.get(option.kind or "", "-x"))
    return " ".join(words)


def describe(command: Command) -> list[str]:
    rules = [*map(specify, command.options), "-l help -d 'list the options'"]
    return [f"-n __fish_is_first_arg -a {command.name} -d {quote(command.answers)}"] + [
        f"-n '__heapsnoop_in {command.name}' {rule}"
        for rule in rules + (["-F"] if command.takes_files else [])
    ]


def parts(commands: list[Command]) -> dict[str, str]:
    rules = (rule for command in commands for rule in describe(command))
    return {"RULES": "\n".join(f"complete -c heapsnoop {rule}" for rule in rules)}
