"""The card's generation, and a tensor's address."""

import enum

import torch

from hpu_runtime.simulator import card

from .. import hpu


class synDeviceType(enum.IntEnum):
    synDeviceGaudi = 2
    synDeviceGaudi2 = 4
    synDeviceGaudi3 = 5


def _get_device_type() -> int:
    hpu.init()
    if card.current().generation == "gaudi2":
        return synDeviceType.synDeviceGaudi2.value
    return synDeviceType.synDeviceGaudi3.value


def _is_fp16_supported() -> bool:
    return True


def _data_ptr(t: torch.Tensor) -> int:
    """The address of a tensor's data, which here is in the host's memory."""
    return t.untyped_storage().data_ptr() + int(t.storage_offset()) * t.element_size()
