"""Give an override or a replacement the parameters, or the name, that upstream's now has."""

import ast
import builtins
from collections.abc import Iterator, Sequence
from functools import partial

import libcst as cst

from hpu_patches.analysis import Module, Parameter, Signature, Symbol
from hpu_patches.analysis.syntax import last_name, parse_expression
from hpu_patches.repair import keywords
from hpu_patches.repair.edits import calls, parameters
from hpu_patches.repair.edits.source import Source, Sources, dotted
from hpu_patches.rules.evidence import Evidence, Gone, UnfitOverride


def take_parameters(
    sources: Sources, unfit: UnfitOverride, others: Sequence[UnfitOverride]
) -> bool:
    index = sources.index
    translation = keywords.for_override(sources.lineage, unfit)
    located = sources.function(translation.target) if translation else None
    theirs = index.resolve(unfit.theirs) if unfit.theirs else None
    upstream = index.caller_signature(theirs) if theirs else None
    if not (translation and located and theirs and upstream):
        return False
    (source, function), ours = located, translation.target
    if function in sources.gained:
        return True
    signature = index.signature(ours)
    assert signature is not None and ours.module is not None
    renames = {name: found.target for name, found in translation.lost.items() if found.target}
    kept = tuple(p._replace(name=renames.get(p.name, p.name)) for p in signature.parameters)
    mine = Signature(kept).bound() if unfit.is_bound else Signature(kept)
    same = [other for other in others if other.ours == unfit.ours]
    added = _to_add(sources, same, mine, upstream)
    fitted = parameters.extended(mine, upstream, added)
    # A parameter that upstream has replaced with a different one needs new code, not a new name.
    is_replaced = any(s.candidates and not s.target for s in translation.lost.values())
    if (
        is_replaced
        or fitted is None
        or not (added or renames)
        or not _is_sound(fitted, same, added)
    ):
        return False
    if any(
        new in _names_in(source, function) for new in (*renames.values(), *(p.name for p in added))
    ):
        return False
    if not _rename_parameters(source, function, renames):
        return False
    is_annotated = any(parameter.annotation for parameter in signature.parameters)
    spelled = [
        p._replace(annotation=_annotation(ours.module, p) if is_annotated else None) for p in added
    ]
    source.change(function, partial(parameters.inserted, spelled, fitted, unfit.is_bound))
    sources.gained[function] = names = [parameter.name for parameter in added]
    delegations = list(_delegations(sources, source, function, ours, theirs, others))
    for call in delegations:
        calls.forward(source, call, names)
    for name, found in translation.lost.items():
        if found.target and not found.sure:
            sources.review(source, function, found.about(f"`{name}`", "`{}`"))
    if names and not delegations:
        listed = ", ".join(f"`{name}`" for name in names)
        sources.review(
            source, function, f"{ours.qualname} now takes {listed}, and may have to act on that."
        )
    return True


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
    alike = (e for e in evidence if isinstance(e, Gone) and e.earlier == gone.earlier)
    renamed_in = {item.spot.file for item in alike if item.spot}
    uses = [node for node in source.nodes(cst.Attribute) if node.attr.value == ours.name]
    if any(
        module.path not in renamed_in for module in sources.index.mentioning("reads", ours.name)
    ):
        return False
    if not all(dotted(use.value) in ("self", "cls") or _is_super(use.value) for use in uses):
        return False
    cls = source.parents[source.parents[function]]
    for node in (function.name, *(use.attr for use in uses if cls in source.ancestors(use))):
        source.rename(node, name)
    sources.review_successor(source, function, ours.name, found)
    return True


def _to_add(
    sources: Sources, unfit: Sequence[UnfitOverride], mine: Signature, upstream: Signature
) -> list[Parameter]:
    """Upstream's parameters that are new or that its calls pass, and that nothing here takes."""
    old = sources.lineage.old
    earlier = old.resolve(unfit[0].earlier) if unfit[0].earlier else None
    was = old.caller_signature(earlier) if earlier else None
    passed = [call for item in unfit for call in item.calls]
    reach = 0 if mine.has("*") else max((call.positional for call in passed), default=0)
    wanted = {p.name for p in upstream.positional[len(mine.positional) : reach]}
    wanted |= {p.name for p in upstream.positional[:reach] if was and not was.get(p.name)}
    if not mine.has("**"):
        wanted |= {name for call in passed for name in call.keywords}
        wanted |= {name for name in upstream.names if was and not was.get(name)}
    return [p for p in upstream.parameters if p.name in wanted and not mine.get(p.name)]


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


def _rename_parameters(source: Source, function: cst.FunctionDef, renames: dict[str, str]) -> bool:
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
    index = sources.index
    assert ours.module is not None
    for call in source.nodes(cst.Call, function.body):
        callee = None
        if isinstance(call.func, cst.Attribute) and _is_super(call.func.value):
            if call.func.attr.value == ours.name and ours.owner:
                callee = index.inherited(index.mro(ours.owner)[1:], ours.name)
                # The base may be one that has moved, and that another edit imports anew.
                callee = theirs if callee and callee.kind == "unknown" else callee
        elif name := dotted(call.func):
            callee = index.name_in(ours.module, name)
            if callee and callee.kind == "variable":  # A saved original.
                is_saved = last_name(getattr(callee.node, "value", None)) == theirs.name
                callee = theirs if is_saved else None
        is_next = callee and any(
            o.ours == callee.target != ours.target and o.theirs == theirs.target for o in others
        )
        if callee == theirs or is_next:
            yield call


def _is_super(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Call) and dotted(node.func) == "super"
