"""The operators in `torch.ops.vllm`, and the functions that are registered as them."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Module, Symbol, uses
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import opened_by
from hpu_patches.analysis.syntax import FUNCTIONS, keyword, last_name, string
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.values import Named, Value, foreign_path

NAMESPACE = "torch.ops.vllm"
_REGISTRARS = {"custom_op", "define", "direct_register_custom_op", "triton_op"}


class Operator(NamedTuple):
    """Its schema is taken from the signature of `function`, where that is known."""

    module: Module
    function: Symbol | None


def operator_name(value: Value) -> str | None:
    """`name`, for `torch.ops.vllm.name` and its `.default`."""
    path = foreign_path(value).removesuffix(".default")
    owner, _, name = path.rpartition(".")
    return name if owner == NAMESPACE and not name.startswith("__") else None


@remembered()
def registered(tracer: Tracing, name: str) -> Operator | None:
    """The registration of an operator, by the plugin or else by vLLM."""
    for site in _spellings(tracer, name):
        call = site.parent
        if isinstance(call, ast.Call) and last_name(call) in _REGISTRARS:
            return Operator(site.frame.module, _implementation(tracer, call, site))
    return None


def registered_as(site: Site) -> str | None:
    """The name of the operator, if this mention of a function is its registration."""
    call = site.parent
    if not isinstance(call, ast.Call) or last_name(call) != "direct_register_custom_op":
        return None
    return string(keyword(call, "op_name") or next(iter(call.args), None))


def _spellings(tracer: Tracing, name: str) -> Iterator[Site]:
    yield from tracer.own_sites("spells", name)
    yield from uses.sites(tracer.vllm.holding(name), "spells", name)


def _implementation(tracer: Tracing, call: ast.Call, site: Site) -> Symbol | None:
    statement = site.statement
    if isinstance(statement, FUNCTIONS) and call in statement.decorator_list:
        frame: Frame = opened_by(site.frame.module, statement)
        return defined_by(tracer, frame)
    given = keyword(call, "op_func") or next(iter(call.args[1:]), None)
    value = tracer.value(given, site.frame) if given else None
    return value.symbol if isinstance(value, Named) and value.symbol.kind == "function" else None
