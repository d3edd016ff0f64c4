"""After an action: carry the new value to what kept the old one, and warn where that fails."""

import copy
import opcode
from inspect import CO_OPTIMIZED
from types import CodeType, ModuleType
from typing import Any

from hpu_patches.contracts import Holding, Member, Sort
from hpu_patches.loader import fields, running
from hpu_patches.loader.change import Change
from hpu_patches.loader.sites import Site
from hpu_patches.manifest import Patch


def value_before(entry: Patch, site: Site) -> Any:
    """What the site holds, to be taken before the entry's action."""
    value = site.installed if site.layers else site.original
    return copy.copy(value) if entry.action == "extend" else value


def see_through(change: Change[Patch], site: Site, target: Member, before: Any) -> None:
    """Every process pays for this on each entry, so the usual case imports and parses nothing."""
    action = change.entry.action
    # An edit leaves the same function object everywhere.
    if change.entry.section != "patches" or action == "edit":
        return
    if target.holding is Holding.FIELD and action not in ("set", "replace"):
        fields.adopt_default(change, site)
    adapts_class = action == "adapt" and target.sort is Sort.CLASS
    cls, name = (site.underlying, "__init__") if adapts_class else (site.owner, site.name)
    if isinstance(cls, type) and hasattr(cls, "__pydantic_custom_init__"):
        from hpu_patches.loader.model_hooks import build_in

        build_in(change, cls, name, before)
    if action in ("add", "remove"):
        return
    what = _under_way(site, target)
    is_function = target.sort in (Sort.FUNCTION, Sort.PROPERTY) and not target.is_field
    if what is None and is_function and not is_read_on_import(site):
        return
    from hpu_patches.contracts import effects
    from hpu_patches.loader.followers import Follower

    if what:
        change.warnings.append(effects.why_running(change.entry, what))
    if effects.may_be_captured(change.entry, target, in_class=isinstance(site.owner, type)):
        Follower(change).start(site, target, before)


def _under_way(site: Site, target: Member) -> str | None:
    if target.is_field:
        return None
    if target.sort is Sort.CLASS and running.being_built(site.underlying):
        return f"the constructor of {target.name}"
    is_function = target.sort in (Sort.FUNCTION, Sort.PROPERTY)
    name = f"{site.owner.__name__}.{site.name}" if isinstance(site.owner, type) else site.name
    return f"a call of {name}" if is_function and running.is_running(site) else None


def is_read_on_import(site: Site) -> bool:
    """Whether a module's bytecode may read the function, which is far cheaper than its source."""
    if not isinstance(site.owner, ModuleType):
        return False
    spec = site.owner.__spec__
    try:
        code = spec.loader.get_code(spec.name)  # type: ignore[union-attr]
    except (AttributeError, ImportError, OSError, SyntaxError):
        return False
    return code is not None and _loads(code, site.name)


def _loads(code: CodeType, name: str) -> bool:
    if name in code.co_names:
        # A function's own code is here only for a comprehension, which is run at once.
        load = bytes([opcode.opmap["LOAD_NAME"], code.co_names.index(name) % 256])
        if code.co_flags & CO_OPTIMIZED or load in code.co_code:
            return True
    return any(
        _loads(inner, name)
        for inner in code.co_consts
        if isinstance(inner, CodeType)
        and (not inner.co_flags & CO_OPTIMIZED or inner.co_name.endswith(("comp>", "genexpr>")))
    )
