"""`make sweep`: compares each text architecture with transformers, and prints the docs' table."""

import sys
from importlib import metadata

import pytest

import tests.conftest  # noqa: F401  It sets the variables that torch and transformers read.
from tests.support.families import FAMILIES

TEST = "tests/hpu_runtime/models/test_families.py::test_agrees_with_transformers"


def table(model_types):
    rows = [f"| {FAMILIES[key].title} | `{key}` | {FAMILIES[key].trait} |" for key in model_types]
    return "\n".join(["| Family | `model_type` | What it brings |", "|---|---|---|", *rows])


class Outcomes:
    def __init__(self):
        self.passed = set()

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self.passed.add(report.nodeid.removeprefix(TEST).strip("[]"))


def main():
    outcomes = Outcomes()
    status = pytest.main([TEST, *sys.argv[1:]], plugins=[outcomes])
    print(f"\nThese agree with transformers on vLLM {metadata.version('vllm')}:\n")
    print(table(key for key in FAMILIES if key in outcomes.passed))
    return status


if __name__ == "__main__":
    sys.exit(main())
