"""Put a change's entries together as an overlay, and check it as `verify` would."""

import ast
import graphlib
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hpu_patches.definitions.unbound import unbound_names
from hpu_patches.errors import ManifestError, printable
from hpu_patches.manifest import load_manifest
from hpu_patches.repair.backport.carrier import Carrier, Draft
from hpu_patches.repair.backport.changes import Change
from hpu_patches.repair.backport.rendering import render
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_entries
from hpu_patches.rules.kinds import Kind
from hpu_patches.versions import ANY_RELEASE


@dataclass
class Backport:
    """`overlay` is the file's text. It is empty if there are obstacles, or no entries."""

    entries: list[dict[str, Any]] = field(default_factory=list)
    overlay: str = ""
    obstacles: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def backport(change: Change, context: Context) -> Backport:
    carrier = Carrier(context)
    for fix in change.files:
        carrier.carry(fix)
    if obstacles := list(dict.fromkeys([*change.obstacles, *carrier.obstacles])):
        return Backport(obstacles=obstacles)
    if not carrier.drafts:
        return Backport()
    try:
        _settle(carrier, _with_overlay(context, _rendered(carrier.drafts, change, context)[1]))
        entries, text = _rendered(carrier.drafts, change, context)
        findings = list(check_entries(_with_overlay(context, text)))
    except ManifestError as error:
        return Backport(obstacles=[fault.message for fault in error.faults])
    result = Backport(notes=[*change.notes, *carrier.notes])
    targets = {entry["id"]: entry["target"] for entry in entries}
    for finding in findings:
        is_half = finding.severity == "error" or finding.kind == Kind.TARGET_CONSUMED
        lines = result.obstacles if is_half else result.notes
        lines.append(f"{targets.get(finding.entry, change.name)}: {finding.message}")
    return result if result.obstacles else replace(result, entries=entries, overlay=text)


def _settle(carrier: Carrier, trial: Context) -> None:
    """Decide what can be seen only with every entry made: missing imports, and members in use."""
    rewriting = trial.rewriting
    for file in rewriting.files:
        original = rewriting.original.file(file.module)
        known = {name for name, _ in unbound_names(original)} if original else set()
        for name in dict.fromkeys(name for name, _ in unbound_names(file) if name not in known):
            carrier.bring_import(name, file.module)
    for draft in [draft for draft in carrier.drafts if draft.keys["action"] == "remove"]:
        if _is_still_used(draft, trial):
            carrier.drafts.remove(draft)
            carrier.notes.append(f"{draft.part.label} stays, since the release may still use it.")


def _is_still_used(draft: Draft, trial: Context) -> bool:
    """Whether code reads a member that nothing would stand in for. `hasattr` must see it go."""
    name, tree = draft.part.name, trial.rewriting.tree
    if tree.exists(draft.target) or name.startswith("__"):
        return False
    modules = trial.rewritten_index.packages["vllm"].holding(name)
    is_read = any(f".{name}" in module.text for module in modules)
    return is_read and not any(f'"{name}"' in module.text for module in modules)


def _with_overlay(context: Context, text: str) -> Context:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "overlay.yaml")
        path.write_text(text, encoding="utf-8")
        return replace(context, manifest=load_manifest(None, [path]))


def _rendered(
    drafts: list[Draft], change: Change, context: Context
) -> tuple[list[dict[str, Any]], str]:
    version = context.release.known_version
    shared = {
        "vllm": f">={version}" if version else ANY_RELEASE,
        "phase": "register",
        "reason": printable(change.title).strip() or change.name,
        **({"upstream": change.url} if change.url else {}),
    }
    entries, seen = [], Counter[str]()
    for draft in _in_order(drafts):
        name = "".join(c for c in f"{change.name}-{draft.part.qualname}" if c.isascii())
        seen[name] += 1
        name += f"-{seen[name]}" * (seen[name] > 1)
        entry = {"id": name, "target": draft.target, **draft.keys, **shared}
        # Once upstream has removed the member too, there is no target.
        entries.append(
            entry | {"if_present": draft.target} if draft.keys["action"] == "remove" else entry
        )
    _tie_together(entries)
    return entries, render(entries, change)


def _tie_together(entries: list[dict[str, Any]]) -> None:
    """So that disabling one entry is an error, and does not leave half of the fix."""
    ids = [entry["id"] for entry in entries if "if_present" not in entry]
    for entry in entries:
        required = ids[1:] if [entry["id"]] == ids[:1] else ids[:1]
        entry.update({"requires": required} if required else {})


def _in_order(drafts: list[Draft]) -> list[Draft]:
    """A module's entries come after those that add a name which it imports."""
    modules = {draft.module: set[str]() for draft in drafts}
    for draft in drafts:
        for statement in draft.part.statements:
            origin = isinstance(statement, ast.ImportFrom) and draft.part.file.origin(statement)
            if origin in modules and origin != draft.module:
                modules[draft.module].add(str(origin))
    try:
        order = list(graphlib.TopologicalSorter(modules).static_order())
    except graphlib.CycleError:
        order = list(modules)
    return sorted(drafts, key=lambda draft: order.index(draft.module))
