"""Check vLLM's own calls of a function whose parameters an `edit` has changed."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol, uses
from hpu_patches.analysis.relations.callees import callees
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.contracts.edits import header_changes
from hpu_patches.definitions.functions import Header
from hpu_patches.rules.call_mismatch import explain
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind

# A name such as `forward` is in hundreds of files, and there only its own file is read.
_MAX_FILES = 40


def check(context: Context, tracer: Tracer) -> Iterator[Finding]:
    for entry in context.entries:
        texts = context.rewriting.revised.get(entry.id)
        changes = filter(None, header_changes(*texts)) if texts else ()
        if not any(_may_break_calls(change.old, change.new) for change in changes):
            continue
        target = tracer.index.resolve(entry.target)
        for cause, note in _unfit_calls(target, context, tracer) if target else ():
            message = f"After the edit, a call of {entry.target_ref.qualname} fails: it {cause}."
            place = entry.file, entry.line_of("edits"), entry.id, entry.target
            advice = "Give the caller an edit too."
            yield Finding(
                "error", Kind.CALL_MISMATCH, message, *place, notes=(note,), advice=advice
            )


def _unfit_calls(target: Symbol, context: Context, tracer: Tracer) -> Iterator[tuple[str, Note]]:
    """A call in new lines is left to the check of those."""
    called = target.owner if target.owner and target.name == "__init__" else target
    modules = tracer.vllm.holding(called.name)
    if len(modules) > _MAX_FILES:
        modules = [module for module in modules if module is target.module]
    for site in uses.calls(modules, called.name):
        module = site.frame.module
        authors = context.rewriting.authors.get(module.name, [])
        if any(authors[site.line - 1 : getattr(site.node, "end_lineno", site.line)]):
            continue
        found = callees(tracer, site)
        callee = found[0] if len(found) == 1 else None
        if callee and callee.mismatch and not callee.is_guess and callee.symbol in (target, called):
            note = Note("caller", f"{module.file}:{site.line}", site.text)
            yield explain(callee.mismatch, callee.signature), note


def _may_break_calls(old: Header, new: Header) -> bool:
    def shape(header: Header) -> list[object]:
        arguments = header.args
        names = [node.arg for node in ast.iter_child_nodes(arguments) if isinstance(node, ast.arg)]
        return [names, len(arguments.defaults), list(map(bool, arguments.kw_defaults))]

    return shape(old) != shape(new)
