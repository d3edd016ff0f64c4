"""What `selftest` costs, against one eager start of a tiny engine with its imports.

Both are the CPU time of every process that they start, on the simulator.
"""

import argparse
import ctypes
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("HPU_PATCHES_SIM_STRICT", "0")

import tests.conftest  # noqa: F401  Sets the variables that torch and vLLM read.
from tests.support.engines import DEFAULTS
from tests.support.families import random_family
from tests.support.models import save_model

GOALS = {"quick": 6, "whole": 40}
PR_SET_CHILD_SUBREAPER = 36


def cpu_seconds(*command):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    env = {**os.environ, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    result = subprocess.run([sys.executable, *command], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return used() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GOALS)
    only = parser.parse_args().only
    # Then a worker whose engine has gone becomes our child, and its time is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as folder:
        path = save_model(random_family("qwen3"), Path(folder))
        start = ("-c", f"import vllm; vllm.LLM({path!r}, **{DEFAULTS!r})")
        cpu_seconds(*start)  # The first start fills vLLM's cache of model classes.
        baseline = min(cpu_seconds(*start) for _ in range(2))
    print(f"One eager start of a tiny engine: {baseline:.1f} s")
    missed = False
    for name in [only] if only else GOALS:
        seconds = cpu_seconds("-m", "hpu_patches", "selftest", *["--quick"] * (name == "quick"))
        ratio = seconds / baseline
        missed |= ratio > GOALS[name]
        verdict = "MISSED" if ratio > GOALS[name] else "met"
        print(
            f"A {name} run: {seconds:.0f} s, {ratio:.1f} times that; goal {GOALS[name]}, {verdict}"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
