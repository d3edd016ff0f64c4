"""What vLLM's code demands of its surroundings: one of its own devices, or a current context."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hpu_patches.analysis import Module, Symbol, graph
from hpu_patches.analysis.frames import Guard, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.noting import DEVICE_IMPORTS
from hpu_patches.analysis.relations.handovers import own_platforms
from hpu_patches.analysis.relations.stand_ins import calls_original, derives_from, replacements_of
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.symbols import without_prose
from hpu_patches.analysis.syntax import (
    FUNCTIONS,
    arguments_of,
    dotted,
    is_constant,
    keyword,
    last_name,
    string,
)
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.vllm_ways import STEP_METHODS

#: The one demand behind `.to("cuda")`, `.cuda()`, `device="cuda:0"` and the like.
CUDA_DEVICE = 'the device "cuda"'
_DEVICE_CALL = re.compile(
    r"torch\.(cuda|accelerator)\.(?!is_available)\w+|torch\.ops\._\w*C\w*\.\w+|ops\.\w+"
    r"|current_platform\.get_device_capability"
)
_CONTEXT = re.compile(r"get_(current_vllm_config|forward_context|[a-z]+p_group)")
# A function with none of these has no demand, so it need not be parsed.
_HINT = re.compile(
    r"cuda|accelerator|ops\.|\]\(|mark_|@torch|_capability\(|_config\(\)|_context\(\)|p_group\(\)"
)
_CALLED = re.compile(r"(?<![\w.])(self\.|cls\.|super\(\)\.)?([A-Za-z_]\w*)\(")
_OTHER_DEVICE = re.compile(r"cuda|rocm|xpu|tpu|aiter|triton|flashinfer|deep_gemm", re.IGNORECASE)
_DEVICE_LIBRARIES = re.compile(
    r"(triton|flashinfer|flash_attn|cutlass|cuda|pynvml|deep_gemm|tilelang|numba\.cuda|vllm\._C)\b"
)
#: How many calls deep the search goes. Further down, too much depends on the arguments.
DEPTH = 2
# From the runner's step to a kernel: its inputs, the batch, a table, and the launch.
_STEP_DEPTH = 4
_KERNEL = "the Triton kernel"


class Demand(NamedTuple):
    what: str
    function: Symbol
    site: Site
    is_context: bool = False
    #: The functions that lead from the plugin to `function`.
    path: tuple[Symbol, ...] = ()


def demands_from(
    tracer: Tracing, roots: tuple[Symbol, ...], cls: Symbol | None, depth: int
) -> Iterator[Demand]:
    """The demands of some functions, and of those that they call. `self` is a `cls` in them."""

    def called(function: Symbol) -> tuple[Symbol, ...]:
        return () if tracer.index.patches(function) else _called(tracer, function, cls)

    for function, path in graph.reachable(roots, called, depth).items():
        for demand in () if tracer.index.patches(function) else _own_demands(tracer, function):
            steps = zip(path, (*path[1:], function), strict=False)
            if all(_calls_on_any_device(caller, callee.name) for caller, callee in steps):
                yield demand._replace(path=path)


def is_met_by_plugin(tracer: Tracing, demand: Demand) -> bool:
    """Whether the plugin patches what is demanded, or replaces a function on the way to it."""
    if tracer.index.is_patched(demand.what) or (
        not demand.is_context and _is_served(tracer, demand.what)
    ):
        return True
    name = demand.what.rpartition(".")[2]
    if demand.what.startswith("torch.") and any(tracer.own_sites("sets", name)):
        return True
    return any(
        stand_in.theirs == function and not calls_original(tracer, stand_in.ours, function.name)
        for function in (*demand.path, demand.function)
        for stand_in in replacements_of(tracer, function.name)
    )


def runs_on_cuda(tracer: Tracing) -> bool:
    return _cuda_stack(tracer) == "real"


def _is_served(tracer: Tracing, what: str) -> bool:
    """Whether the plugin's device has what is demanded, because it is CUDA or passes for it."""
    stack = _cuda_stack(tracer)
    is_of_torch = what == CUDA_DEVICE or what.startswith(("torch.cuda", "torch.accelerator"))
    return stack == "real" or (stack == "alike" and is_of_torch)


