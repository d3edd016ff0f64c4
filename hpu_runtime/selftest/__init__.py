"""The area `kernels` of `hpu-patches selftest`, and what its report says of a Gaudi."""

import importlib.metadata
import sys
from functools import partial

import torch
from pydantic import JsonValue

from hpu_runtime import cards, startup
from hpu_runtime.selftest import engine, ops, probes
from hpu_selftest.scenes import Extension, Scene


def extension() -> Extension:
    """The entry point. The checks suit any plugin for Gaudi, since they call Habana's API alone."""
    sizes = ops.SMALL if startup.is_simulated() else ops.REAL
    scene = partial(Scene, "kernels", device_type="hpu")
    eager = {name: partial(ops.check, name, sizes, False) for name in ops.EAGER}
    compiled = {name: partial(ops.check, name, sizes, True) for name in ops.TRIALS}
    scenes = [
        scene("eager", {**eager, "together": partial(ops.check_all, sizes)}, quick="together"),
        scene("compiled", compiled),
        scene("known-faults", {name: partial(probes.check, name, sizes) for name in probes.PROBES}),
    ]
    # The simulator has no op to leave to the host, and its speed says nothing about a card's.
    return Extension(scenes if startup.is_simulated() else [*scenes, engine.SCENE], describe)


def describe() -> dict[str, JsonValue]:
    if "habana_frameworks.torch" not in sys.modules:  # The platform is not a Gaudi's.
        return {}
    name = torch.hpu.get_device_name()  # type: ignore[attr-defined]
    if not startup.is_simulated():
        return {"device": name, "bridge": importlib.metadata.version("habana-torch-plugin")}
    return {
        "device": f"a SIMULATED {name}",
        # Each process that asks gets a simulated card of its own.
        "devices": len(cards.visible_modules() or range(8)),
        "simulated": True,
        "hpu_sim": startup.is_under_hpu_sim(),
    }
