"""Overrides of methods that vLLM has dropped, and so no longer calls."""

import ast
from collections.abc import Iterator

from hpu_patches.rules.code.analysis import Analysis, is_upstream, upstream_bases
from hpu_patches.rules.code.stand_ins import StandIn
from hpu_patches.rules.evidence import Gone
from hpu_patches.rules.findings import Finding


def unused_overrides(analysis: Analysis) -> Iterator[Finding]:
    for stand_in in analysis.stand_ins if analysis.before else ():
        earlier = analysis.earlier_stand_ins.get(stand_in.key)
        old, name = earlier.theirs if earlier else None, stand_in.name
        if not (old and is_upstream(old) and stand_in.is_override) or is_upstream(stand_in.theirs):
            continue
        bases = upstream_bases(analysis.now, stand_in.owner)
        if not bases or name.startswith("__") or _is_still_called(analysis, stand_in):
            continue
        message = (
            f"{bases[0].name} has no `{name}` in {analysis.release}, so nothing calls "
            f"{stand_in.ours.qualname}."
        )
        gone = Gone(stand_in.ours.target, old.target, use="override")
        finding = Finding(
            "warning", "override-unused", message, symbol=old.target, evidence=(gone,)
        )
        yield analysis.at(stand_in.site, finding)


def _is_still_called(analysis: Analysis, stand_in: StandIn) -> bool:
    name = stand_in.name
    if name == "forward":
        return stand_in.theirs is not None
    if any(
        getattr(site.node, "attr", None) == name and site.frame.qualname != stand_in.ours.qualname
        for site in analysis.sites(ast.Attribute)
    ):
        return True
    uses = rf"""(?<!self)(?<!super\(\))\.{name}\b|["']{name}["']"""
    return bool(analysis.now.vllm.matching(name, uses))
