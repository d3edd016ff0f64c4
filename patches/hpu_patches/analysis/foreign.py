"""What classes from outside the index provide, for the few that vLLM's classes derive from."""

import builtins
import collections.abc
import enum
import sys
from functools import cache

_MODULE_MEMBERS = """
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda
    double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children
    named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
    _apply _backward_hooks _backward_pre_hooks _buffers _call_impl _compiled_call_impl
    _forward_hooks _forward_pre_hooks _get_name _load_from_state_dict _modules _named_members
    _non_persistent_buffers_set _parameters _save_to_state_dict _state_dict_hooks _version
    _wrapped_call_impl
"""
_STANDARD = {module.__name__: module for module in (builtins, collections, collections.abc)}
# vLLM builds on these, so none of their classes builds on vLLM.
_BELOW_VLLM = {
    *("msgspec", "numpy", "pydantic", "torch", "transformers", "typing_extensions", "vllm"),
    *sys.stdlib_module_names,
}
TORCH_MODULE = {"torch:nn.Module", "torch.nn:Module", "torch.nn.modules.module:Module"}
#: Bases that add neither members nor a constructor.
MARKERS = {"abc:ABC", "builtins:object"} | {
    f"{module}:{name}"
    for module in ("typing", "typing_extensions")
    for name in ("Generic", "Protocol")
}


@cache
def foreign_members(target: str) -> frozenset[str] | None:
    """The members of an outside class, or None if they are not known."""
    module, _, name = target.partition(":")
    if target in MARKERS or target == "msgspec:Struct":
        return frozenset()
    if target in TORCH_MODULE:
        return frozenset(_MODULE_MEMBERS.split())
    if name == "NamedTuple":
        return frozenset(
            [*dir(tuple), "_asdict", "_field_defaults", "_fields", "_make", "_replace"]
        )
    if module == "enum":
        mixed_in = [*dir(int), *dir(str)] if name != "Enum" else []
        return frozenset([*vars(enum.Enum), *mixed_in, "_name_", "_value_", "_value2member_map_"])
    if module in _STANDARD and name != "type":
        found = getattr(_STANDARD[module], name, None)
        own = ["data"] if name.startswith("User") else []
        return frozenset([*dir(found), *own]) if isinstance(found, type) else None
    return None


def may_extend_vllm(target: str) -> bool:
    """Whether an outside class may derive from one of vLLM's, as another plugin's does."""
    package = target.partition(":")[0].partition(".")[0]
    return package.isidentifier() and package not in _BELOW_VLLM
