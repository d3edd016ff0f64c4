"""Runs `hpu-patches selftest` as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jsonschema

ROOT = Path(__file__).parents[2]


class Run(NamedTuple):
    status: int
    environment: dict
    checks: dict  # By name.
    progress: str

    def with_status(self, *statuses):
        return {name: c["detail"] for name, c in self.checks.items() if c["status"] in statuses}


def selftest(*arguments, env=None):
    command = [sys.executable, "-m", "hpu_patches", "selftest", "--format", "json"]
    result = subprocess.run(
        [*command, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
    )
    assert result.stdout, result.stderr
    outcome = json.loads(result.stdout)
    jsonschema.validate(outcome, json.loads((ROOT / "schema/selftest.schema.json").read_text()))
    checks = {check["name"]: check for check in outcome["checks"]}
    return Run(result.returncode, outcome["environment"], checks, result.stderr)
