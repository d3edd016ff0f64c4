"""Give an override or a replacement the parameters, or the name, that upstream's now has."""

import ast
import builtins
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import libcst as cst

from hpu_patches.analysis import Index, Module, Parameter, Signature, Symbol
from hpu_patches.analysis.syntax import last_name, parse_expression
from hpu_patches.repair import keywords
from hpu_patches.repair.edits import calls, parameters
from hpu_patches.repair.edits.source import Refitting, Source, Sources, dotted
from hpu_patches.rules.evidence import Evidence, Gone, UnfitOverride


def take_parameters(
    sources: Sources, unfit: UnfitOverride, others: Sequence[UnfitOverride]
) -> bool:
    translation = keywords.for_override(sources.lineage, unfit)
    located = sources.function(translation.target) if translation else None
    theirs = sources.index.resolve(unfit.theirs) if unfit.theirs else None
    if not (translation and located and theirs):
        return False
    (source, function), ours = located, translation.target
    if function in sources.gained:
        return True
    change = _refitting(sources, translation, theirs, [o for o in others if o.ours == unfit.ours])
    if change is None or not _change_header(source, function, change):
        return False
    sources.gained[function] = names = [parameter.name for parameter in _added(change)]
    sources.refittings.append(change)
    delegations = list(_delegations(sources, source, function, ours, theirs, others))
    for call in delegations:
        calls.forward(source, call, names)
    _review(sources, source, function, translation, [] if delegations else names)
    return True


def _refitting(
    sources: Sources, translation: keywords.Translation, theirs: Symbol, unfit: list[UnfitOverride]
) -> Refitting | None:
    """The parameters with which a function would take every call, if there are such."""
    ours, is_bound = translation.target, unfit[0].is_bound
    signature, upstream = sources.index.signature(ours), sources.index.caller_signature(theirs)
    # A parameter that upstream has replaced with a different one needs new code, not a new name.
    is_replaced = any(s.candidates and not s.target for s in translation.lost.values())
    if signature is None or upstream is None or is_replaced:
        return None
    was = signature.bound() if is_bound else signature
    renames = {name: found.target for name, found in translation.lost.items() if found.target}
    mine = Signature(tuple(p._replace(name=renames.get(p.name, p.name)) for p in was.parameters))
    added = _to_add(sources, unfit, mine, upstream)
    fitted = parameters.extended(mine, upstream, added)
    if fitted is None or not (added or renames) or not _is_sound(fitted, unfit, added):
        return None
    return Refitting(ours, was, fitted, renames, is_bound)


def _added(change: Refitting) -> list[Parameter]:
    kept = {change.renames.get(p.name, p.name) for p in change.was.parameters}
    return [parameter for parameter in change.now.parameters if parameter.name not in kept]


def _change_header(source: Source, function: cst.FunctionDef, change: Refitting) -> bool:
    added, module = _added(change), change.function.module
    assert module is not None
    new_names = {*change.renames.values(), *(parameter.name for parameter in added)}
    if new_names & _names_in(source, function) or not _rename_parameters(
        source, function, change.renames
    ):
        return False
    is_annotated = any(parameter.annotation for parameter in change.was.parameters)
    spelled = [
        p._replace(annotation=_annotation(module, p) if is_annotated else None) for p in added
    ]
    source.change(function, partial(parameters.inserted, spelled, change.now, change.is_bound))
    return True


def _review(
    sources: Sources,
    source: Source,
    function: cst.FunctionDef,
    translation: keywords.Translation,
    unused: list[str],
) -> None:
    for name, found in translation.lost.items():
        if found.target and not found.sure:
            sources.review(source, function, found.about(f"`{name}`", "`{}`"))
    if unused:
        listed, name = ", ".join(f"`{name}`" for name in unused), translation.target.qualname
        sources.review(source, function, f"{name} now takes {listed}, and may have to act on that.")


def rename_method(sources: Sources, gone: Gone, evidence: Sequence[Evidence]) -> bool:
    """Rename an override and the calls on `self`, unless other code may call it too."""
    found, ours = (
        sources.lineage.of(gone.earlier or gone.target),
        sources.index.resolve(gone.target),
    )
    located = sources.function(ours)
    if not (found.replacement and ours and located):
        return False
    (source, function), name = located, found.replacement.rpartition(".")[2]
    uses = [node for node in source.nodes(cst.Attribute) if node.attr.value == ours.name]
    if _is_read_elsewhere(sources, gone, ours.name, evidence):
        return False
    if not all(dotted(use.value) in ("self", "cls") or _is_super(use.value) for use in uses):
        return False
    cls = source.parents[source.parents[function]]
    for node in (function.name, *(use.attr for use in uses if cls in source.ancestors(use))):
        source.rename(node, name)
    sources.review_successor(source, function, ours.name, found)
    return True


