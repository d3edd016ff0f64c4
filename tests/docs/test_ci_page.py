"""The hook and the Action of docs/ci.md work."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.histories import History, git
from tests.support.verifying import NEW, OLD

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
HOOK, WORKFLOW, _ = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)
HELPER = "def helper(alpha, beta=1):\n    total = alpha + beta\n    return total * 3 - alpha\n"
# GitHub cannot be reached from a test, so this notes what it would have been asked.
GH = """#!/bin/sh
echo "$1 $2" >> "$RUNNER_TEMP/asked"
case $2 in
  list) cat "$RUNNER_TEMP/open" 2>/dev/null || true ;;
  create) echo 7 > "$RUNNER_TEMP/open" ;;
esac
"""


def repository(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Start")
    return folder


class Runner:
    """Runs the Action's last step on a new checkout, with its inputs' defaults."""

    def __init__(self, root):
        self.root, self.vllm = root, History(root / "vllm")
        self.pin = self.vllm.commit("Add a helper (#1)", {"vllm/utils.py": HELPER})
        settings = f'[tool.hpu-patches]\nsince = "git:{self.pin}"\n# Another id: {"a" * 40}\n'
        files = {"pyproject.toml": settings, "acme/__init__.py": "from vllm.utils import helper\n"}
        self.origin = repository(root / "origin", files)
        self.branch = f"vllm-upgrade/from-{self.pin[:10]}"
        (root / "hpu-patches/bin").mkdir(parents=True)
        (root / "hpu-patches/bin/hpu-patches").symlink_to(BIN / "hpu-patches")
        (root / "hpu-patches/bin/gh").write_text(GH)
        (root / "hpu-patches/bin/gh").chmod(0o755)

    def run(self, **inputs):
        action = yaml.safe_load((ROOT / "action.yml").read_text())
        defaults = {name: spec["default"] for name, spec in action["inputs"].items()}
        inputs = defaults | {"vllm-repo": str(self.vllm.root)} | inputs
        step = action["runs"]["steps"][-1]
        env = {key: inputs[text.split(".")[1].rstrip(" }")] for key, text in step["env"].items()}
        env |= {"RUNNER_TEMP": str(self.root), "GITHUB_ACTION_PATH": str(ROOT)}
        env |= {name: str(self.root / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        shutil.rmtree(self.root / "checkout", ignore_errors=True)
        git(self.root, "clone", "--quiet", "--depth=1", self.origin.as_uri(), "checkout")
        return subprocess.run(
            ["bash", "-ec", step["run"]],
            cwd=self.root / "checkout",
            env={**os.environ, **env, "GITHUB_REF_NAME": "main"},
            capture_output=True,
            text=True,
        )

    def pushed(self, file):
        return git(self.origin, "show", f"{self.branch}:{file}")

    def read(self, name):
        return (self.root / name).read_text()


def test_the_action_opens_and_updates_the_pull_request(tmp_path):
    runner = Runner(tmp_path)
    assert "The pin is at" in runner.run().stdout
    moved = runner.vllm.commit("Move it (#2)", {"vllm/utils.py": "", "vllm/helpers.py": HELPER})
    result = runner.run()
    assert result.returncode == 0, result.stdout + result.stderr
    assert runner.pushed("acme/__init__.py") == "from vllm.helpers import helper"
    assert f'"git:{moved}"' in runner.pushed("pyproject.toml")
    assert "[vLLM #2]" in runner.read("vllm-upgrade.md")
    assert runner.read("GITHUB_OUTPUT").endswith(f"commit={moved}\nbroken=true\n")

    later = runner.vllm.commit("Later (#3)")
    assert runner.run(overlay="fix.yaml").returncode == 0
    assert later in runner.pushed("pyproject.toml") and "if_absent" in runner.pushed("fix.yaml")
    assert runner.read("asked") == "pr list\npr create\npr list\npr edit\n"

    by_hand = git(runner.origin, "commit-tree", "-p", runner.branch, "-m", "Mend", "HEAD^{tree}")
    git(runner.origin, "update-ref", f"refs/heads/{runner.branch}", by_hand)
    assert "left alone" in runner.run().stdout
    assert git(runner.origin, "rev-parse", runner.branch) == by_hand


def test_the_action_fails_if_verify_cannot_finish(tmp_path):
    runner = Runner(tmp_path)
    runner.vllm.commit("Later (#2)")
    assert "exactly one commit id" in runner.run(**{"pin-file": "acme/__init__.py"}).stdout
    assert runner.run(arguments="--ignore nothing").returncode == 2
    assert git(runner.origin, "branch", "--list", runner.branch) == ""


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint(tmp_path):
    # It checks the definition and the inputs of an action that lies in the same repository.
    files = {".github/workflows/follow.yml": WORKFLOW.replace("OWNER/hpu-patches@REV", "./")}
    for file in (ROOT / "action.yml", *ROOT.glob(".github/workflows/*.yml")):
        files[file.relative_to(ROOT)] = file.read_text()
    result = subprocess.run(["actionlint"], cwd=repository(tmp_path, files), capture_output=True)
    assert result.returncode == 0, result.stdout.decode()


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 11), reason="pre-commit needs Python 3.11")
def test_the_hook_under_pre_commit(tmp_path):
    """pre-commit installs the hook from the last commit of this checkout."""
    config = HOOK.replace("https://github.com/OWNER/hpu-patches", str(ROOT))
    config = config.replace("REV", git(ROOT, "rev-parse", "HEAD")).replace("0.26.0", NEW)
    files = {
        ".pre-commit-config.yaml": config,
        "pyproject.toml": f'[tool.hpu-patches]\nsince = "{OLD}"\n',
        "acme/__init__.py": "from vllm.utils.torch_utils import ModuleName\n",
    }
    plugin = repository(tmp_path / "plugin", files)

    def pre_commit():
        env = {**os.environ, "PRE_COMMIT_HOME": str(tmp_path / "home")}
        command = [BIN / "pre-commit", "run", "--all-files"]
        return subprocess.run(command, cwd=plugin, env=env, capture_output=True, text=True)

    result = pre_commit()
    assert "error[symbol-missing] acme/__init__.py:1" in result.stdout, result.stdout
    assert result.returncode == 1
    (plugin / "acme/__init__.py").write_text("import vllm\n")
    assert pre_commit().returncode == 0
