"""The example overlay fits vLLM, and its guide counts it right. The plugin itself is not here."""

import re
from pathlib import Path

import pytest
from packaging.version import Version

from hpu_patches.manifest import load_manifest
from hpu_patches.versions import in_range
from tests.support.entries import run_json

ROOT = Path(__file__).parents[2]
OVERLAY = ROOT / "examples" / "vllm-gaudi" / "overlay.yaml"
GUIDE = (ROOT / "docs" / "vllm-gaudi.md").read_text()
ROWS = re.findall(r"^\| (0\.\d+\.\d+) \| (\d+) \| (\d+) \|", GUIDE, re.MULTILINE)


def test_the_guide_counts_the_entries():
    entries = load_manifest(OVERLAY).entries
    border = OVERLAY.read_text().partition("were not generated")[0].count("\n")
    assert ROWS
    for release, generated, written in ROWS:
        lines = [entry.line for entry in entries if in_range(Version(release), entry.vllm)]
        before = sum(line < border for line in lines)
        assert (before, len(lines) - before) == (int(generated), int(written))


@pytest.mark.parametrize("release", [ROWS[0][0], ROWS[-1][0]])
def test_the_entries_fit_vllm(tmp_path, release):
    (tmp_path / "acme.py").touch()
    arguments = "--source", tmp_path / "acme.py", "--overlay", OVERLAY, "--vllm", release
    findings = run_json("verify", *arguments)["findings"]
    assert [finding for finding in findings if finding["severity"] == "error"] == []


def test_an_alias_to_another_class_s_method_is_not_bound(tmp_path):
    """The loader hands out the plain function, so the first argument becomes its `self`."""
    source = tmp_path / "acme.py"
    arguments = "--source", source, "--overlay", OVERLAY, "--vllm", "0.31.0"
    for given, kinds in (("config", []), ("", ["call-mismatch"])):
        source.write_text(
            "from vllm.multimodal import MULTIMODAL_REGISTRY\n"
            f"def ask(config): return MULTIMODAL_REGISTRY.supports_multimodal_inputs({given})\n"
        )
        assert [finding["kind"] for finding in run_json("verify", *arguments)["findings"]] == kinds
