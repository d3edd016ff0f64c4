"""The commands of docs/new-release.md, and that of the workflow that it ends with, work."""

import difflib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from hpu_patches.manifest import load_manifest
from hpu_patches.repair.overlay import extend_overlay

ROOT = Path(__file__).parents[2]


def shell(script, folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, **variables}
    return subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
    )


def test_the_commands(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "new-release.md").read_text(), re.S)
    assert len(blocks) == 7
    for block in blocks:
        result = shell(block, tmp_path)
        assert result.returncode == int("# exits with 1" in block), result.stdout + result.stderr
        expected = re.findall(r"# prints: (.*)", block)
        assert expected
        assert [line for line in expected if line not in result.stdout] == [], result.stdout


def test_the_workflow_annotates_a_plugin_that_copies_it(tmp_path):
    workflow = yaml.safe_load((ROOT / ".github" / "workflows" / "watch-upstream.yml").read_text())
    script = workflow["jobs"]["verify"]["steps"][-1]["run"]
    assert "--vllm latest" in script
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme" / "__init__.py").write_text("import vllm.entrypoints.launcher\n")
    pinned = script.replace("latest", "0.35.0")
    result = shell(pinned, tmp_path, CHECK="--source acme --since 0.27.1")
    assert result.returncode == 1, result.stderr
    assert result.stdout.startswith("::error file=acme/__init__.py,line=1,")


def test_repairs_can_be_added_to_the_bundled_manifest(tmp_path):
    """Its other sections, its entries and its comments stay as they are, to the letter."""
    manifest = Path(shutil.copy(ROOT / "patches.yaml", tmp_path))
    before = manifest.read_text()
    fields = {"target": "vllm.old", "action": "alias", "to": "vllm.new", "vllm": ">=0.99"}
    extend_overlay(manifest, [{"id": "added", **fields, "phase": "register", "reason": "Moved."}])
    changes = difflib.ndiff(before.splitlines(), manifest.read_text().splitlines())
    assert [line for line in changes if line.startswith("-")] == []
    assert next(e for e in load_manifest(manifest).entries if e.id == "added").section == "patches"
