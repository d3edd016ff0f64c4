"""Our own manifest, against the installed vLLM."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hpu_patches.manifest import default_manifest_path, load_manifest

ROOT = Path(__file__).parents[1]


def test_every_entry_names_a_proof_that_exists():
    for entry in load_manifest(default_manifest_path()).entries:
        assert entry.proof, entry.id
        path, _, name = entry.proof.partition("::")
        function = name.rpartition("::")[2].partition("[")[0]
        assert re.search(rf"^ *def {function}\(", (ROOT / path).read_text(), re.MULTILINE), entry.id


def test_entries_target_no_part_of_the_runtime_but_compat():
    targets = [str(entry.target) for entry in load_manifest(default_manifest_path()).entries]
    ours = [target for target in targets if target.startswith("hpu_runtime")]
    assert ours
    assert [target for target in ours if not target.startswith("hpu_runtime.compat.")] == []


def test_every_released_id_is_still_accepted():
    released = load_manifest(ROOT / "tests/hpu_patches/manifest/first_release/patches.yaml")
    manifest = load_manifest(default_manifest_path())
    known = {entry.id for entry in manifest.entries} | set(manifest.retired)
    assert {entry.id for entry in released.entries} <= known


@pytest.mark.engine
def test_verify_finds_nothing():
    command = [sys.executable, "-m", "hpu_patches", "verify", "--strict", "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert json.loads(result.stdout)["findings"] == []
    assert result.returncode == 0


@pytest.mark.slow
def test_prove_tells_needed_from_removable(hpu, tmp_path):
    overlay = tmp_path / "overlay.yaml"
    overlay.write_text(
        """version: 1
patches:
  - id: needless
    target: vllm.logger:enable_trace_function_call
    action: noop
    vllm: "*"
    phase: load_general_plugins
    reason: Nothing needs this.
    proof: tests/hpu_runtime/ops/test_norm.py::test_rms_norm
"""
    )
    command = [sys.executable, "-m", "tests.prove", "needless", "platform-enum"]
    result = subprocess.run(
        [*command, "--overlay", overlay], cwd=ROOT, capture_output=True, text=True
    )
    assert re.search(r"^needed +platform-enum", result.stdout, re.MULTILINE), result.stderr
    assert re.search(r"^REMOVABLE +needless", result.stdout, re.MULTILINE)
    assert result.returncode == 1
