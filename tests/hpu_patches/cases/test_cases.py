"""Small plugins that a real vLLM release breaks, and some that it does not. `make test-cases`.

Each YAML file is a table for one kind of breakage. The rows are model-written and model-labelled,
most of them after the fix commits of real plugins. A row has these keys:

- `plugin` works on the release `since` and fails on `vllm`, because of `change`.
- `names` is a word that the finding must hold.
- `repair_has` and `repair_lacks` are words for the overlay that `--fix` writes.
- `fails` marks a row that `verify` still gets wrong.
"""

from pathlib import Path

import pytest
import yaml
from packaging.version import Version

from hpu_patches.rules.context import vllm_package
from tests.support.entries import run_json

pytestmark = pytest.mark.slow

HARMLESS = "no-break"
# For these kinds, a warning is not enough.
CERTAIN = {
    "attribute-removed",
    "call-signature",
    "module-moved",
    "override-signature",
    "symbol-removed",
}
# A finding among more than this many, or further into a message, would not be read.
MAX_FINDINGS, MAX_MESSAGE = 6, 400


def rows():
    tables = Path(__file__).parent.glob("*.yaml")
    cases = [
        {"kind": table.stem, **row} for table in tables for row in yaml.safe_load(table.read_text())
    ]
    for case in sorted(cases, key=lambda case: (Version(case["vllm"]), case["id"])):
        marks = pytest.mark.xfail(case.get("fails", False), reason=case["change"], strict=True)
        yield pytest.param(case, id=case["id"], marks=marks)


@pytest.fixture(autouse=True)
def few_releases_in_memory():
    if vllm_package.cache_info().currsize > 4:
        vllm_package.cache_clear()


def verify(case, package, *flags):
    since = ("--since", case["since"]) if "since" in case else ()
    report = run_json("verify", "--source", package, "--vllm", case["vllm"], *since, *flags)
    return report["findings"]


def errors(findings):
    return [finding for finding in findings if finding["severity"] == "error"]


@pytest.mark.parametrize("case", list(rows()))
def test_case(case, tmp_path):
    package = tmp_path / "accel_plugin"
    package.mkdir()
    (package / "__init__.py").write_text(case["plugin"])
    findings = verify(case, package)
    assert "not-checked" not in [finding["kind"] for finding in findings]
    if case["kind"] == HARMLESS:
        assert errors(findings) == []
        return

    counted = errors(findings) if case["kind"] in CERTAIN else findings
    texts = [f"{finding['symbol']} {finding['message'][:MAX_MESSAGE]}" for finding in counted]
    assert any(case["names"] in text for text in texts), findings
    assert len(findings) <= MAX_FINDINGS
    if "repair_has" in case or "repair_lacks" in case:
        check_repair(case, package, tmp_path / "fix.yaml")


def check_repair(case, package, overlay):
    verify(case, package, "--fix", overlay)
    if not overlay.exists():
        return
    assert "repair_lacks" not in case or case["repair_lacks"] not in overlay.read_text()
    if not errors(verify(case, package, "--overlay", overlay)):
        assert case.get("repair_has", "") in overlay.read_text()
