"""The man page and the completions, in man and in real shells, against --help."""

import re
import shutil
import subprocess
import uuid

import pytest

from harness import BUILD, HEAPSNOOP, PATIENCE, wait_until

pytestmark = [pytest.mark.builder, pytest.mark.slow]

GENERATED = BUILD / "packaging"


def output(*command):
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def commands():
    return re.findall(r"^  (\w+)  +\w", output(HEAPSNOOP, "--help"), re.MULTILINE)


def options(command):
    return set(re.findall(r"\[(--[\w-]+)", output(HEAPSNOOP, command, "--usage"))) - {"--usage"}


def test_the_man_page_has_every_command_and_option():
    render = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", GENERATED / "heapsnoop.1"]
    result = subprocess.run(render, capture_output=True, text=True, check=True)
    assert not result.stderr and "@" not in result.stdout
    entries = re.findall(
        r"^ {7}(?:-\w, )?(--[\w-]+).*\n(?: {14}\w.*\n)? +\((.*)\)$", result.stdout, re.M
    )
    for command in commands():
        assert re.search(rf"^ +{command} \[OPTION", result.stdout, re.MULTILINE)
        documented = {option for option, takers in entries if command in takers.split(", ")}
        assert documented == options(command) - {"--help"}


class Shell:
    """An interactive one, in tmux."""

    def __init__(self, name, folder):
        (folder / "bin").mkdir()
        (folder / "bin/heapsnoop").symlink_to(HEAPSNOOP)
        shutil.copy(GENERATED / "heapsnoop.zsh", folder / "bin/_heapsnoop")
        command, setup = {
            "bash": ("bash --norc", f". '{GENERATED}/heapsnoop.bash'"),
            "zsh": ("zsh -f", "fpath+=(~/bin); autoload compinit; compinit -uD"),
            "fish": ("fish --no-config", f"source '{GENERATED}/heapsnoop.fish'"),
        }[name]
        self.tmux = ["tmux", "-f", "/dev/null", "-S", folder / "bin/tmux"]
        settings = [f"HOME={folder}", f"PATH={folder}/bin:/usr/bin", "TERM=screen"]
        screen = ["-x", "200", "-y", "50", "-c", folder]
        self.do("new-session", "-d", *screen, "env", "-i", *settings, *command.split())
        # Until its prompt is there, the terminal echoes keys by itself.
        prompt = "function fish_prompt; printf ready'>'; end" if name == "fish" else "PS1=ready'>'"
        self.do("send-keys", f"{setup}; {prompt}", "Enter")
        self.wait_for("ready>")
        self.turn = 0

    def do(self, *arguments):
        return output(*self.tmux, *arguments)

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.do("capture-pane", "-p")), pattern)

    def completes(self, typed):
        """What Tab makes of the words after `heapsnoop`."""
        self.turn += 1
        self.do("send-keys", "C-u", f"heapsnoop {typed}", "Tab", f" %{self.turn}%")
        return self.wait_for(rf"ready>heapsnoop (.*?) +%{self.turn}%")[1]


@pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
def test_completion(host, tmp_path, name):
    (tmp_path / "saved run.pb.gz").touch()
    puppet = host.puppet()
    puppet.do(f"name {(comm := uuid.uuid4().hex[:15])}")
    shell = Shell(name, tmp_path)
    host.callback(shell.do, "kill-server")

    for command in commands():
        assert shell.completes(command[:-1]) == command
        if "FILE..." in output(HEAPSNOOP, command, "--help").splitlines()[0]:
            assert shell.completes(f"{command} sav") == rf"{command} saved\ run.pb.gz"
        names = options(command)
        for option in names:
            if sum(other.startswith(option[:-1]) for other in names) == 1:
                assert (
                    shell.completes(f"{command} {option[:-1]}").rstrip("=") == f"{command} {option}"
                )
    for typed, rest in {
        "top --format j": "son",
        "top --sort=gr": "owth",
        "hist --by c": "lass",
        "stacks -p 1 --by fu": "nction",
        "stacks -o sav": r"ed\ run.pb.gz",
        f"top --comm {comm[:-1]}": comm[-1],
        "leaks --user nobod": "y",
        "leaks --exact -- sha256s": "um",
        "leaks -- cat sav": r"ed\ run.pb.gz",
        "hist --cumul": "",
        "top -d sav": "",
    }.items():
        assert shell.completes(typed) == typed + rest
