"""The tables that vLLM indexes by platform."""

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.syntax import dotted
from hpu_patches.analysis.tracing.base import Tracing

OUT_OF_TREE = "PlatformEnum.OOT"


@remembered({})
def tables_without_out_of_tree(tracer: Tracing) -> dict[str, Symbol]:
    """The top-level dicts whose keys are all platforms, and that have none for a plugin's."""
    found = {}
    for module in tracer.vllm.holding("PlatformEnum"):
        variables = [name for name, bound in module.scope.items() if bound[0].kind == "variable"]
        for symbol in filter(None, (tracer.index.name_in(module, name) for name in variables)):
            keys = getattr(getattr(symbol.node, "value", None), "keys", ())
            names = [dotted(key) or "" for key in keys]
            is_table = names and all(name.startswith("PlatformEnum.") for name in names)
            if is_table and OUT_OF_TREE not in names:
                found[symbol.name] = symbol
    return found
