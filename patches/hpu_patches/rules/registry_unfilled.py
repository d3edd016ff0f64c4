"""registry-unfilled: vLLM has a new table of platforms, with no row for an out-of-tree one.

    _POSSIBLE_FP8_KERNELS[PlatformEnum.OOT] = [Ours]   # vLLM 0.20 adds _POSSIBLE_FP8_BLOCK_KERNELS

It is a warning, given to a plugin that fills other such tables: whatever needs a kernel from the
new one will not load.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.platform_tables import OUT_OF_TREE, tables_without_out_of_tree
from hpu_patches.analysis.syntax import dotted
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    site = next(_registrations(subject), None)
    if site is None or before is None:
        return
    known = tables_without_out_of_tree(before)
    tables = [
        table
        for name, table in tables_without_out_of_tree(now).items()
        if name not in known
        and not any(name in entry.target for entry in subject.context.entries)
        and not (any(now.own_sites("reads", name)) or any(now.own_sites("spells", name)))
    ]
    if tables:
        finding = Finding(
            "warning",
            Kind.REGISTRY_UNFILLED,
            f"{subject.release} looks the platform up in {listed(t.name for t in tables)}, "
            f"new and with no {OUT_OF_TREE} key. What needs a kernel from there will not load.",
            symbol=tables[0].target,
            notes=tuple(Note.at("upstream", table, table.name) for table in tables),
            advice="Register a kernel in each table that the plugin should support.",
        )
        yield from subject.report(site, finding)


def _registrations(subject: Subject) -> Iterator[Site]:
    """Where the module fills such a table, or defines a kernel that an entry puts into one."""
    for site in subject.sites(ast.Attribute):
        is_key = isinstance(site.parent, (ast.Subscript, ast.Call))
        if is_key and (dotted(site.node) or "").endswith(OUT_OF_TREE):
            yield site
    entries = (e for e in subject.context.entries if e.kind in ("linear_kernel", "platform_table"))
    kernels = {getattr(entry, "impl", None) for entry in entries}
    yield from (site for site, _, cls in subject.subclasses if cls.target in kernels)
