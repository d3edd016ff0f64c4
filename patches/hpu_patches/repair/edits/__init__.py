"""Edits to a plugin's source that move it to a release, with its layout and comments kept.

Importing this package loads LibCST, which is slow, so only `verify --diff` does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpu_patches.repair.advice import evidence_of, names_used
from hpu_patches.repair.edits import calls, constructors, imports, names, overrides, own_calls
from hpu_patches.repair.edits.rewriter import rewritten
from hpu_patches.repair.edits.source import Sources
from hpu_patches.repair.successors import Lineage
from hpu_patches.rules.context import Context
from hpu_patches.rules.evidence import Evidence, Gone, UnfitCall, UnfitOverride, Unset
from hpu_patches.rules.findings import Finding


@dataclass(frozen=True)
class Edits:
    files: dict[Path, bytes]
    #: What a person should check, by file and line of the source as it is now.
    reviews: list[tuple[Path, int, str]]
    #: The findings that have a place at which no edit could be made.
    remaining: list[Finding]
    #: The files that could not be edited at all, each with the cause.
    refused: dict[Path, str]


def edits_for(context: Context, lineage: Lineage, findings: Sequence[Finding]) -> Edits:
    sources = Sources(lineage)
    evidence = list(dict.fromkeys(item for f in findings for item in evidence_of(context, f)))
    unfit = [item for item in evidence if isinstance(item, UnfitOverride)]
    # Overrides come first, since the other edits may use the parameters that they gain.
    done: dict[Evidence, bool] = {o: overrides.take_parameters(sources, o, unfit) for o in unfit}
    for change in sources.refittings:
        own_calls.refit(sources, change)
    done |= {item: _edit(sources, item, evidence) for item in evidence if item not in done}
    remaining = [f for f in findings if not (f.evidence and all(done[e] for e in f.evidence))]
    files = {}
    for source in sources.changed():
        with sources.handling(source.path):
            files[source.path] = rewritten(source)
    remaining += [f for f in findings if f.file in sources.refused and f not in remaining]
    return Edits(files, sorted(set(sources.reviews)), remaining, sources.refused)


def _edit(sources: Sources, item: Evidence, evidence: Sequence[Evidence]) -> bool:
    if isinstance(item, UnfitCall):
        return calls.fit_call(sources, item)
    if isinstance(item, Unset):
        return constructors.set_attribute(sources, item)
    assert isinstance(item, Gone)
    if item.use == "override":
        return overrides.rename_method(sources, item, evidence)
    if item.use == "import":
        return imports.redirect(sources, item, names_used(evidence, item.target))
    return item.use not in ("op", "entry") and names.respell(sources, item)
