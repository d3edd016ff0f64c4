"""Decides whether this process runs on a card, on the simulator, or not at all.

This is the only module that knows of the simulator. vLLM may call it while half imported, so it
imports nothing of vLLM.
"""

import importlib
import importlib.util
import os
import signal

from hpu_runtime.cards import find_cards

DEVICES = ("auto", "gaudi", "sim", "off")


def activate() -> bool:
    """Make Habana's API available, or return False to stand down with nothing changed."""
    setting = os.environ.get("HPU_PATCHES_DEVICE", "")
    device = setting.strip().lower() or "auto"
    if device not in DEVICES:
        raise ValueError(f"HPU_PATCHES_DEVICE={setting!r} must be one of {', '.join(DEVICES)}.")
    if device == "off" or (device == "auto" and (is_under_hpu_sim() or not find_cards())):
        return False
    if os.environ.get("PT_HPU_LAZY_MODE", "0").strip() not in ("", "0"):
        raise ValueError(
            "PT_HPU_LAZY_MODE asks for lazy mode, which hpu-patches does not support: "
            "it compiles with torch.compile. Unset the variable, or set it to 0. Warm-up then "
            "takes the place of HPU graphs, with the same VLLM_*_BUCKET_* settings. "
            "docs/leaving-vllm-gaudi.md maps the other settings of Intel's plugin."
        )
    # Habana's handler takes SIGPIPE for a fault of the card, so a client that hangs up would end
    # it. Threads and children inherit the mask, and a write then raises BrokenPipeError as usual.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
    if device == "sim":
        from hpu_runtime import simulator

        simulator.install()
    else:
        _load_bridge()
    return True


def is_simulated() -> bool:
    """For reports. The runtime itself never asks."""
    return is_under_hpu_sim() or os.environ.get("HPU_PATCHES_DEVICE", "").strip().lower() == "sim"


def is_under_hpu_sim() -> bool:
    """There the device is for the user's own program, even on a machine with cards."""
    return "_HPU_SIM_ANNOUNCED" in os.environ  # Read here, to spare every start the import.


def _load_bridge() -> None:
    if importlib.util.find_spec("habana_frameworks") is None:
        raise RuntimeError(
            "Running on a Gaudi card needs Intel's habana-torch-plugin, which is not installed. "
            "Use a Gaudi image, or set HPU_PATCHES_DEVICE=sim to run on the simulator."
        )
    os.environ["PT_HPU_LAZY_MODE"] = "0"  # Bridges before 1.21 default to lazy mode.
    # vLLM reads and rebinds `Parameter.data`, which the bridge's weight sharing would intercept.
    os.environ.setdefault("PT_HPU_WEIGHT_SHARING", "0")
    importlib.import_module("habana_frameworks.torch")
