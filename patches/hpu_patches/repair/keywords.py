"""Which keywords to rename or drop, so that a call fits the definition that it reaches."""

from dataclasses import dataclass, field, replace

from hpu_patches.analysis import Arguments, Index, Signature, Symbol
from hpu_patches.repair.successors import renamed_parameters
from hpu_patches.rules.evidence import UnfitCall, UnfitOverride


@dataclass
class Translation:
    """What must happen to the keywords of calls that reach `target`."""

    target: Symbol
    rename: dict[str, str] = field(default_factory=dict)
    drop: list[str] = field(default_factory=list)
    #: Whether the calls fit once that is done.
    suffices: bool = False

    def applied(self, call: Arguments) -> Arguments:
        kept = (self.rename.get(name, name) for name in call.keywords if name not in self.drop)
        return replace(call, keywords=tuple(kept))


def caller_signature(index: Index, symbol: Symbol | None) -> Signature | None:
    """The parameters that a caller fills, on an instance if this is a method."""
    signature = index.signature(symbol) if symbol else None
    if symbol is None or signature is None or symbol.kind != "function":
        return signature
    is_bound = symbol.owner and "staticmethod" not in symbol.decorators
    return signature.bound() if is_bound else signature


def for_call(old: Index, new: Index, call: UnfitCall) -> Translation | None:
    callee = new.resolve(call.callee)
    was = caller_signature(old, old.resolve(call.earlier or call.callee))
    now = new.signature(callee) if callee else None
    if not (callee and was and now):
        return None
    now = now.bound() if call.is_bound else now
    passed = call.arguments.keywords
    text = callee.module.text if callee.module else ""
    renames = renamed_parameters(was.parameters, now.parameters, text)
    found = Translation(callee, {name: renames[name] for name in passed if name in renames})
    found.drop = [n for n in passed if was.get(n) and not now.get(n) and n not in renames]
    is_tuple = any(base.name == "NamedTuple" for base in new.mro(callee))
    found.suffices = not (call.is_shifted or is_tuple or now.check(found.applied(call.arguments)))
    return found


def for_override(old: Index, new: Index, override: UnfitOverride) -> Translation | None:
    target = new.resolve(override.ours)
    ours = new.signature(target) if target else None
    now = caller_signature(new, new.resolve(override.theirs)) if override.theirs else None
    if not (target and ours and now and override.calls):
        return None
    ours = ours.bound() if override.is_bound else ours
    was = caller_signature(old, old.resolve(override.earlier)) if override.earlier else None
    mismatches = filter(None, map(ours.check, override.calls))
    refused = dict.fromkeys(name for mismatch in mismatches for name in mismatch.unexpected)
    renames = renamed_parameters(was.parameters, now.parameters) if was else {}
    found = Translation(target, {b: a for a, b in renames.items() if b in refused and ours.get(a)})
    found.drop = [name for name in refused if name not in found.rename]
    # What upstream cannot do without, the plugin's version of it cannot either.
    is_needed = any(getattr(now.get(name), "required", True) for name in found.drop)
    found.suffices = not is_needed and not any(ours.check(found.applied(c)) for c in override.calls)
    return found
