"""Whether a `kernels` entry suits its registry. One function for each registry."""

from collections.abc import Callable

from hpu_patches.contracts.description import Member, Sort
from hpu_patches.errors import did_you_mean
from hpu_patches.manifest import Kernel

#: The class that goes with a registry's function, and is found among its module's names.
COMPANIONS = {"attention_backend": "AttentionBackendEnum", "quantization": "QuantizationConfig"}
# The class, the platform and the kernel's type.
_LINEAR_KERNEL_PARAMETERS = 3


def why_unregistrable(
    entry: Kernel, target: Member, impl: Member, companion: Member | None
) -> str | None:
    """Why `impl` cannot be registered through the target. `companion` is from COMPANIONS."""
    if target.sort is Sort.UNKNOWN:
        return None
    return _REGISTRIES[entry.registry](entry, target, impl, companion)


def why_unusable(impl: Member) -> str | None:
    """Why vLLM would fail on a kernel that a registry takes without looking at it."""
    is_no_class = impl.sort in (Sort.FUNCTION, Sort.MODULE)
    return "the implementation is not a class." if is_no_class else None


def _custom_op(entry: Kernel, target: Member, impl: Member, _: Member | None) -> str | None:
    if target.sort is not Sort.CLASS or _lacks(target, "register_oot"):
        return "the target is neither a CustomOp nor a PluggableLayer."
    # vLLM returns it from __new__, and Python would then skip the __init__ of another class.
    return _why_no_subclass(impl, target)


def _attention_backend(
    entry: Kernel, target: Member, impl: Member, backends: Member | None
) -> str | None:
    if target.sort is not Sort.FUNCTION or backends is None:
        return "the target is not vLLM's `register_backend`."
    # An enum with `register` takes new names too.
    if _lacks(backends, str(entry.name)) and _lacks(backends, "register"):
        return (
            f"vLLM has no backend `{entry.name}`.{did_you_mean(entry.name, backends.members or ())}"
        )
    return None


def _quantization(entry: Kernel, target: Member, impl: Member, base: Member | None) -> str | None:
    if target.sort is not Sort.FUNCTION or base is None:
        return "the target is not vLLM's `register_quantization_config`."
    return _why_no_subclass(impl, base)


def _linear_kernel(entry: Kernel, target: Member, impl: Member, _: Member | None) -> str | None:
    signature = target.signature
    takes_too_few = signature and len(signature.parameters) < _LINEAR_KERNEL_PARAMETERS
    if target.sort is not Sort.FUNCTION or takes_too_few:
        return "the target is not vLLM's `register_linear_kernel`."
    if target.choices is not None and entry.name not in target.choices:
        return f"it takes no kernel type `{entry.name}`, only {', '.join(target.choices)}."
    return None


def _platform_table(entry: Kernel, target: Member, impl: Member, _: Member | None) -> str | None:
    return None if target.sort is Sort.DICT else "the target is not a dict of platforms."


def _model(entry: Kernel, target: Member, impl: Member, _: Member | None) -> str | None:
    is_method = target.sort is Sort.FUNCTION and target.name == "register_model"
    if not is_method and (target.sort is not Sort.DATA or _lacks(target, "register_model")):
        return "the target is not vLLM's `ModelRegistry`."
    if "." in entry.impl.partition(":")[2]:
        return "vLLM loads a model's class only from the top level of its module."
    return None


_REGISTRIES: dict[str, Callable[[Kernel, Member, Member, Member | None], str | None]] = {
    "custom_op": _custom_op,
    "attention_backend": _attention_backend,
    "quantization": _quantization,
    "linear_kernel": _linear_kernel,
    "platform_table": _platform_table,
    "model": _model,
}


def _lacks(owner: Member, name: str) -> bool:
    return owner.members is not None and name not in owner.members


def _why_no_subclass(impl: Member, base: Member) -> str | None:
    if impl.sort is Sort.UNKNOWN or base.sort is not Sort.CLASS:
        return None
    if impl.sort is Sort.CLASS and (impl.lineage is None or base.identity in impl.lineage):
        return None
    return f"the implementation must be a subclass of {base.name}."
