"""Update the names that were from-imported before a function or class was patched."""

import sys
from types import ModuleType
from typing import Any

from hpu_patches.loader import import_hook, sites
from hpu_patches.loader.sites import ABSENT, Site

# Reads a module's globals without waking a lazy module.
globals_of = vars(ModuleType)["__dict__"].__get__
# The libraries that vLLM is built on hold most of a process's globals, and import nothing from it
# or from a plugin. Looking through them would be a third of what the loader costs.
_STANDARD = sys.stdlib_module_names - {"builtins", "__main__"}
_BELOW_TORCH = _STANDARD | {
    *("cv2", "mpmath", "networkx", "numpy", "openai", "opentelemetry", "pydantic", "sympy"),
}
_LIBRARIES = _BELOW_TORCH | {"huggingface_hub", "scipy", "torch", "transformers"}


def rebind_changed() -> None:
    """One pass over the loaded modules serves every site that changed."""
    with sites.lock:
        changed = [site for site in sites.take_changed() if site.versions]
        by_version: dict[int, list[Site]] = {}
        for site in changed:
            for version in site.versions or ():
                by_version.setdefault(version, []).append(site)
        stale = set(by_version)
        assigned = {key: s for s in changed if s.may_be_assigned for key in s.versions or ()}
        for module in _possible_holders(changed):
            names = globals_of(module)
            if assigned and str(names.get("__name__")).startswith("vllm."):
                _rebind_methods(names, assigned)
            if stale.isdisjoint(map(id, tuple(names.values()))):
                continue
            for name, value in tuple(names.items()):
                for site in by_version.get(id(value), ()):
                    if not sites.is_patched(module, name):
                        _rebind(site, names, name)


def copies_of(owner: Any, name: str, old: Any) -> list[ModuleType]:
    """The modules that seem to have from-imported a constant before it changed."""
    if not isinstance(owner, ModuleType) or old is ABSENT:
        return []
    package = owner.__name__.partition(".")[0]
    return [
        module
        for holder, module in tuple(sys.modules.items())
        if holder.startswith(package)
        and issubclass(type(module), ModuleType)
        and module is not owner
        and globals_of(module).get(name, ABSENT) is old
        and not sites.is_patched(module, name)
    ]


def copy_warnings(owner: Any, name: str, old: Any) -> list[str]:
    return [
        f"{module.__name__} has its own `{name}`, which keeps the old value. "
        "If it is a copy, give it an entry too."
        for module in copies_of(owner, name, old)
    ]


def _possible_holders(changed: list[Site]) -> list[ModuleType]:
    if not changed:
        return []
    modules = sys.modules.copy()
    names = list(modules)
    homes = {getattr(site.original, "__module__", None) or "" for site in changed}
    is_confined = len(homes) == 1 and not any(site.may_be_assigned for site in changed)
    if is_confined and import_hook.is_fresh(home := next(iter(homes))):
        # Only the modules that it imported itself can have seen it, and they come after it.
        names = names[names.index(home) :]
    owners = (site.owner.__name__ for site in changed)
    packages = {module.partition(".")[0] for module in (*homes, *owners)}
    # An assigned function may have come from any library.
    is_assigned = any(site.may_be_assigned for site in changed)
    layers = (_STANDARD,) if is_assigned else (_LIBRARIES, _BELOW_TORCH, _STANDARD)
    skipped = next((layer for layer in layers if packages.isdisjoint(layer)), frozenset[str]())
    loaded = (modules[name] for name in names if name.partition(".")[0] not in skipped)
    return [module for module in loaded if issubclass(type(module), ModuleType)]


def _rebind_methods(names: dict[str, Any], assigned: dict[int, Site]) -> None:
    """Follow another plugin's function into the classes that it was assigned to."""
    for cls in tuple(names.values()):
        if not issubclass(type(cls), type) or vars(cls).get("__module__") != names["__name__"]:
            continue
        for name, member in tuple(vars(cls).items()):
            is_wrapped = type(member) in (staticmethod, classmethod)
            function = member.__func__ if is_wrapped else member
            site = assigned.get(id(function))
            if site and id(function) not in site.borrowed and not sites.is_patched(cls, name):
                setattr(cls, name, type(member)(site.installed) if is_wrapped else site.installed)


def _rebind(site: Site, names: dict[str, Any], name: str) -> None:
    module = names.get("__name__", "")
    is_impl_module = module in site.impl_modules
    # A replacement class has names of its own, which have nothing to do with the target.
    is_ours = (module, name) in site.rebound or (name == site.name and not is_impl_module)
    if id(names[name]) in site.borrowed and not is_ours:
        return
    # An implementation's own reference to its target is how it calls the original.
    value = site.original if is_impl_module or not site.layers else site.installed
    if value is not ABSENT and names[name] is not value:
        names[name] = value
        site.rebound.add((module, name))
