"""The commands of docs/migration.md work, and the migrated plugin runs on the installed vLLM."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.release(">=0.35")
def test_the_commands(tmp_path):
    folders = [Path(sys.executable).parent, ROOT / ".uv" / "bin", os.environ["PATH"]]
    env = {
        **os.environ,
        "PATH": os.pathsep.join(map(str, folders)),
        "PYTHONPATH": str(tmp_path / "site"),
        "HPU_PATCHES_DEVICE": "off",
    }
    # The plugin is installed into a folder of its own, not into the tests' environment.
    pip = f'pip() {{ uv pip "$@" --python "{sys.executable}" --target "$PYTHONPATH"; }}\n'
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "migration.md").read_text(), re.S)
    assert len(blocks) == 5
    for number, block in enumerate(blocks):
        folder = tmp_path / "acme-plugin" if number else tmp_path
        command = ["bash", "-ec", pip + block]
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        output = result.stdout + result.stderr
        assert result.returncode == 0, output
        expected = re.findall(r"# prints: (.*)", block)
        assert expected
        assert [line for line in expected if line not in output] == [], output
