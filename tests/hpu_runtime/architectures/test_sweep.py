"""The sweep itself, and the records that it leaves."""

import json
import subprocess
import sys
from importlib import metadata

import pytest

from tests.sweep import records


def test_the_docs_show_the_records():
    assert records.PAGE.read_text() == records.page()


@pytest.mark.parametrize("file", sorted(records.FOLDER.glob("*.json")), ids=lambda file: file.stem)
def test_no_record_is_a_failure(file):
    for name, record in json.loads(file.read_text()).items():
        assert record["status"] in ("passed", "refused"), name
        assert set(record.get("with", {}).values()) <= {"passed"}, name


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.release(">=0.26")
def test_the_command(simulator):
    names = ["ArceeForCausalLM", "BertModel", "DogeForCausalLM"]
    command = [sys.executable, "-m", "tests.sweep", *names]
    result = subprocess.run(command, cwd=records.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"vLLM {metadata.version('vllm')}: 2 passed, 1 refused" in result.stdout
