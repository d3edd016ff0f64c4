"""Faults are put into vLLM and into the runtime through an overlay, and each must be found."""

import json

import pytest

from tests.support.faults import FAULTS, overlay
from tests.support.selftests import selftest
from tests.support.servers import PYTHONPATH

pytestmark = pytest.mark.release(">=0.36")

# No fault touches these. They show that the others are not wrong for a cause that they share.
CONTROLS = ["text/llama/together", "text/qwen3/together", "sampling/options/logit-bias"]


@pytest.fixture(scope="module")
def run(simulator, tmp_path_factory):
    file = tmp_path_factory.mktemp("faults") / "overlay.yaml"
    file.write_text(json.dumps(overlay()))
    names = [*CONTROLS, *(each.check for each in FAULTS.values())]
    env = {"HPU_PATCHES_OVERLAY": str(file), "PYTHONPATH": PYTHONPATH}
    return selftest(*(f"--check={name}" for name in names), env=env)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_reported_as_wrong(run, fault):
    check = run.checks[FAULTS[fault].check]
    assert check["status"] == "wrong", check["detail"]
    assert check["detail"].endswith(f"hpu-patches selftest --check {check['name']}")


def test_what_no_fault_touches_passes(run):
    assert sorted(run.with_status("passed")) == sorted(CONTROLS)
    assert run.status == 1


def test_a_failure_gives_its_gap_and_position(run):
    detail = run.checks["embeddings/whole/together"]["detail"]
    assert detail.startswith("A gap of ")
    assert " at position " in detail and "the limit in float32 is 0.001" in detail
