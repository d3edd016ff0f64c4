"""Keeps a request from finding the blocks that another adapter of the same name computed.

A block's hash holds an adapter's name, and not its contents. So every later adapter under one name
gets a salt of its own. The first needs none, and its hashes stay those that routers expect.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from vllm.lora.request import LoRARequest
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.request import Request

#: Only an error's text reaches the front end from the engine's process.
REFUSED = "cannot be loaded"


class _Versions:
    def __init__(self) -> None:
        self.loads_by_name: Counter[str] = Counter()
        self.by_id: dict[int, int] = {}


_versions: WeakKeyDictionary[EngineCore, _Versions] = WeakKeyDictionary()


def add_lora(self: EngineCore, lora_request: LoRARequest) -> bool:
    """Replaces the engine's method. If a worker raised, the others' replies would stay unread."""
    name, number = lora_request.lora_name, lora_request.lora_int_id
    outcomes = self.model_executor.collective_rpc("try_lora", args=(lora_request,))
    for fault, _ in outcomes:
        if fault:
            raise ValueError(f"The adapter {name!r} {REFUSED}. {fault}")
    if any(is_new for _, is_new in outcomes):
        versions = _versions.setdefault(self, _Versions())
        versions.by_id[number] = versions.loads_by_name[name]
        versions.loads_by_name[name] += 1
        # Its live requests go on under the new weights, and keep the hashes of the old.
        if any(_uses(request, number) for request in self.scheduler.requests.values()):
            self.scheduler.reset_prefix_cache(reset_running_requests=True, reset_connector=True)
    return True


def _uses(request: Request, number: int) -> bool:
    adapter = request.lora_request
    return adapter is not None and adapter.lora_int_id == number and not request.is_finished()


def add_request(
    original: Callable[..., None], self: EngineCore, request: Request, request_wave: int = 0
) -> None:
    """Wraps the engine's method. Another thread has hashed the request, perhaps before a load."""
    if request.lora_request is not None and self in _versions:
        version = _versions[self].by_id.get(request.lora_request.lora_int_id)
        if version:
            request.cache_salt = f"adapter version {version}\0{request.cache_salt or ''}"
            request.block_hashes.clear()
            request.update_block_hashes()
    original(self, request, request_wave)
