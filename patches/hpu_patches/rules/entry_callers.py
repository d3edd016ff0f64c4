"""Where vLLM calls a target, and with what."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Arguments, Index, Module, Symbol
from hpu_patches.analysis.syntax import dotted, last_name
from hpu_patches.rules.findings import Note


class Call(NamedTuple):
    module: Module
    node: ast.Call

    @property
    def arguments(self) -> Arguments:
        return Arguments.of(self.node)

    @property
    def note(self) -> Note:
        text = ast.unparse(self.node)
        shown = text if len(text) <= 100 else f"{text[:96]} ..."
        return Note("called", f"{self.module.file}:{self.node.lineno}", shown)


def call_passing(index: Index, name: str, keyword: str) -> Call | None:
    """A call of something of this name with this keyword. Evidence for a fault, not its proof."""
    for module in index.packages["vllm"].mentioning(f"{keyword}="):
        for call in _calls_in(module, name) if f"{name}(" in module.text else ():
            if keyword in call.arguments.keywords:
                return call
    return None


def calls_of_new_member(index: Index, owner: Symbol, name: str) -> Iterator[Call]:
    """The calls that certainly reach a member which vLLM uses but does not define on `owner`."""
    is_platform = owner.target == "vllm.platforms.interface:Platform"
    for module in index.packages["vllm"].mentioning(f".{name}("):
        for call in _calls_in(module, name):
            receiver = dotted(getattr(call.node.func, "value", None))
            if receiver == "current_platform":
                reaches = is_platform
            elif receiver in ("self", "cls"):
                body = owner.binding if owner.module is module else None
                reaches = body is not None and body.start <= call.node.lineno <= body.end
            else:
                is_module = owner.kind == "module" and receiver is not None
                reaches = is_module and index.name_in(module, receiver or "") == owner
            if reaches:
                yield call


def _calls_in(module: Module, name: str) -> Iterator[Call]:
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Call) and last_name(node.func) == name:
            yield Call(module, node)
