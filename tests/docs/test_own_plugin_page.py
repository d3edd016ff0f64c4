"""The commands of docs/own-plugin.md work, on the example plugin and the installed vLLM."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "own-plugin.md").read_text()
EXAMPLE = ROOT / "examples" / "house-rules"


def test_the_page_quotes_the_example():
    python, toml = (
        re.search(rf"```{kind}\n(.*?)```", PAGE, re.S)[1] for kind in ("python", "toml")
    )
    assert python == (EXAMPLE / "house_rules" / "__init__.py").read_text()
    assert toml in (EXAMPLE / "pyproject.toml").read_text()


@pytest.mark.release(">=0.35")
def test_the_commands(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "examples" / "house-rules")
    folders = [Path(sys.executable).parent, ROOT / ".uv" / "bin", os.environ["PATH"]]
    env = {
        **os.environ,
        "PATH": os.pathsep.join(map(str, folders)),
        "PYTHONPATH": str(tmp_path / "site"),
        "HPU_PATCHES_DEVICE": "off",
    }
    # The example is installed into a folder of its own, not into the tests' environment.
    pip = f'pip() {{ uv pip "$@" --python "{sys.executable}" --target "$PYTHONPATH"; }}\n'
    blocks = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    assert len(blocks) == 4
    for block in blocks:
        result = subprocess.run(
            ["bash", "-ec", pip + block], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert re.search(r"# prints: (.*)", block)[1] in result.stdout
