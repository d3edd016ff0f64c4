"""`hpu-patches list`: every entry, and whether and why it applies."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import cache

from pydantic import BaseModel, Field

from hpu_patches import settings
from hpu_patches.cli import common
from hpu_patches.cli.table import print_table
from hpu_patches.definitions.lookup import SourceTree
from hpu_patches.errors import ManifestError
from hpu_patches.manifest import (
    Decision,
    Entry,
    Kernel,
    Manifest,
    Patch,
    Phase,
    default_manifest_path,
    find_conflicts,
    select,
)
from hpu_patches.manifest.model import Action, Registry, Section
from hpu_patches.manifest.selection import (
    Exists,
    requirement_faults,
    retirement_warnings,
    while_standing_down,
)
from hpu_patches.sources.plugin import find_plugin


class ListedEntry(BaseModel):
    id: str
    section: Section
    target: str
    vllm: str = Field(description="The entry's range.")
    phase: Phase
    applies: bool
    why: str = Field(description="Why it applies or does not, for people to read.")
    action: Action | None
    registry: Registry | None
    impl: str | None
    optional: bool
    when: str | None
    packages: dict[str, str]
    if_present: str | None
    if_absent: str | None
    requires: list[str]
    reason: str
    upstream: str | None
    proof: str | None
    file: str
    line: int


class Listing(BaseModel):
    """The output of `hpu-patches list --format json`."""

    vllm: str = Field(description="The release that the ranges were matched against.")
    digest: str = Field(description="The digest that the loader logs for the same manifest.")
    entries: list[ListedEntry]


SCHEMA = Listing
EXAMPLES = """
hpu-patches list                                  # on the installed vLLM
hpu-patches list --vllm 0.26.0 --overlay fix.yaml
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_vllm_argument(parser)
    common.add_common_arguments(parser)


def run(args: argparse.Namespace) -> int:
    manifest = common.manifest_from(args)
    disabled = settings.disabled_ids()
    release = common.release_from(args.vllm, common.repository_from(args))
    decisions = select(manifest, release, disabled, exists=_name_finder(args, manifest))
    if why := _why_standing_down(manifest):
        decisions = [while_standing_down(manifest, decision, why) for decision in decisions]
    rivals = [d.entry for d in decisions if d.applies or not d.entry.is_conditional]
    conflicts = find_conflicts(entry for entry in rivals if entry.id not in disabled)
    if faults := [*(conflict.fault for conflict in conflicts), *requirement_faults(decisions)]:
        raise ManifestError(faults)
    entries = [_listed(decision) for decision in decisions]
    doubts = [str(fault) for _, fault in manifest.ambiguities]
    for warning in (*retirement_warnings(manifest, disabled), *doubts):
        print(f"warning: {warning}", file=sys.stderr)
    if args.format == "json":
        common.print_json(Listing(vllm=str(release), digest=manifest.digest, entries=entries))
        return 0
    _print(entries)
    count = sum(entry.applies for entry in entries)
    print(f"{count} of {len(entries)} entries apply to vLLM {release}. Manifest {manifest.digest}.")
    return 0


def _why_standing_down(manifest: Manifest) -> str | None:
    """Only the setting is known here. Whether there is a device is for `doctor` to find."""
    variable = f"{settings.PREFIX}_DEVICE"
    is_bundled = manifest.path is not None and manifest.path.resolve() == default_manifest_path()
    is_off = os.environ.get(variable, "").strip().lower() == "off"
    return f"{variable}=off" if is_bundled and is_off else None


def _name_finder(args: argparse.Namespace, manifest: Manifest) -> Exists:
    """The release's source is opened only for an entry with `if_present` or `if_absent`."""

    @cache
    def tree() -> SourceTree:
        own = {package.name: package for package in find_plugin(None, manifest).packages}
        return SourceTree({**own, "vllm": common.open_vllm(args, args.vllm).package})

    return lambda name: tree().exists(name)


def _listed(decision: Decision) -> ListedEntry:
    entry = decision.entry
    return ListedEntry(
        **{key: getattr(entry, key) for key in Entry.keys},
        section=entry.section,
        applies=decision.applies,
        why=decision.why,
        action=entry.action if isinstance(entry, Patch) else None,
        registry=entry.registry if isinstance(entry, Kernel) else None,
        impl=getattr(entry, "impl", None),
        file=str(entry.file),
        line=entry.line,
    )


def _print(entries: Sequence[ListedEntry]) -> None:
    for section in dict.fromkeys(entry.section for entry in entries):
        rows = [
            (
                "" if entry.applies else "dim",
                [
                    entry.id,
                    entry.action or entry.registry or "",
                    entry.vllm,
                    entry.phase,
                    f"{'yes' if entry.applies else 'no'}, {entry.why}",
                    entry.target,
                ],
            )
            for entry in entries
            if entry.section == section
        ]
        how = "registry" if section == "kernels" else "action"
        print_table([section, how, "vllm", "phase", "applies", "target"], rows)
