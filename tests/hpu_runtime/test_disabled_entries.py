"""With an entry disabled, the simulator fails as a card is known to."""

import os
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

pytestmark = [pytest.mark.engine, pytest.mark.release("==0.26.0")]

CASES = {
    "logprobs-rank-uncompiled": (
        "mends/test_upstream_sampler.py::test_ranks",
        "Cannot convert symbols to int",
    ),
    "accelerator-empty-cache": (
        "platform/test_accelerator.py::test_empty_cache",
        "Allocator for hpu is not a DeviceAllocator",
    ),
    "platform-manual-seed-all": (
        "platform/test_members.py::test_manual_seed_all",
        "NotImplementedError",
    ),
}


@pytest.fixture(scope="module")
def summary(simulator):
    tests = [f"tests/hpu_runtime/{test}" for test, _ in CASES.values()]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--tb=short", "--show-capture=no", *tests],
        env={**os.environ, "HPU_PATCHES_DISABLE": ",".join(CASES)},
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    return result.stdout


@pytest.mark.parametrize("entry", CASES)
def test_fails_without_its_entry(summary, entry):
    test, error = CASES[entry]
    report = summary.partition(f"_ {test.partition('::')[2]} _")[2].split("\n___")[0]
    assert any(line.startswith("E ") and error in line for line in report.splitlines()), summary
