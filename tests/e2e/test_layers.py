"""scripts/check-layers, on trees of one file."""

import shutil
import subprocess

import pytest

from harness import ROOT

pytestmark = pytest.mark.builder


@pytest.mark.parametrize(
    "file,included,refused",
    [
        ("user/trace/a.c", '"plan/plan.h"', None),
        ("user/base/a.c", "<sys/stat.h>", None),
        ("user/sampler/a.c", '"include/sampler.h"', None),
        ("user/base/a.c", '"cli/run.h"', "cli"),
        ("user/base/a.c", "<cli/run.h>", "cli"),
        ("user/base/a.c", '"../cli/run.h"', ".."),
        ("user/proc/a.h", '"elf/image.h"', "elf"),
        ("user/view/a.c", '"proc/rows.h"', "proc"),
        ("user/cli/a.c", '"sampler/draw.h"', "sampler"),
        ("user/sampler/a.c", '"base/text.h"', "base"),
        ("user/unlisted/a.c", '"base/text.h"', "base"),
        ("bpf/stack/a.h", '"user/base/text.h"', "user"),
        ("include/a.h", '"bpf/base.h"', "bpf"),
    ],
)
def test_only_lower_layers_may_be_included(tmp_path, file, included, refused):
    for folder in ("scripts", "user", "bpf", "include", (tmp_path / file).parent):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"#include {included}\n")
    script = shutil.copy(ROOT / "scripts" / "check-layers", tmp_path / "scripts")
    result = subprocess.run([script], capture_output=True, text=True)
    expected = (1, f"{file} must not include from {refused}/\n") if refused else (0, "")
    assert (result.returncode, result.stderr) == expected