@remembered("")
def _cuda_stack(tracer: Tracing) -> str:
    """`real` if the plugin runs on CUDA, and `alike` if its platform's device is called so.

    A plugin with no platform runs on whatever vLLM does. It shows that by using `torch.cuda`.
    """
    platforms = own_platforms(tracer)
    if not platforms and not (tracer.setting.manifest and tracer.setting.manifest.plugin):
        uses_cuda = any(
            dotted(site.node) == "torch.cuda" for site in tracer.own_sites("reads", "cuda")
        )
        return "real" if uses_cuda else ""
    if any(derives_from(tracer, cls, "CudaPlatformBase") for cls in platforms):
        return "real"
    devices = (tracer.index.member(cls, "device_type") for cls in platforms)
    values = (getattr(device.node, "value", None) for device in devices if device)
    return "alike" if any(string(value) == "cuda" for value in values) else ""


def launched_on_each_step(tracer: Tracing, runner: Symbol) -> dict[str, Demand]:
    """The Triton kernels that one of vLLM's runners launches under no condition."""

    def plainly_called(function: Symbol) -> Iterator[Symbol]:
        for site in filter(_is_unconditional, graph.calls_in(function)):
            callee = getattr(tracer.value(site.node.func, site.frame), "symbol", None)  # type: ignore[attr-defined]
            if callee and callee.kind == "function" and callee.is_upstream:
                yield callee

    roots = filter(None, (tracer.index.member(runner, name) for name in STEP_METHODS))
    return {
        demand.what: demand._replace(path=way)
        for function, way in graph.reachable(roots, plainly_called, _STEP_DEPTH).items()
        for demand in _own_demands(tracer, function)
        if demand.what.startswith(_KERNEL) and _is_unconditional(demand.site)
    }


def _is_unconditional(site: Site) -> bool:
    """Whether nothing but early exits, loops and `with` stands before a site."""
    return not any(guard.kind == "if" and guard.taken for guard in site.guards)


def device_imports(module: Module) -> dict[str, int]:
    """The devices' libraries that a module imports with no fallback, each with its line."""
    return {
        binding.detail.replace(":", "."): binding.line
        for bindings in module.asked(DEVICE_IMPORTS).scope.values()
        for binding in bindings
        if binding.kind == "import" and _DEVICE_LIBRARIES.match(binding.detail)
        if not binding.typing_only and (not binding.column or binding.conditions)
        if not any(taken and re.search(r"is_(cuda|rocm|xpu)", t) for t, taken in binding.conditions)
    }


@remembered(())
def _called(tracer: Tracing, caller: Symbol, cls: Symbol | None) -> tuple[Symbol, ...]:
    """The functions and own methods that a function calls, read off its tokens."""
    index, module, found = tracer.index, caller.module, []
    assert module is not None
    lineage = index.mro(caller.owner) if caller.owner else []
    if cls and caller.owner in index.mro(cls):
        lineage = index.mro(cls)
    for prefix, name in _names_called(_code(caller)):
        if not prefix and name in module.scope and not name[0].isupper():
            found.append(index.name_in(module, name))
        elif prefix and caller.owner:
            start = lineage.index(caller.owner) + 1 if prefix == "super()." else 0
            found.append(index.inherited(lineage[start:], name))
    return tuple(filter(_is_vllm_function, found))  # type: ignore[arg-type]


