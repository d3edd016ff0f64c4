"""`selftest` on our own plugin, with the installed vLLM."""

from importlib import metadata

import pytest
from packaging.version import Version

from hpu_selftest.results import AREAS
from tests.support.hub import MINILM, RERANKER, SMOLLM, WHISPER, folder_of
from tests.support.selftests import selftest

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("simulator")]

# The release from which an area is served, if that is not 0.26.
FIRST_RELEASE = {
    **dict.fromkeys(("text", "window", "sampling", "kernels"), "0.14"),
    **dict.fromkeys(("experts", "mla", "quantized"), "0.20"),
}


@pytest.mark.everywhere
@pytest.mark.timeout(900)
def test_quick_passes_each_area_that_the_release_has():
    run, release = selftest("--quick"), Version(metadata.version("vllm"))
    assert not run.with_status("wrong", "crashed")
    assert [check["area"] for check in run.checks.values()] == [a for a in AREAS if a != "parallel"]
    for check in run.checks.values():
        served = release >= Version(FIRST_RELEASE.get(check["area"], "0.26"))
        assert (check["status"] == "passed") == served, check
    assert run.status == 0
    assert run.environment["simulated"] and "SIMULATED" in run.environment["device"]
    assert "tokens_per_second" not in run.environment
    assert f"[{len(run.checks)}/{len(run.checks)}]" in run.progress


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.release(">=0.26")
@pytest.mark.timeout(3600)
def test_a_whole_run_reaches_every_state():
    run = selftest()
    assert not run.with_status("wrong", "crashed", "skipped")
    assert list(run.with_status("refused")) == ["text/two-way-prompt/cold"]


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.release(">=0.26")
@pytest.mark.parametrize(
    ("model", "checks"),
    [
        (SMOLLM, ["text/model/cold", "sampling/model/top-k"]),
        (MINILM, ["pooling/model/batched"]),
        (RERANKER, ["pooling/model/cold"]),
        (WHISPER, ["speech/model/cold"]),
    ],
)
def test_a_trained_model(model, checks):
    names = (f"--check={name}" for name in checks)
    run = selftest("--model", folder_of(model), *names, "--dtype", "float32")
    assert list(run.with_status("passed")) == checks, run.checks
    assert all("the limit in float32 is 0.001" in each["detail"] for each in run.checks.values())
