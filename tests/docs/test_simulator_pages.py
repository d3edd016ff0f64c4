"""docs/without-a-card.md's commands work, and docs/simulator.md lists the ops that exist."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "without-a-card.md").read_text()
REFERENCE = (ROOT / "docs" / "simulator.md").read_text()
EXAMPLE = ROOT / "examples" / "gaudi_attention.py"


def blocks(page, kind):
    return re.findall(rf"```{kind}\n(.*?)```", page, re.S)


def test_the_guide_quotes_the_example():
    assert blocks(GUIDE, "python") == [EXAMPLE.read_text()]


@pytest.mark.parametrize("number", range(2))
def test_the_guides_commands(simulator, tmp_path, number):
    block = blocks(GUIDE, "sh")[number]
    (tmp_path / "examples").mkdir()
    shutil.copy(EXAMPLE, tmp_path / "examples")
    env = {name: value for name, value in os.environ.items() if not name.startswith("HPU_PATCHES")}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    result = subprocess.run(
        ["bash", "-ec", block], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert result.stdout.splitlines() == re.findall(r"# prints: (.*)", block), result.stderr


def test_the_references_example(simulator):
    (example,) = blocks(REFERENCE, "python")
    exec(example, {})


def test_the_table_of_ops_marks_each_inferred_schema(simulator):
    from hpu_runtime.simulator.kernels import OPS

    listed = {
        name: kind == "published"
        for names, kind in re.findall(r"^\| (.*) \| (published|inferred) \|", REFERENCE, re.M)
        for name in re.findall(r"`(.*?)`", names)
    }
    names = [re.match(r"hpu::(.*?)(\.[sS]calar\w*)?\(", op.schema) for op in OPS]
    assert listed == {name[1]: op.confirmed for name, op in zip(names, OPS, strict=True) if name}