def _is_vllm_function(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.kind == "function" and symbol.is_upstream


@lru_cache(maxsize=8192)
def _names_called(code: str) -> list[tuple[str, str]]:
    """Most functions read the same in both releases, and are asked about for many classes."""
    called = dict.fromkeys(_CALLED.findall(code))
    return [(prefix, name) for prefix, name in called if not _OTHER_DEVICE.search(name)]


def _code(function: Symbol) -> str:
    assert function.module is not None and function.binding is not None
    key = _code, function.binding.line
    function.module.depend_on(function.binding)
    if key not in function.module.derived:
        function.module.derived[key] = without_prose(function.module.text_of(function.binding))
    return function.module.derived[key]


@remembered(())
def _own_demands(tracer: Tracing, function: Symbol) -> tuple[Demand, ...]:
    frame = frame_of(function) if _HINT.search(_code(function)) else None
    found: dict[str, Demand] = {}
    sites = frame.sites if frame else []
    for site in sites:
        context = _context(site, sites)
        if (what := context or _device(site)) and not any(map(_is_other_device, site.guards)):
            found.setdefault(what, Demand(what, function, site, bool(context)))
    return tuple(found.values())


def _device(site: Site) -> str | None:
    node, parent = site.node, site.parent
    if isinstance(node, ast.Constant):
        return CUDA_DEVICE if _is_cuda(node) and _names_a_device(parent) else None
    is_decorator = isinstance(parent, FUNCTIONS) and node in parent.decorator_list
    if is_decorator and dotted(getattr(node, "func", node)) == "torch.compile":
        is_dynamic = is_constant(keyword(node, "dynamic"), True)
        return "torch.compile(dynamic=True)" if is_dynamic else "torch.compile"
    return _device_call(node) if isinstance(node, ast.Call) else None


def _device_call(node: ast.Call) -> str | None:
    name, path = last_name(node.func), dotted(node.func) or ""
    given = arguments_of(node)
    formats = (part.values[0] for part in given if isinstance(part, ast.JoinedStr) and part.values)
    is_method = isinstance(node.func, ast.Attribute) and name == "cuda"
    if is_method or (any(map(_is_cuda, formats)) and _names_a_device(node)):
        return CUDA_DEVICE
    if isinstance(node.func, ast.Subscript):
        grid = node.func.slice
        is_launch = isinstance(grid, ast.Tuple) or last_name(grid).startswith("grid")
        return f"{_KERNEL} {name}" if is_launch and not _is_type(name) else None
    if name in ("mark_unbacked", "mark_dynamic"):
        return name
    return path if _DEVICE_CALL.fullmatch(path) else None


def _is_type(name: str) -> bool:
    """`dict[str, int]()` is spelled like the launch of a kernel."""
    return name[:1].isupper() or name in ("defaultdict", "dict", "tuple")


def _is_cuda(node: ast.AST) -> bool:
    return (string(node) or "").partition(":")[0] == "cuda"


def _names_a_device(parent: ast.AST | None) -> bool:
    """Whether a string in this place chooses a device, as one in a comparison does not."""
    if isinstance(parent, ast.Assign):
        return "device" in last_name(parent.targets[0])
    if not isinstance(parent, ast.Call):
        return isinstance(parent, FUNCTIONS)
    by_keyword = any((item.arg or "").startswith(("device", "map_loc")) for item in parent.keywords)
    name = last_name(parent)
    return by_keyword or name in ("to", "autocast", "Generator") or name.endswith("device")


def _context(site: Site, sites: list[Site]) -> str | None:
    """`get_forward_context().a.b`, with all that is read from it on the spot."""
    call = site.node
    if not isinstance(call, ast.Call) or not _CONTEXT.fullmatch(last_name(call.func)):
        return None
    text, outer = f"{last_name(call)}()", site.parent
    parents = {other.node: other.parent for other in sites if other.statement is site.statement}
    while isinstance(outer, ast.Attribute):
        text, outer = f"{text}.{outer.attr}", parents.get(outer)
    return text


def _calls_on_any_device(caller: Symbol, name: str) -> bool:
    frame = frame_of(caller)
    calls = [s for s in frame.sites if s.is_called and last_name(s.node) == name] if frame else []
    return not calls or not all(any(map(_is_other_device, site.guards)) for site in calls)


def _is_other_device(guard: Guard) -> bool:
    """Whether a guard lets vLLM's code run only on one of its own devices."""
    test = ast.unparse(guard.node) if guard.kind == "if" else ""
    return bool(_OTHER_DEVICE.search(test)) and guard.taken != test.startswith("not ")
