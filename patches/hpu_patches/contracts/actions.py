"""Whether a target is the kind of thing that an action works on. One function for each action."""

from collections.abc import Callable

from hpu_patches.contracts.description import Compiled, Holding, Member, Nature, Sort, sort_of_data
from hpu_patches.manifest import Patch

_USE_ADAPT = "Use `adapt` with `defaults` on the class"
# No action has any effect on these, or else it breaks their class.
_FIXED = {
    Holding.PYDANTIC_HOOK: (
        "pydantic compiled this validator or serializer into the class, so a patch would have no "
        "effect. Use `edit`, or patch a function that it calls."
    ),
    Holding.STRUCT_HOOK: (
        "msgspec keeps its own reference to this method, so a patch would have no effect. "
        "Use `edit`, or patch a method that it calls."
    ),
    Holding.ENUM_MEMBER: "an enum's members cannot be changed.",
    Holding.BUILT_IN_FIELD: (
        "each instance stores this field itself, and its default is built into the class. "
        f"{_USE_ADAPT}, or patch the code that creates instances."
    ),
}
_WITHOUT_DEFAULT = {
    Holding.REQUIRED_FIELD: f"the field has no default. {_USE_ADAPT}.",
    Holding.COMPUTED_FIELD: (
        "the field is no argument of the constructor. `wrap` its `__init__` instead."
    ),
    Holding.INHERITED_FIELD: (
        "the class inherits this field. Target the dataclass that declares it."
    ),
}
_SETTER_LOST = "the property has a setter, which would be lost. `replace` just its getter."
_MAY_BE_CALLED = (Sort.FUNCTION, Sort.CLASS, Sort.CALLABLE, Sort.UNKNOWN)
_MANAGERS = {Nature.CONTEXT_MANAGER, Nature.ASYNC_CONTEXT_MANAGER}


def why_unpatchable(entry: Patch, target: Member, impl: Member | None) -> str | None:
    """Why the entry's action cannot work on a target that exists, with what would work.

    `impl` is None for an entry without one. Signatures have a contract of their own.
    """
    # An edit reaches a hook, since the function object stays the same.
    is_hook = target.holding in (Holding.PYDANTIC_HOOK, Holding.STRUCT_HOOK)
    if target.holding in _FIXED and not (is_hook and entry.action == "edit"):
        return _FIXED[target.holding]
    return _ACTIONS[entry.action](entry, target, impl or Member(Sort.UNKNOWN))


def why_unaddable(name: str, *, to_dataclass: bool, to_struct: bool) -> str | None:
    """Why `add` cannot create a member of this name."""
    if name != "__post_init__":
        return None
    if to_dataclass:
        return "the dataclass would never call it. `wrap` its `__init__` instead."
    return "msgspec would never call it, since it has built the class." if to_struct else None


def why_inherited(home: str) -> str:
    """`home` is the base class that defines the target of an `edit`."""
    return (
        f"the class inherits this function, and an edit changes it for every heir. Target it in "
        f"{home}, or use `wrap`."
    )


def _replace(entry: Patch, target: Member, impl: Member) -> str | None:
    if impl.identity is not None and impl.identity == target.identity:
        return "the implementation is the target itself."
    if target.is_field:
        return _why_no_default(target)
    if target.sort is Sort.CLASS and impl.sort not in (Sort.CLASS, Sort.UNKNOWN):
        return "the target is a class, so the implementation must be one."
    if target.sort is Sort.PROPERTY and impl.sort not in _MAY_BE_CALLED:
        return _SETTER_LOST if target.has_setter and not impl.has_setter else None
    if target.sort not in (Sort.FUNCTION, Sort.PROPERTY):
        return None
    if target.has_receiver and impl.binds is False and impl.sort in _MAY_BE_CALLED:
        return f"the implementation is {impl.sort.value} that takes no `self`."
    return _why_unlike(target, impl)


def _wrap(entry: Patch, target: Member, impl: Member) -> str | None:
    # A plain wrapper hands on whatever its original gives it.
    unlike = None if impl.nature is Nature.PLAIN else _why_unlike(target, impl)
    return _why_no_function(target) or unlike


