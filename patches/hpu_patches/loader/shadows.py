"""Find the callers that pass a field their own default, in place of an entry's new one."""

from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from hpu_patches.contracts import effects
from hpu_patches.contracts.captures import Relay
from hpu_patches.loader import callables, fields
from hpu_patches.loader.module_source import holders_of, is_same, look_up, read
from hpu_patches.loader.sites import ABSENT


def shadows(cls: type, name: str, claimed: Collection[str]) -> Iterator[str]:
    """A warning for each, up the chain: `LLM` passes to `EngineArgs`, and that to a config."""
    wanted = fields.default_of(cls, name)
    pending = [(cls, name)]
    for callee, keyword in pending:
        for module, relay in _relays_to(callee, keyword):
            theirs = _default(module, relay)
            if theirs is ABSENT:
                continue
            if not is_same(theirs, wanted) and not effects.is_claimed(relay.holder, claimed):
                yield effects.why_shadowed(module.__name__, relay)
                continue
            holder, _, field = relay.holder.rpartition(".")
            if not relay.parameter and (step := (look_up(module, holder), field)) not in pending:
                pending.append(step)


def _relays_to(cls: type, keyword: str) -> Iterator[tuple[ModuleType, Relay]]:
    for module in holders_of(cls.__module__.partition(".")[0], [cls]):
        for relay in read(module, f"{keyword}=").relays:
            if relay.keyword == keyword and look_up(module, relay.callee) is cls:
                yield module, relay


def _default(module: ModuleType, relay: Relay) -> Any:
    if not relay.parameter:
        holder, _, field = relay.holder.rpartition(".")
        return fields.default_of(look_up(module, holder), field)
    function = callables.function_in(look_up(module, relay.holder))
    signature = callables.signature_of(function) if callable(function) else None
    parameter = signature.parameters.get(relay.parameter) if signature else None
    return parameter.default if parameter else ABSENT
