"""Knows which contents each adapter's id stands for, also while the adapter is evicted."""

import copy
from collections.abc import Callable
from typing import NamedTuple

from vllm.lora.lora_model import LoRAModel
from vllm.lora.request import LoRARequest

from hpu_runtime.inputs.lora import files
from hpu_runtime.inputs.lora.loading import Manager

_ALL_PINNED = "Every slot holds a pinned adapter. Raise --max-loras."


class Added(NamedTuple):
    """What became of a request to load an adapter."""

    fault: str | None = None
    #: Whether its id now stands for weights that it did not stand for before.
    is_new: bool = False


class _Known(NamedTuple):
    request: LoRARequest
    digest: str
    removed: bool = False  # By a user, who may then give its id to another.


class _Read(NamedTuple):
    fitted: LoRAModel
    digest: str


class Library:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._known: dict[int, _Known] = {}

    def add(self, request: LoRARequest, agree: Callable[[str | None], str | None]) -> Added:
        """For a user's call. `agree` gives any rank's fault, so that all ranks load it or none."""
        known = self._known.get(request.lora_int_id)
        fault, read = self._conflict(request, known), None
        same = known is not None and _names(known.request) == _names(request)
        if fault is None and (request.load_inplace or not (same and self._holds(request))):
            fault, read = self._read(request)
        if fault := agree(fault):
            return Added(fault)
        if read is None:
            return Added()
        self._install(request, read)
        return Added(is_new=not same or known is None or known.digest != read.digest)

    def activate(self, request: LoRARequest) -> str | None:
        """For a step: bring it into a slot, or return why that cannot be done."""
        known = self._known.get(request.lora_int_id)
        request = known.request if known else request
        if not self._manager.has_slot_for(request.lora_int_id):
            return _ALL_PINNED
        if known and self._holds(request):
            self._manager.add_adapter(request)
            return None
        fault, read = self._read(request)
        if read is None:
            return fault
        if known and known.digest != read.digest:  # Cached blocks are those of the old contents.
            return "Its files have changed since it was loaded. Load it again, with load_inplace."
        self._install(request, read)
        return None

    def remove(self, adapter_id: int) -> bool:
        if adapter_id in self._known:
            self._known[adapter_id] = self._known[adapter_id]._replace(removed=True)
        return self._manager.remove_adapter(adapter_id)

    def _holds(self, request: LoRARequest) -> bool:
        return request.lora_int_id in self._manager.list_adapters()

    def _conflict(self, request: LoRARequest, known: _Known | None) -> str | None:
        if not self._manager.has_slot_for(request.lora_int_id):
            return _ALL_PINNED
        if known is None or known.removed or request.load_inplace:
            return None
        if _names(known.request) == _names(request):
            return None
        return (
            f"Its id {request.lora_int_id} belongs to {known.request.lora_name!r} from "
            f"{known.request.lora_path}. Give it another id, or set load_inplace."
        )

    def _read(self, request: LoRARequest) -> tuple[str | None, _Read | None]:
        try:
            saved = files.read(request)
            return None, _Read(self._manager.fit(request.lora_int_id, saved), saved.digest)
        except Exception as error:  # Its files may hold anything. Nothing is written to the card.
            return str(error) or repr(error), None

    def _install(self, request: LoRARequest, read: _Read) -> None:
        request = copy.copy(request)
        request.load_inplace = False
        self._manager.install(request, read.fitted)
        self._known[request.lora_int_id] = _Known(request, read.digest)


def _names(request: LoRARequest) -> tuple[str, str]:
    return request.lora_name, request.lora_path
