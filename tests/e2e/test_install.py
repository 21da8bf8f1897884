"""`make install` and the Debian package, from a clone."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT, WORKLOADS, Namespace, only, under

pytestmark = [pytest.mark.builder, pytest.mark.slow]

PREFIX = "opt/my tools"
# Nothing of the make that runs the tests, nor the user's settings for git.
PLAIN = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}


def run(*command, **options):
    options = {"env": PLAIN, "cwd": "/", "stderr": subprocess.PIPE, "text": True} | options
    result = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, **options)
    assert result.returncode == 0, f"{result.stdout}{result.stderr}"
    return result.stdout


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """What a clone of this tree has made and installed. The clone itself is gone."""
    folder = tmp_path_factory.mktemp("made")
    origin, clone = folder / "origin.git", folder / "a clone"
    git = ["git", f"--git-dir={origin}", f"--work-tree={ROOT}"]
    run("git", "init", "--bare", origin)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "test")
    run("git", "clone", f"file://{origin}", clone)
    make = ["make", "-C", clone, f"-j{os.cpu_count()}", "CFLAGS=-O0", f"PREFIX=/{PREFIX}"]
    run(*make, "install", "deb", f"DESTDIR={folder}/installed")
    shutil.copytree(folder / "installed", folder / "uninstalled")
    run(*make, "uninstall", f"DESTDIR={folder}/uninstalled")
    (package,) = clone.glob("build/heapsnoop_*_amd64.deb")
    package.rename(folder / "heapsnoop.deb")
    shutil.rmtree(clone)
    return folder


def does_the_main_job(*program):
    options = ("--exact", "--format", "json", "--", WORKLOADS / "puppet", "alloc 100 3000", "quit")
    report = json.loads(run(*program, "stacks", *options))
    return under(only(report), "allocate_blocks") == (100, 300000)


def test_make_install_and_uninstall(made):
    prefix = made / "installed" / PREFIX
    assert does_the_main_job(prefix / "bin/heapsnoop")
    assert files(prefix) >= {
        "share/man/man1/heapsnoop.1",
        "share/bash-completion/completions/heapsnoop",
        "share/fish/vendor_completions.d/heapsnoop.fish",
        "share/zsh/site-functions/_heapsnoop",
        "lib/systemd/system/heapsnoop.service",
    }
    for page in (prefix / "share/doc/heapsnoop").rglob("*.md"):
        for link in re.findall(r"\]\(([^#):]+)[#)]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
    assert not files(made / "uninstalled")


def test_the_debian_package(made, tmp_path):
    listing = run("dpkg-deb", "--contents", made / "heapsnoop.deb")
    assert {line.split()[1] for line in listing.splitlines()} == {"root/root"}
    for name in ("man1/heapsnoop.1.gz", "zsh/vendor-completions/_heapsnoop", "docs/usage.md"):
        assert f"/{name}\n" in listing
    assert "libbpf1" in run("dpkg-deb", "--field", made / "heapsnoop.deb", "Depends")

    with Namespace() as private:
        inside = private.prefix
        # What dpkg writes goes to layers that end with the namespace.
        for folder in ("/run", tmp_path):
            run(*inside, "mount", "-t", "tmpfs", "none", folder)
        for name in ("usr", "etc", "var"):
            upper, work = tmp_path / name, tmp_path / f"{name}.work"
            run(*inside, "mkdir", upper, work)
            layers = f"lowerdir=/{name},upperdir={upper},workdir={work}"
            run(*inside, "mount", "-t", "overlay", "-o", layers, "none", f"/{name}")
        dpkg = [*inside, "env", "PATH=/usr/sbin:/usr/bin", "dpkg", "--no-triggers"]
        run(*dpkg, "--install", made / "heapsnoop.deb")
        assert does_the_main_job(*inside, "env", "--chdir=/", "/usr/bin/heapsnoop")
        verify = ("systemd-analyze", "verify", "--man=no", "/lib/systemd/system/heapsnoop.service")
        assert "heapsnoop" not in run(*inside, *verify, stderr=subprocess.STDOUT)
        assert not run(*inside, "find", tmp_path / "etc", "-name", "heapsnoop.service")
        run(*dpkg, "--purge", "heapsnoop")
        assert not run(*inside, "find", tmp_path / "usr", "-name", "*heapsnoop*", "-type", "f")
