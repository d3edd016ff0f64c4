import json

import pytest

from hpu_patches.analysis import reviewed
from tests.support.entries import LATE, RELEASE, kinds
from tests.support.toys import entry, manifest_text

CDIV = entry("vllm.utils.math_utils:cdiv", "noop", id="cdiv")
BODY = "utils/math_utils.py", "return -(a // -b)", "return (a + b - 1) // b"


@pytest.fixture
def forgetful(monkeypatch):
    """A machine other than the one on which `accept` ran."""
    monkeypatch.setattr(reviewed, "recall", lambda fingerprint: None)


def test_a_real_change_warns_with_its_diff_and_a_comment_does_not(project, forgetful):
    project.declare(entry("vllm.distributed.parallel_state:cleanup_dist_env_and_memory", "noop"))
    assert project.run("accept", vllm="0.27.1").status == 0

    result = project.run("verify", "--format", "json", vllm="0.28.0")
    [finding] = json.loads(result.out)["findings"]
    assert (result.status, finding["severity"], finding["kind"]) == (0, "warning", "target-changed")
    added = [line for line in finding["message"].splitlines() if line.lstrip().startswith("+")]
    assert "torch.accelerator.empty_host_cache()" in "".join(added)

    assert "changed  patches-1" in project.run("accept", vllm="0.28.0").out
    line = "def cleanup_dist_env_and_memory(shutdown_ray: bool = False):\n"
    file = "distributed/parallel_state.py"
    commented = project.edited("0.28.1", file, line, f"{line}    # New.\n\n", base="0.28.0")
    assert project.check(commented) == project.check("0.27.1") == []


def test_the_diff_has_the_line_numbers_of_the_file(project):
    project.declare(CDIV)
    project.run("accept")
    checkout = project.edited("0.36.0", *BODY)
    [finding] = project.check(checkout)
    start = int(finding.diff.splitlines()[2].split()[2].partition(",")[0])
    assert (checkout / "vllm" / BODY[0]).read_text().splitlines()[start - 1].startswith("def cdiv")


def test_a_checkout_that_moved_on_still_gives_a_diff(project):
    project.declare(CDIV)
    checkout = project.edited("0.36.0", *BODY)
    project.run("accept", vllm=checkout)
    [finding] = project.check()
    assert f"-    {BODY[2]}\n+    {BODY[1]}" in finding.diff


def test_without_the_reviewed_code_the_warning_stands(project, forgetful):
    project.declare(CDIV)
    project.run("accept", vllm=project.edited(RELEASE, *BODY))
    [finding] = project.check()
    assert (finding.kind, finding.diff) == ("target-changed", "")
    assert "not at hand" in finding.message


def test_without_a_lock_file_since_stands_in(project):
    project.declare(CDIV)
    checkout = project.edited("0.36.0", *BODY)
    assert project.check(checkout) == []
    assert kinds(project.check(checkout, since=RELEASE)) == ["warning[target-changed]"]


def test_a_new_entry_needs_review_unless_it_is_an_overlay(project):
    project.declare(CDIV)
    project.run("accept")
    new = entry("vllm.utils.math_utils:round_up", "noop", id="new")
    overlay = project.root / "overlay.yaml"
    overlay.write_text(manifest_text([new]))
    assert project.check(overlays=[overlay]) == []
    project.declare(CDIV, new)
    assert kinds(project.check()) == ["warning[not-reviewed]"]


def test_a_broken_entry_is_not_also_reported_as_changed(project):
    project.write(m="def cdiv(a, b): ...")
    project.declare(CDIV | {"action": "replace", "impl": "acme.m:cdiv"})
    project.run("accept")
    checkout = project.edited("0.36.0", BODY[0], "cdiv(a: int,", "cdiv(a: int, c: int,")
    assert kinds(project.check(checkout)) == ["error[signature-changed]"]


def test_an_op_that_gains_a_subclass_warns_until_it_is_covered_or_accepted(project):
    layers = "vllm.model_executor.layers.layernorm"
    project.write(
        k=f"import {layers} as m\nclass Norm(m.RMSNorm): ...\nclass Odd(m.OddNorm): ...",
    )
    norm = {"target": f"{layers}:RMSNorm", "registry": "custom_op", "impl": "acme.k:Norm", **LATE}
    project.declare(kernels=[norm])
    project.run("accept")
    assert project.check() == []

    last = "class LayerNorm("
    file = "model_executor/layers/layernorm.py"
    checkout = project.edited("0.36.0", file, last, f"class OddNorm(RMSNorm): ...\n{last}")
    [finding] = project.check(checkout)
    assert (finding.severity, finding.kind) == ("warning", "uncovered-subclass")
    assert finding.symbol == f"{layers}:OddNorm"

    odd = norm | {"target": f"{layers}:OddNorm", "impl": "acme.k:Odd"}
    project.declare(kernels=[norm, odd])
    assert kinds(project.check(checkout)) == ["warning[not-reviewed]"]
    project.declare(kernels=[norm])
    project.run("accept", vllm=checkout)
    assert project.check(checkout) == []
