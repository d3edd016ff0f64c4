"""What vLLM newly demands in the code that the plugin runs: CUDA, Triton, or a current config."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.syntax import statements
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Instance, Method, Named
from hpu_patches.rules.code.analysis import Analysis, is_upstream, upstream_bases
from hpu_patches.rules.findings import Finding, Note

_DEVICE = re.compile(
    r"""\btorch\.(?:cuda|accelerator)\.(?!is_available)\w+(?=\()
      | \btorch\.ops\._\w*C\w*\.\w+ | (?<![\w.])ops\.\w+(?=\()
      | \.cuda\(\) | device="cuda" | \b\w+\[(?:grid\w*|\([^]]*\))\](?=\()
      | \bmark_(?:unbacked|dynamic)\b | @torch\.compile\b(?:\([^)]*dynamic=True)?""",
    re.VERBOSE,
)
_AMBIENT = re.compile(r"\bget_(?:current_vllm_config|forward_context|[a-z]+p_group)\(\)(?:\.\w+)*")
# One of these is in every match of the two patterns above, which are slow to search for.
_HINTS = (
    "cuda",
    "accelerator",
    "ops.",
    "](",
    "mark_",
    "@torch",
    "_config()",
    "_context()",
    "p_group()",
)
_CALLED = re.compile(r"(?<![\w.])(self\.|cls\.|super\(\)\.)?([A-Za-z_]\w*)\(")
_PROSE = re.compile(r'"""[\s\S]*?"""|#.*')
_OTHER_DEVICE = re.compile(r"cuda|rocm|xpu|tpu|aiter|triton|flashinfer|deep_gemm", re.IGNORECASE)
_OTHER_DEVICES_METHOD = re.compile(r"forward_(cuda|hip|xpu|tpu|cpu)")
_DEVICE_LIBRARIES = re.compile(
    r"(triton|flashinfer|flash_attn|cutlass|cuda|pynvml|deep_gemm|tilelang|numba\.cuda|vllm\._C)\b"
)
_MAX_DEPTH = 2
_MAX_LISTED = 6


class _Demand(NamedTuple):
    what: str
    function: Symbol
    line: int


class _Root(NamedTuple):
    """Functions of vLLM's that the plugin runs, and the class that their `self` is of."""

    functions: tuple[Symbol, ...]
    cls: Symbol | None
    is_called: bool


def new_demands(analysis: Analysis) -> Iterator[Finding]:
    before = analysis.before
    if before is None:
        return
    now, then = _Search(analysis.now), _Search(before)
    replaced = {s.theirs for s in analysis.stand_ins if not s.is_override}
    reported: set[tuple[str, Symbol]] = set()
    for site, subject, root in _roots(analysis):
        demands = [d for d in now.demands(root, replaced) if (d.what, d.function) not in reported]
        earlier = _root_at(before, site) if demands else None
        if earlier is None or not analysis.runs_on_both(site):
            continue
        known = {demand.what for demand in then.demands(earlier, replaced, deeper=1)}
        known |= {what.removesuffix("(dynamic=True)") for what in known}
        fresh = {
            d.what: d
            for d in demands
            if d.what not in known and not analysis.now.index.is_patched(d.what)
        }
        reported.update((demand.what, demand.function) for demand in fresh.values())
        for kind, ambient in (("device-call", False), ("context-needed", True)):
            if found := [d for d in fresh.values() if d.what.startswith("get_") == ambient]:
                yield analysis.at(site, _describe(analysis, kind, subject, found))


def new_device_imports(analysis: Analysis) -> Iterator[Finding]:
    before = analysis.before
    for site in analysis.sites(ast.Import, ast.ImportFrom) if before else ():
        assert before is not None and isinstance(site.node, (ast.Import, ast.ImportFrom))
        names = [getattr(site.node, "module", None) or alias.name for alias in site.node.names]
        for name in dict.fromkeys(name for name in names if name.startswith("vllm.")):
            old, new = before.vllm.module(name), analysis.now.vllm.module(name)
            if not (old and new) or old.content == new.content:
                continue
            known = _device_imports(old)
            fresh = {s: line for s, line in _device_imports(new).items() if s not in known}
            if fresh and analysis.runs_on_both(site):
                message = (
                    f"In {analysis.release}, importing {name} newly imports {', '.join(fresh)}, "
                    "which another device's stack may not have."
                )
                notes = (Note("upstream", f"{new.file}:{min(fresh.values())}"),)
                yield analysis.at(
                    site, Finding("warning", "device-call", message, symbol=name, notes=notes)
                )


def _device_imports(module: Module) -> dict[str, int]:
    lines = {
        binding.line: binding
        for bindings in module.scope.values()
        for binding in bindings
        if binding.kind == "import"
        and _DEVICE_LIBRARIES.match(binding.detail)
        and not binding.typing_only
        if not binding.column or binding.conditions
        if not any(
            taken and re.search(r"is_(cuda|rocm|xpu)", test) for test, taken in binding.conditions
        )
    }
    return {
        source.replace(":", "."): line
        for line, binding in sorted(lines.items())
        for statement in statements([module.statement(binding)])
        if isinstance(statement, (ast.Import, ast.ImportFrom))
        for _, source in import_bindings(statement)
    }


def _roots(analysis: Analysis) -> Iterator[tuple[Site, Symbol, _Root]]:
    seen = set()
    sites = [site for site, _, _ in analysis.subclasses]
    for site in (*analysis.sites(ast.Call), *sites):
        root = _root_at(analysis.now, site)
        if root and root.functions and root not in seen:
            seen.add(root)
            yield (
                site,
                root.cls if root.cls and len(root.functions) > 1 else root.functions[0],
                root,
            )


def _root_at(tracer: Tracer, site: Site) -> _Root | None:
    index = tracer.index
    if isinstance(site.node, ast.ClassDef):
        frame = tracer.scans.definition(site.frame.module, site.line)
        cls = tracer.definitions.symbol(frame) if frame else None
        if cls is None or not upstream_bases(tracer, cls):
            return None
        names = dict.fromkeys(name for base in upstream_bases(tracer, cls) for name in base.scope)
        public = [name for name in names if name == "__init__" or not name.startswith("_")]
        return _Root(_methods(tracer, cls, public), cls, False)
    assert isinstance(site.node, ast.Call)
    callee = tracer.value(site.node.func, site.frame)
    if not isinstance(callee, (Named, Instance, Method)) or not is_upstream(callee.symbol):
        return None
    if isinstance(callee, Method):
        return _Root((callee.symbol,), callee.receiver.symbol, True)
    if callee.symbol.kind == "class":
        used = ["__init__", "__post_init__", "forward", "forward_native", "__call__"]
        return _Root(_methods(tracer, callee.symbol, used), callee.symbol, True)
    return _Root((callee.symbol,), None, True) if index.signature(callee.symbol) else None


def _methods(tracer: Tracer, cls: Symbol, names: list[str]) -> tuple[Symbol, ...]:
    found = (
        tracer.index.member(cls, name) for name in names if not _OTHER_DEVICES_METHOD.match(name)
    )
    return tuple(
        method for method in found if method and method.kind == "function" and is_upstream(method)
    )


class _Search:
    """Follows calls by their text, which is fast, and parses only where it finds something."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._texts: dict[Symbol, tuple[list[_Demand], list[tuple[str, str, int]]]] = {}

    def demands(self, root: _Root, skip: set[Symbol | None], deeper: int = 0) -> list[_Demand]:
        found = []
        paths: dict[Symbol, tuple[tuple[Symbol, int], ...]] = dict.fromkeys(root.functions, ())
        for function in (queue := list(paths)):
            if function in skip or self._tracer.index.patches(function):
                continue
            path = paths[function]
            demands, calls = self._read(function)
            for demand in demands:
                # A config or a group is missing only where the plugin itself makes the call.
                is_near = root.is_called and len(path) <= deeper and function.name != "forward"
                if demand.what.startswith("get_") and not is_near:
                    continue
                if not any(self._is_elsewhere(*step) for step in (*path, (function, demand.line))):
                    found.append(demand)
            for prefix, name, line in calls if len(path) < _MAX_DEPTH + deeper else ():
                callee = self._callee(function, root.cls, prefix, name)
                if callee and callee not in paths:
                    paths[callee] = (*path, (function, line))
                    queue.append(callee)
        return found

    def _read(self, function: Symbol) -> tuple[list[_Demand], list[tuple[str, str, int]]]:
        if function not in self._texts:
            assert function.module is not None and function.binding is not None
            first, last = function.binding.start, function.binding.end
            text = "\n".join(function.module.lines[first - 1 : last])
            text = _PROSE.sub(lambda prose: "\n" * prose[0].count("\n"), text)

            def line(match: re.Match[str]) -> int:
                return first + text.count("\n", 0, match.start())

            is_suspect = any(hint in text for hint in _HINTS)
            matches = (*_DEVICE.finditer(text), *_AMBIENT.finditer(text)) if is_suspect else ()
            demands = [_Demand(_label(match[0]), function, line(match)) for match in matches]
            calls = {(m[1] or "", m[2]): m for m in reversed(list(_CALLED.finditer(text)))}
            self._texts[function] = demands, [(*key, line(match)) for key, match in calls.items()]
        return self._texts[function]

    def _callee(self, caller: Symbol, cls: Symbol | None, prefix: str, name: str) -> Symbol | None:
        index, found = self._tracer.index, None
        assert caller.module is not None
        if not prefix and name in caller.module.scope and not name[0].isupper():
            found = index.name_in(caller.module, name)
        elif prefix and caller.owner:
            lineage = index.mro(cls if cls and caller.owner in index.mro(cls) else caller.owner)
            start = lineage.index(caller.owner) + 1 if prefix == "super()." else 0
            found = index.inherited(lineage[start:], name)
        is_function = found and found.kind == "function" and is_upstream(found)
        return found if is_function and not _OTHER_DEVICE.search(name) else None

    def _is_elsewhere(self, function: Symbol, line: int) -> bool:
        """Whether vLLM runs this line only on one of its own devices."""
        frame = self._tracer.scans.function(function)
        site = next((s for s in frame.sites if s.line >= line), None) if frame else None
        for guard in site.guards if site else ():
            test = ast.unparse(guard.node) if guard.kind == "if" else ""
            if _OTHER_DEVICE.search(test) and guard.taken != test.startswith("not "):
                return True
        return False


def _label(text: str) -> str:
    if text.startswith("@"):
        return "torch.compile(dynamic=True)" if "dynamic" in text else "torch.compile"
    return f"the Triton kernel {text.partition('[')[0]}" if text.endswith("]") else text


def _describe(analysis: Analysis, kind: str, subject: Symbol, demands: list[_Demand]) -> Finding:
    listed = [f"{d.what} in {d.function.qualname}" for d in demands[:_MAX_LISTED]]
    rest = f" and {len(demands) - _MAX_LISTED} more" if len(demands) > _MAX_LISTED else ""
    risks = {
        "device-call": "This may not work on another device.",
        "context-needed": "The plugin's caller has to set that up.",
    }
    return Finding(
        "warning",
        kind,
        f"In {analysis.release}, {subject.qualname} newly reaches "
        f"{', '.join(listed)}{rest}. {risks[kind]}",
        symbol=demands[0].function.target,
        notes=tuple(
            Note(
                "upstream",
                f"{d.function.module.file}:{d.line}",
                d.function.module.lines[d.line - 1].strip(),
            )
            for d in demands
            if d.function.module
        ),
    )
