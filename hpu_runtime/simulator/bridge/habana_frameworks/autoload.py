"""The entry point with which `import torch` starts the device, as it does on a Gaudi image."""

import importlib

from hpu_runtime.simulator import launch


def __autoload() -> None:
    # A worker that multiprocessing spawns sees this package too, but makes its own choice.
    if launch.is_under_command() and not launch.autoload_is_off():
        importlib.import_module("habana_frameworks.torch")
