"""The names that a module takes from vLLM and that vLLM lacks, for the rules that report them."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hpu_patches.analysis import Symbol, facts
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.graph import imported_names
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations.providers import set_by_plugin
from hpu_patches.analysis.syntax import dotted, last_name, string
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.guards import Failure
from hpu_patches.analysis.tracing.reflection import resolve_dotted
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.errors import did_you_mean
from hpu_patches.rules.evidence import Gone, Use
from hpu_patches.rules.findings import Finding, Severity
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject

_DOTTED = re.compile(r"vllm(\.[A-Za-z_]\w*)+(:[A-Za-z_][\w.]*)?")
_IMPORTERS = {"__import__", "import_module", "patch", "resolve_obj_by_qualname", "setattr"}
_NOT_IMPORTERS = {"entry_points", "find_spec", "getLogger", "init_logger", "startswith"}


class Lost(NamedTuple):
    """`target` is the first part of an import or of a dotted string that does not exist."""

    site: Site
    target: str
    use: Use
    #: What the plugin takes from a missing module.
    used: tuple[str, ...] = ()
    severity: Severity = "error"
    failure: Failure = "ImportError"

    @property
    def kind(self) -> Kind:
        _, colon, name = self.target.partition(":")
        if not colon:
            return Kind.MODULE_MISSING
        return Kind.ATTRIBUTE_MISSING if "." in name else Kind.SYMBOL_MISSING


def report_lost(subject: Subject, kind: Kind) -> Iterator[Finding]:
    """The findings of one kind about imports and dotted strings."""
    for lost in _lost_names(subject):
        if lost.kind == kind:
            finding = replace(_describe(subject, lost), severity=lost.severity)
            yield from subject.report(lost.site, finding, lost.failure)


@remembered()
def _lost_names(subject: Subject) -> list[Lost]:
    found = (*_imports(subject), *_starred(subject), *_strings(subject))
    return [_as_spelled_before(subject, lost) for lost in found]


def missing_module(subject: Subject, module: str, used: tuple[str, ...], use: Use) -> Finding:
    message = f"{subject.release} has no module {module}."
    evidence = (Gone(module, used=used, use=use),)
    return Finding("error", Kind.MODULE_MISSING, message, symbol=module, evidence=evidence)


def missing_symbol(subject: Subject, target: str, use: Use) -> Finding:
    module, _, name = target.partition(":")
    old = subject.before.index.resolve(target) if subject.before else None
    home = subject.now.index.module(module)
    hint = "" if old or not home else did_you_mean(name, home.scope)
    return Finding(
        "error",
        Kind.SYMBOL_MISSING,
        f"{subject.release} has no `{name}` in {module}.{hint}",
        symbol=target,
        evidence=(Gone(target, use=use),),
        cause=old.target if old and old.is_upstream else target,
    )


def missing_member(
    subject: Subject, cls: Symbol, name: str, earlier: str | None, use: Use
) -> Finding:
    """`earlier` is how the earlier release spelled the member, if it had it."""
    target = cls.child_target(name)
    old = subject.before.index.resolve(earlier) if subject.before and earlier else None
    members = {name for base in subject.now.index.mro(cls) for name in base.scope}
    hint = "" if old else did_you_mean(name, members)
    return Finding(
        "error",
        Kind.ATTRIBUTE_MISSING,
        f"{cls.name} has no `{name}` in {subject.release}.{hint}",
        symbol=target,
        evidence=(Gone(target, earlier, use=use),),
        cause=old.target if old else target,
    )


def _describe(subject: Subject, lost: Lost) -> Finding:
    if lost.kind == Kind.MODULE_MISSING:
        return missing_module(subject, lost.target, lost.used, lost.use)
    if lost.kind == Kind.SYMBOL_MISSING:
        return missing_symbol(subject, lost.target, lost.use)
    owner, _, member = lost.target.rpartition(".")
    cls = subject.now.index.resolve(owner)
    assert cls is not None
    return missing_member(subject, cls, member, lost.target, lost.use)


def _as_spelled_before(subject: Subject, lost: Lost) -> Lost:
    """`from a import b` may have meant the module `a.b`."""
    old = subject.before.index.resolve(lost.target) if subject.before else None
    is_module = old and old.kind == "module" and old.target == lost.target.replace(":", ".")
    return lost._replace(target=old.target) if old and is_module else lost


def _imports(subject: Subject) -> Iterator[Lost]:
    for site in subject.sites(ast.Import, ast.ImportFrom):
        for alias, name in zip(getattr(site.node, "names", ()), imported_names(site), strict=True):
            target = name.removesuffix(":*")
            if not re.match(r"vllm\b", target):
                continue
            gone = subject.new_fault(site, partial(_first_missing, target), "ImportError")
            if gone and not _is_supplied(subject, gone):
                is_whole = target == gone
                used = _taken_from(site, alias.asname or alias.name) if is_whole else (alias.name,)
                yield Lost(site, gone, "import", used)


def _first_missing(target: str, tracer: Tracer) -> str | None:
    module, _, name = target.partition(":")
    if tracer.index.resolve(target):
        return None
    return target if name and tracer.index.module(module) else module


def _is_supplied(subject: Subject, target: str) -> bool:
    """Whether the plugin itself puts the name into its module, or the module into `sys.modules`."""
    module, _, name = target.partition(":")
    home = subject.now.index.module(module)
    if home and set_by_plugin(subject.now, home, name):
        return True
    path = target.replace(":", ".")
    spelled = (
        site for word in path.split(".")[1:] for site in subject.now.own_sites("spells", word)
    )
    named = [site for site in spelled if f"{path}.".startswith(f"{string(site.node)}.")]
    if any(map(_is_installed_module, named)):
        return True
    # The name may get to `sys.modules` through a constant and a helper.
    named = [site for site in named if not name or string(site.node) == path]
    is_constant = any(isinstance(site.parent, ast.Assign) and not name for site in named)
    homes = {site.frame.module for site in named if _leads_a_row(site)}
    tables = subject.now.own_sites("reads", "modules") if is_constant or homes else ()
    return any(_is_installed_module(s) for s in tables if is_constant or s.frame.module in homes)


def _leads_a_row(site: Site) -> bool:
    """Whether a string is a table's key, the first of a pair, or a helper's first argument."""
    parent = site.parent
    if isinstance(parent, ast.Call):
        return parent.args[:1] == [site.node] and last_name(parent) not in _IMPORTERS
    if isinstance(parent, ast.Tuple):
        return parent.elts[0] is site.node
    return isinstance(parent, ast.Dict) and site.node in parent.keys


def _is_installed_module(site: Site) -> bool:
    parent = site.parent
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Store) and last_name(parent) == "modules"
    setter = dotted(parent.func) if isinstance(parent, ast.Call) else None
    return setter == "sys.modules.setdefault" or last_name(parent) == "ModuleType"


def _taken_from(site: Site, spelled: str) -> tuple[str, ...]:
    """What the module reads from a missing module, which its successor must provide."""
    nodes = (other.node for other in site.frame.chain[-1].sites)
    read = (n.attr for n in nodes if isinstance(n, ast.Attribute) and dotted(n.value) == spelled)
    return tuple(dict.fromkeys(read))


def _starred(subject: Subject) -> Iterator[Lost]:
    """Names that `import *` used to bring."""
    before, module = subject.before, subject.module
    stars = [module.absolute(b.detail).removesuffix(":*") for b in module.scope.get("*", ())]
    if before is None or not stars or not all(map(subject.now.index.module, stars)):
        return
    for site in subject.sites(ast.Name):
        name = getattr(site.node, "id", "")
        is_global = subject.now.reaching(site.node, site.frame)[0] is None  # type: ignore[arg-type]
        if is_global and not subject.now.index.name_in(module, name):
            for star in stars:
                old = before.index.resolve(f"{star}:{name}")
                if old and old.is_upstream:
                    home = star if star.startswith("vllm") else old.target.partition(":")[0]
                    yield Lost(site, f"{home}:{name}", "read", failure="AttributeError")
                    break


def _strings(subject: Subject) -> Iterator[Lost]:
    for site, text in _dotted_strings(subject):
        gone = subject.new_fault(site, partial(_missing_part, text), "ImportError")
        if not gone or _is_supplied(subject, gone):
            continue
        user = site.node if isinstance(site.node, ast.Call) else site.parent
        is_class = ":" in text or text.rpartition(".")[2].lstrip("_")[:1].isupper()
        existed = subject.before and not _missing_part(text, subject.before)
        if not (existed or is_class or last_name(user) in _IMPORTERS):
            continue
        # A string that is only compared with, or looked up, just stops matching.
        is_read = last_name(user) == "modules" and isinstance(getattr(user, "ctx", None), ast.Load)
        is_key = isinstance(user, (ast.Compare, ast.Subscript)) or last_name(user) == "get"
        is_stray = not existed and not isinstance(user, (ast.Call, ast.Assign, ast.Return))
        is_mild = (is_key and not is_read) or is_stray or _is_one_of_several(subject, site)
        target, used = _split(subject, text, gone)
        used = used or _taken_from_result(site)
        yield Lost(site, target, "string", used, "warning" if is_mild else "error")


def _dotted_strings(subject: Subject) -> Iterator[tuple[Site, str]]:
    for site in subject.sites(ast.Constant):
        text = string(site.node) or ""
        if _DOTTED.fullmatch(text) and last_name(site.parent) not in _NOT_IMPORTERS:
            yield site, text
    for site in subject.sites(ast.Call):  # A name that is put together where it is imported.
        given = getattr(site.node, "args", [])[:1] if last_name(site.node) in _IMPORTERS else []
        for built in (node for node in given if isinstance(node, (ast.JoinedStr, ast.BinOp))):
            if _DOTTED.fullmatch(text := literals.text(subject.now, built, site.frame) or ""):
                yield site, text


def _is_one_of_several(subject: Subject, site: Site) -> bool:
    """Whether a string is in a list of places to try, and the module catches failed imports."""
    is_listed = isinstance(site.parent, (ast.List, ast.Set, ast.Tuple))
    return is_listed and any(
        facts.sites_of(subject.module, "reads", word)
        for word in ("ImportError", "ModuleNotFoundError", "find_spec", "modules")
    )


def _taken_from_result(site: Site) -> tuple[str, ...]:
    targets = getattr(site.statement, "targets", [])
    return _taken_from(site, dotted(targets[0]) or "") if targets else ()


def _missing_part(text: str, tracer: Tracer) -> str | None:
    target, symbol = resolve_dotted(tracer.index, text)
    return None if symbol else target


def _split(subject: Subject, text: str, gone: str) -> tuple[str, tuple[str, ...]]:
    """Without a colon, only the earlier release can tell where the module's name ends."""
    spelled = resolve_dotted(subject.before.index, text)[0] if subject.before else text
    module, _, name = spelled.partition(":")
    if subject.now.index.module(module) is None and (name or subject.before):
        return module, (name.partition(".")[0],) if name else ()
    return gone, ()
