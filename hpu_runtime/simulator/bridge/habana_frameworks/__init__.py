"""A stand-in for Intel's package of this name, on the simulated Gaudi of hpu-patches.

Python finds it only under `hpu-sim`, or after `hpu_runtime.simulator.install()`.
"""

import sys
from importlib import util
from pathlib import Path

__simulated__ = True


def _import_runtime() -> None:
    """`hpu-sim` may run the Python of another environment, which lacks hpu-patches."""
    source = Path(__file__).parents[3] / "__init__.py"
    spec = util.spec_from_file_location("hpu_runtime", source)
    assert spec and spec.loader
    sys.modules[spec.name] = module = util.module_from_spec(spec)
    spec.loader.exec_module(module)


if "hpu_runtime" not in sys.modules and util.find_spec("hpu_runtime") is None:
    _import_runtime()