def _is_read_elsewhere(
    sources: Sources, gone: Gone, name: str, evidence: Sequence[Evidence]
) -> bool:
    alike = (e for e in evidence if isinstance(e, Gone) and e.earlier == gone.earlier)
    renamed_in = {item.spot.file for item in alike if item.spot}
    return any(module.path not in renamed_in for module in sources.index.mentioning("reads", name))


def _to_add(
    sources: Sources, unfit: Sequence[UnfitOverride], mine: Signature, upstream: Signature
) -> list[Parameter]:
    """Upstream's parameters that are new or that its calls pass, and that nothing here takes."""
    new = _new_in(upstream, sources.lineage.old, unfit[0].earlier)
    passed = [call for item in unfit for call in item.calls]
    reach = 0 if mine.has("*") else max((call.positional for call in passed), default=0)
    wanted = {p.name for p in upstream.positional[len(mine.positional) : reach]}
    wanted |= {p.name for p in upstream.positional[:reach] if p.name in new}
    if not mine.has("**"):
        wanted |= {name for call in passed for name in call.keywords}
        wanted |= new
    return [p for p in upstream.parameters if p.name in wanted and not mine.get(p.name)]


def _new_in(upstream: Signature, old: Index, target: str | None) -> set[str]:
    earlier = old.resolve(target) if target else None
    was = old.caller_signature(earlier) if earlier else None
    return {name for name in upstream.names if was and not was.get(name)}


def _is_sound(fitted: Signature, unfit: Sequence[UnfitOverride], added: list[Parameter]) -> bool:
    """Every call fits, and each default means in the plugin's file what it does in vLLM's."""
    defaults = (parse_expression(p.default) for p in added if p.default)
    if any(isinstance(node, ast.Name) for d in defaults if d for node in ast.walk(d)):
        return False
    return not any(fitted.check(call) for item in unfit for call in item.calls)


def _names_in(source: Source, function: cst.FunctionDef) -> set[str]:
    """The variables that a function uses, which a new parameter must not hide."""
    return {
        node.value
        for node in source.nodes(cst.Name, function)
        if node not in (getattr(source.parents[node], key, None) for key in ("attr", "keyword"))
    }


def _rename_parameters(
    source: Source, function: cst.FunctionDef, renames: Mapping[str, str]
) -> bool:
    planned = []
    for parameter in source.nodes(cst.Param, function.params):
        if new := renames.get(parameter.name.value):
            uses = source.uses(parameter, parameter.name.value)
            if uses is None:
                return False
            planned += [(node, new) for node in (parameter.name, *uses)]
    for node, new in planned:
        source.rename(node, new)
    return True


def _annotation(module: Module, parameter: Parameter) -> str | None:
    """Upstream's annotation, if the plugin's module has the names that it is made of."""
    node = parse_expression(parameter.annotation or "")
    names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} if node else set()
    bound = {
        name
        for name, found in module.scope.items()
        if found[0].kind == "import" and not found[0].conditions
    }
    is_known = names and all(name in bound or hasattr(builtins, name) for name in names)
    return parameter.annotation if is_known else None


def _delegations(
    sources: Sources,
    source: Source,
    function: cst.FunctionDef,
    ours: Symbol,
    theirs: Symbol,
    others: Sequence[UnfitOverride],
) -> Iterator[cst.Call]:
    """The calls by which a function hands its work to the one that it stands in for."""
    heirs = {o.ours for o in others if o.theirs == theirs.target} - {ours.target}
    for call in source.nodes(cst.Call, function.body):
        callee = _callee(sources.index, call, ours, theirs)
        if callee and (callee == theirs or callee.target in heirs):
            yield call


def _callee(index: Index, call: cst.Call, ours: Symbol, theirs: Symbol) -> Symbol | None:
    if isinstance(call.func, cst.Attribute) and _is_super(call.func.value):
        if call.func.attr.value != ours.name or ours.owner is None:
            return None
        callee = index.inherited(index.mro(ours.owner)[1:], ours.name)
        # The base may be one that has moved, and that another edit imports anew.
        return theirs if callee and callee.kind == "unknown" else callee
    name = dotted(call.func) or ""
    if ours.owner and name.startswith("self."):
        callee = index.own_member(ours.owner, name.removeprefix("self."))
    else:
        callee = index.name_in(ours.module, name) if name and ours.module else None
    if callee and callee.kind == "variable":  # A saved original.
        return theirs if last_name(getattr(callee.node, "value", None)) == theirs.name else None
    return callee


def _is_super(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Call) and dotted(node.func) == "super"
