"""An extension of `selftest` whose checks go wrong in each way that a process can."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from hpu_selftest.checks.engine import refusals
from hpu_selftest.results import Verdict
from hpu_selftest.scenes import Extension, Scene


def passes():
    return Verdict("passed", "Fine.")


def raises():
    print("Signing in with", os.environ["MY_API_KEY"], "at https://me:hunter22@example.com/x")
    raise KeyError(f"no such key \x1b[31m{os.environ['MY_API_KEY']}")


def is_refused():
    with refusals():
        raise ValueError("This platform does not support that.")


def segfaults():
    ctypes.string_at(0)


def hangs():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path(os.environ["MISHAPS_FOLDER"], "child").write_text(str(child.pid))
    time.sleep(600)


def exits():
    os._exit(0)


def extension():
    checks = {each.__name__: each for each in (raises, is_refused, segfaults, hangs, exits, passes)}
    return Extension([Scene("kernels", "mishaps", checks)])
