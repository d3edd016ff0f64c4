"""The commands of docs/hot-fixes.md work in their order, on the installed vLLM."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "hot-fixes.md").read_text()


@pytest.mark.release(">=0.35")
def test_the_commands(tmp_path):
    shutil.copytree(ROOT / "examples" / "hot-fix", tmp_path / "examples" / "hot-fix")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "HPU_PATCHES_DEVICE": "off"}
    blocks = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    assert len(blocks) == 5
    for block in blocks:
        result = subprocess.run(
            ["bash", "-ec", block], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        output = result.stdout + result.stderr
        assert result.returncode == 0 and re.search(r"# prints: (.*)", block)[1] in output, output
        # The entries that stand down are of no interest to an operator.
        assert len(output.splitlines()) < 20
    assert re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1] in (tmp_path / "fix.yaml").read_text()
