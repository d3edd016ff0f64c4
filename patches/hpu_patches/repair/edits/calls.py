"""Make a call fit again: rename and drop keywords, and name the arguments that have shifted."""

from dataclasses import replace
from functools import partial

import libcst as cst

from hpu_patches.analysis import Mismatch, Signature
from hpu_patches.repair import keywords
from hpu_patches.repair.edits import commas
from hpu_patches.repair.edits.source import Source, Sources
from hpu_patches.repair.successors import Successor
from hpu_patches.rules.evidence import UnfitCall

_EQUALS = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def fit_call(sources: Sources, call: UnfitCall) -> bool:
    source = sources.file(call.spot.file) if call.spot else None
    node = source.at(call.spot, cst.Call) if source and call.spot else None
    was = _signature(sources, call, is_old=True)
    now = _signature(sources, call, is_old=False)
    if not (source and node and was and now):
        return False
    named = _displaced(node, call, was, now)
    if named is None:
        return False
    written = {arg.keyword.value: arg for arg in node.args if arg.keyword} | named
    translation = _translation(sources, call, list(named))
    if translation and not _can_be_made(translation, written):
        return False
    for name, arg in named.items():
        source.change(arg, partial(as_keyword, name))
    if translation is None:
        return True
    _translate(sources, source, node, translation, written)
    return not translation.rest or _can_be_forwarded(
        sources, source, node, translation.rest.missing
    )


def _translation(
    sources: Sources, call: UnfitCall, named: list[str]
) -> keywords.Translation | None:
    """What else must happen to a call, once these positional arguments are passed by name."""
    given = call.arguments
    shape = replace(
        given, positional=given.positional - len(named), keywords=(*named, *given.keywords)
    )
    return next(iter(keywords.for_call(sources.lineage, replace(call, arguments=shape))), None)


def _can_be_made(translation: keywords.Translation, written: dict[str, cst.Arg]) -> bool:
    rest = translation.rest or Mismatch()
    is_spelled = written.keys() >= {*translation.rename, *translation.drop}
    return is_spelled and not (rest.unexpected or rest.repeated or rest.surplus)


def _translate(
    sources: Sources,
    source: Source,
    node: cst.Call,
    translation: keywords.Translation,
    written: dict[str, cst.Arg],
) -> None:
    drop = translation.drop
    for name, new in translation.rename.items():
        source.change(written[name], partial(as_keyword, new))
        _review_rename(sources, source, written[name], name, translation.of_renamed(name))
    for name in drop:
        sources.review(source, written[name], f"`{name}` is no longer passed.")
    if dropped := sorted((node.args.index(written[name]) for name in drop), reverse=True):
        # An override may have added an argument by now, but only after those that were there.
        source.changes[node].insert(0, partial(_without, dropped))


def forward(source: Source, call: cst.Call, names: list[str], value: str | None = None) -> None:
    """Have a call pass on the parameters of these names, or else pass `value` for each."""
    source.change(call, partial(_passing, names, value))


def _signature(sources: Sources, call: UnfitCall, *, is_old: bool) -> Signature | None:
    index = sources.lineage.old if is_old else sources.lineage.new
    symbol = index.resolve((is_old and call.earlier) or call.callee)
    signature = index.signature(symbol) if symbol else None
    return signature.bound() if signature and call.is_bound else signature


def _displaced(
    node: cst.Call, call: UnfitCall, was: Signature, now: Signature
) -> dict[str, cst.Arg] | None:
    """The positional arguments that must now be passed by name. None if that cannot be done."""
    count = call.arguments.positional
    if (
        not call.is_shifted
        and (count <= len(now.positional) or now.has("*"))
        and not _is_short(call, now)
    ):
        return {}
    args = [arg for arg in node.args if not arg.keyword and arg.star != "**"]
    old_names, new_names = [p.name for p in was.positional], [p.name for p in now.positional]
    if len(args) != count or count > len(old_names) or any(arg.star for arg in args):
        return None if call.is_shifted else {}
    first = next(
        (at for at in range(count) if old_names[at : at + 1] != new_names[at : at + 1]), count
    )
    return dict(zip(old_names[first:count], args[first:], strict=True))


def _is_short(call: UnfitCall, now: Signature) -> bool:
    mismatch = now.check(call.arguments)
    return bool(mismatch and (mismatch.missing or mismatch.repeated))


def _review_rename(
    sources: Sources, source: Source, arg: cst.Arg, name: str, found: Successor
) -> None:
    if not found.sure:
        sources.review(source, arg, found.about(f"`{name}`", "`{}`"))


def _can_be_forwarded(
    sources: Sources, source: Source, call: cst.Call, missing: tuple[str, ...]
) -> bool:
    """What the callee newly needs may be what the function around the call newly takes."""
    function = next((f for f in source.ancestors(call) if isinstance(f, cst.FunctionDef)), None)
    if function is None or not set(missing) <= set(sources.gained.get(function, ())):
        return False
    forward(source, call, list(missing))
    return True


def as_keyword(name: str, arg: cst.Arg) -> cst.Arg:
    return arg.with_changes(keyword=cst.Name(name), equal=arg.equal if arg.keyword else _EQUALS)


def _without(positions: list[int], call: cst.Call) -> cst.Call:
    args = list(call.args)
    for position in positions:
        args = commas.without(args, position)
    opening = call.whitespace_before_args if args else cst.SimpleWhitespace("")
    return call.with_changes(args=args, whitespace_before_args=opening)


def _passing(names: list[str], value: str | None, call: cst.Call) -> cst.Call:
    args = list(call.args)
    for name in names:
        if not any(arg.keyword and arg.keyword.value == name for arg in args):
            position = next((at for at, arg in enumerate(args) if arg.star == "**"), len(args))
            new = cst.Arg(cst.Name(value or name), cst.Name(name), _EQUALS)
            args = commas.with_item(args, position, new, call.whitespace_before_args)
    return call.with_changes(args=args)