def _edit(entry: Patch, target: Member, impl: Member) -> str | None:
    if target.sort is Sort.CLASS:
        return "the target is a class. Target one of its methods."
    # Decorators such as Triton's make a function into an object.
    return None if target.sort is Sort.CALLABLE else _why_no_function(target)


def _remove(entry: Patch, target: Member, impl: Member) -> str | None:
    return "the target is a field, which the constructor takes." if target.is_field else None


def _set(entry: Patch, target: Member, impl: Member) -> str | None:
    if target.is_field and entry.source:
        return "the target is a field. Give its default as a `value`."
    if target.is_field:
        return _why_no_default(target)
    if target.sort in (Sort.FUNCTION, Sort.CLASS) and entry.value is not None:
        return "the target is called, and a value cannot be. Use `replace` or `noop`."
    return _SETTER_LOST if target.has_setter else None


def _noop(entry: Patch, target: Member, impl: Member) -> str | None:
    return _why_no_function(target)


def _uncompile(entry: Patch, target: Member, impl: Member) -> str | None:
    if why := _why_no_function(target):
        return why
    if target.compiled is Compiled.UNDER_DECORATOR:
        return "another decorator lies around torch.compile, and would go with it."
    if target.compiled is Compiled.NO:
        return "the target is not compiled with torch.compile. Narrow the entry's range."
    return None


def _adapt(entry: Patch, target: Member, impl: Member) -> str | None:
    if target.sort is not Sort.CLASS:
        return _why_no_function(target)
    if target.has_python_constructor is False:
        return (
            f"{target.name}'s constructor is not written in Python, and cannot be patched. "
            "Patch the function that calls it."
        )
    return None


def _extend(entry: Patch, target: Member, impl: Member) -> str | None:
    if target.is_field:
        return "the target is a field, and each instance has its own. `set` its default."
    if target.sort is Sort.UNKNOWN:
        return None
    if target.sort not in (Sort.DICT, Sort.LIST, Sort.SET):
        instead = " Use `set` or `replace`." * (target.sort is Sort.FROZEN)
        return f"the target is {target.sort.value}, not a dict, list or set.{instead}"
    if entry.key is not None:
        is_dict = target.sort is Sort.DICT
        return None if is_dict else f"the target is {target.sort.value}, which has no `key`."
    addition = impl.sort if entry.impl or entry.source else sort_of_data(type(entry.value))
    if target.sort is Sort.DICT and addition not in (Sort.DICT, Sort.UNKNOWN):
        return "the target is a dict. Add a mapping to it, or name the item's `key`."
    items = entry.value if isinstance(entry.value, list) else [entry.value]
    if target.sort is Sort.SET and any(isinstance(item, list | dict) for item in items):
        return "the target is a set, which cannot hold a list or a mapping."
    return None


_ACTIONS: dict[str, Callable[[Patch, Member, Member], str | None]] = {
    "replace": _replace,
    "wrap": _wrap,
    "edit": _edit,
    "set": _set,
    "remove": _remove,
    "noop": _noop,
    "uncompile": _uncompile,
    "adapt": _adapt,
    "extend": _extend,
}


def _why_no_default(field: Member) -> str | None:
    return _WITHOUT_DEFAULT.get(field.holding) if field.holding else None


def _why_no_function(target: Member) -> str | None:
    if target.sort in (Sort.FUNCTION, Sort.PROPERTY, Sort.UNKNOWN):
        return None
    if target.sort is Sort.CLASS:
        return (
            "the target is a class, and must stay one. Target one of its methods, such as "
            "`__init__`, or `replace` it with a subclass."
        )
    if target.sort is Sort.CALLABLE:
        return (
            "the target is a callable object, which a function cannot stand in for. "
            "Use `replace` with an object of the same kind."
        )
    return f"the target is {target.sort.value}, not a function, method or property."


def _why_unlike(target: Member, impl: Member) -> str | None:
    if impl.sort not in _MAY_BE_CALLED:
        return f"the implementation is {impl.sort.value}, not a function."
    theirs, ours = target.nature, impl.nature
    if theirs is None or ours is None or theirs is ours:
        return None
    # A plain function may well return a context manager, and there is no telling.
    if Nature.PLAIN in (theirs, ours) and _MANAGERS & {theirs, ours}:
        return None
    return f"the target is {theirs.value}, but the implementation is {ours.value}."
