"""`hpu-patches scan`: draft a manifest from a plugin's imperative patches."""

import argparse
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from hpu_patches.analysis import Index, Package
from hpu_patches.analysis.mutations import Mutation, find_mutations
from hpu_patches.cli import common
from hpu_patches.errors import Fault
from hpu_patches.repair.scan.draft import Draft, draft_manifest
from hpu_patches.repair.scan.render import as_yaml
from hpu_patches.rules.context import vllm_package
from hpu_patches.sources import open_release
from hpu_patches.sources.plugin import find_plugin, real_path


class Found(BaseModel):
    file: str = Field(description="The path from the package's own folder on.")
    line: int
    source: str = Field(description="That line's text.")
    target: str
    entry: str | None = Field(description="The id of the entry that was drafted from it.")
    notes: list[str] = Field(description="What to review, or why there is no entry.")


class Scan(BaseModel):
    """The output of `hpu-patches scan --format json`."""

    vllm: str
    manifest: dict[str, Any] = Field(description="The draft.")
    found: list[Found] = Field(description="Each patch and registration in the plugin's code.")
    unreadable: list[str] = Field(description="`FILE:LINE: cause` for each file that was left out.")


SCHEMA = Scan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the plugin's package or project")
    common.add_vllm_argument(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text", help="text is YAML")


def run(args: argparse.Namespace) -> int:
    packages = [Package.of(source) for source in find_plugin(args.folder, flag="").packages]
    release = open_release(args.vllm)
    index = Index([vllm_package(release), *packages])
    # A part of a package is scanned alone, although its names are looked up in the whole.
    wanted = real_path(args.folder)
    modules = [m for package in packages for m in package.modules if m.path.is_relative_to(wanted)]
    mutations = [mutation for module in modules for mutation in find_mutations(module, index)]
    draft = draft_manifest(mutations, index, release.version)
    unreadable = [str(Fault(module.path, *module.fault)) for module in modules if module.fault]
    if args.format == "json":
        common.print_json(_report(draft, str(release), unreadable))
    else:
        print(as_yaml(draft))
    for fault in unreadable:
        print(f"error: {fault}. The file was left out.", file=sys.stderr)
    counts = f"{len(draft.entries)} entries, and {len(draft.unexpressed)} that need a person"
    print(f"Found {len(mutations)} patches and registrations: {counts}.", file=sys.stderr)
    return int(bool(unreadable))


def _report(draft: Draft, release: str, unreadable: list[str]) -> Scan:
    manifest: dict[str, Any] = {"version": 1}
    found = [_found(mutation, None, [why]) for mutation, why in draft.unexpressed]
    for entry in draft.entries:
        manifest.setdefault(entry.section, []).append(entry.fields)
        found += [_found(source, entry.fields["id"], entry.review) for source in entry.sources]
    found.sort(key=lambda item: (item.file, item.line))
    return Scan(vllm=release, manifest=manifest, found=found, unreadable=unreadable)


def _found(mutation: Mutation, entry: str | None, notes: list[str]) -> Found:
    return Found(
        file=mutation.module.file,
        line=mutation.line,
        source=mutation.source,
        target=str(mutation.target),
        entry=entry,
        notes=notes,
    )
