"""The methods that vLLM calls on its workers by name."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Arguments, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.syntax import keyword, string
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.vllm_ways import RPC_SENDERS


class RemoteCall(NamedTuple):
    method: str
    site: Site
    #: What the worker's method is given.
    arguments: Arguments


def remote_calls(tracer: Tracing, method: str | None = None) -> Iterator[RemoteCall]:
    """The calls of one method, or of all."""
    for sender in RPC_SENDERS:
        modules = tracer.vllm.holding(sender)
        if method:
            quoting = [m for m in modules if f'"{method}"' in m.searched_for(method).text]
            named = uses.sites(quoting, "spells", method)
            modules = list(dict.fromkeys(site.frame.module for site in named))
        for site in uses.calls(modules, sender):
            call = site.node
            assert isinstance(call, ast.Call)
            name = string(call.args[0] if call.args else keyword(call, "method"))
            if name and method in (None, name):
                yield RemoteCall(name, site, _sent(call))


def _sent(call: ast.Call) -> Arguments:
    sent, named = keyword(call, "args"), keyword(call, "kwargs")
    items = getattr(sent, "elts", [])
    keys = [string(key) for key in getattr(named, "keys", [])]
    keys += [item.arg for item in getattr(named, "keywords", [])]
    more = len(call.args) > 2 or (sent is not None and not isinstance(sent, ast.Tuple))
    return Arguments(
        positional=sum(not isinstance(item, ast.Starred) for item in items),
        keywords=tuple(filter(None, keys)),
        more_positional=more or any(isinstance(item, ast.Starred) for item in items),
        more_keywords=None in keys or (named is not None and not keys),
    )
