"""Whether a `kernels` entry suits its registry. One function for each, which says why not."""

import ast
from collections.abc import Callable, Iterator

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.foreign import foreign_members
from hpu_patches.analysis.syntax import dotted, string
from hpu_patches.errors import did_you_mean
from hpu_patches.manifest import Kernel
from hpu_patches.rules.entries.resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note


def check_registration(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target, impl = resolved.entry, resolved.target, resolved.other
    if not isinstance(entry, Kernel) or not target or not impl or target.kind == "unknown":
        return
    why: str | None
    if impl.kind in ("function", "module"):
        why = "the implementation is not a class."
    else:
        why = _REGISTRIES[entry.registry](entry, target, impl, resolver.index)
    if why:
        message = f"{impl.name} cannot be registered through {target.qualname} on vLLM"
        message += f" {resolver.context.release}: {why}"
        yield resolved.finding(
            "error", "unpatchable", message, notes=(Note.at("upstream", target),)
        )


def uncovered_subclasses(resolved: Resolved, resolver: Resolver) -> list[Symbol]:
    """vLLM's subclasses of an overridden op that keep their own code: it matches by class name."""
    target = resolved.target
    if resolved.entry.kind != "custom_op" or not target or target.kind != "class":
        return []
    covered = {r.target.name for r in resolver.entries if r.target and r.entry.kind == "custom_op"}
    subclasses = resolver.index.subclasses(target)
    return [cls for cls in subclasses if cls.package == "vllm" and cls.name not in covered]


def _custom_op(entry: Kernel, target: Symbol, impl: Symbol, index: Index) -> str | None:
    if target.kind == "variable":
        return None
    if target.kind != "class" or index.member(target, "register_oot") is None:
        return "the target is neither a CustomOp nor a PluggableLayer."
    return _why_no_subclass(impl, target, index)


def _attention_backend(entry: Kernel, target: Symbol, impl: Symbol, index: Index) -> str | None:
    backends = target.module and index.name_in(target.module, "AttentionBackendEnum")
    if target.kind != "function" or not backends:
        return "the target is not vLLM's `register_backend`."
    if backends.kind == "class" and not {entry.name, "register"} & backends.scope.keys():
        return f"vLLM has no backend `{entry.name}`.{did_you_mean(entry.name, backends.scope)}"
    return None


def _quantization(entry: Kernel, target: Symbol, impl: Symbol, index: Index) -> str | None:
    base = target.module and index.name_in(target.module, "QuantizationConfig")
    if target.kind != "function" or not base:
        return "the target is not vLLM's `register_quantization_config`."
    return _why_no_subclass(impl, base, index)


def _linear_kernel(entry: Kernel, target: Symbol, impl: Symbol, index: Index) -> str | None:
    signature = index.signature(target)
    if target.function is None or signature is None or len(signature.positional) < 3:
        return "the target is not vLLM's `register_linear_kernel`."
    parameter = signature.positional[2].name
    tests = [
        string(node.comparators[0])
        for node in ast.walk(target.function)
        if isinstance(node, ast.Compare) and dotted(node.left) == parameter
    ]
    kinds = [kind for kind in tests if kind]
    if kinds and kinds == tests and entry.name not in kinds:
        return f"it takes no kernel type `{entry.name}`, only {', '.join(kinds)}."
    return None


def _platform_table(entry: Kernel, target: Symbol, impl: Symbol, index: Index) -> str | None:
    value = getattr(target.node, "value", None)
    if target.kind != "variable" or isinstance(value, (ast.Constant, ast.List, ast.Tuple, ast.Set)):
        return "the target is not a dict of platforms."
    return None


def _why_no_subclass(impl: Symbol, base: Symbol, index: Index) -> str | None:
    if impl.kind != "class" or base.kind != "class":
        return None
    lineage = index.mro(impl)
    unseen = (cls.kind != "class" and foreign_members(cls.target) is None for cls in lineage)
    if base in lineage or any(unseen):
        return None
    return f"the implementation must be a subclass of {base.name}."


_REGISTRIES: dict[str, Callable[[Kernel, Symbol, Symbol, Index], str | None]] = {
    "custom_op": _custom_op,
    "attention_backend": _attention_backend,
    "quantization": _quantization,
    "linear_kernel": _linear_kernel,
    "platform_table": _platform_table,
}
