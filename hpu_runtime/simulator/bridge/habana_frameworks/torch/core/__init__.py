"""Steps and inference settings. Eager mode, the only one simulated, has no use for them."""

from typing import NoReturn

from .. import hpu as hpu
from . import quantization as quantization


def mark_step(device_str: str = "", sync: bool = False) -> None:
    """Does nothing in eager mode."""


def iter_mark_step(device_str: str = "") -> None:
    """Does nothing in eager mode."""


def hpu_inference_set_env(model: object = None) -> None:
    """Lets a card's compiler fold constants, which changes no result."""


hpu_set_env = hpu_set_inference_env = hpu_inference_set_env


def hpu_teardown_inference_env() -> None:
    """Undoes `hpu_inference_set_env`."""


hpu_reset_env = hpu_teardown_inference_env


def hpu_initialize(*args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(
        "hpu_initialize hands Intel Neural Compressor's scales to the graph compiler, and neither "
        "is simulated. Use a checkpoint that is already quantized."
    )


hpu_inference_initialize = hpu_initialize
