"""`hpu-patches scan`: draft a manifest from a plugin's imperative patches."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from hpu_patches.analysis.mutations import Mutation
from hpu_patches.cli import common, report
from hpu_patches.errors import Fault, printable
from hpu_patches.paths import STANDARD_OUTPUT, described, output_path
from hpu_patches.repair.git_patch import write_patch
from hpu_patches.repair.scan.draft import Draft, draft_manifest
from hpu_patches.repair.scan.render import as_yaml, review_notes
from hpu_patches.sources import Release
from hpu_patches.sources.plugin import PluginSources, find_plugin, real_path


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
    unresolved: list[report.NotFollowed] = Field(
        description="Each patch, registration, base class or platform that could not be followed."
    )


SCHEMA = Scan
EXAMPLES = """
hpu-patches scan path/to/plugin --vllm 0.26.0 > draft.yaml
hpu-patches scan path/to/plugin --vllm 0.26.0 --diff migrate.patch
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the plugin's package or project")
    common.add_vllm_argument(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text", help="text is YAML")
    parser.add_argument(
        "--diff",
        type=output_path,
        action=common.Once,
        metavar="FILE",
        help="write a patch for `git apply` that swaps the drafted lines for the manifest",
    )


def run(args: argparse.Namespace) -> int:
    plugin = find_plugin(args.folder, flag="")
    release = common.open_vllm(args, args.vllm)
    draft = draft_manifest(plugin.packages, real_path(args.folder), release)
    notes = [
        *_summary(draft, plugin),
        *(_write_diff(args.diff, draft, release) if args.diff else ()),
    ]
    unreadable = [str(Fault(m.path, *m.fault)) for m in draft.modules if m.fault]
    # A patch that goes to standard output has it to itself.
    with redirect_stdout(sys.stderr if args.diff == STANDARD_OUTPUT else sys.stdout):
        if args.format == "json":
            common.print_json(_report(draft, str(release), unreadable))
        else:
            print(as_yaml(draft))
    for fault in unreadable:
        print(f"error: {fault}. The file was left out.", file=sys.stderr)
    print(*map(printable, notes), sep="\n", file=sys.stderr)
    return int(bool(unreadable))


def _summary(draft: Draft, plugin: PluginSources) -> Iterator[str]:
    yield from report.left_out(plugin, verbose=False)
    yield from report.not_followed(draft.unresolved, verbose=True)
    names = ", ".join(package.name for package in plugin.packages)
    yield f"Read {report.counted(plugin.file_count, 'file')} in {names}."
    if not any(draft.entry_points.values()):
        yield (
            "No entry point for vLLM was found, so each module and function that nothing else "
            "leads to is taken to run at start-up."
        )
    carried = sum(len(entry.sources) for entry in draft.entries)
    entries = report.counted(len(draft.entries), "entry", "entries")
    yield (
        f"Of {carried + len(draft.staying)} patches, registrations and platform members, {carried} "
        f"became {entries}, and {len(draft.staying)} stay in the source."
    )


def _write_diff(path: Path, draft: Draft, release: Release) -> Iterator[str]:
    from hpu_patches.repair.scan import edits  # libcst is slow to import.

    root = write_patch(path, edits.edited_files(draft, release))
    if not draft.entries:
        yield f"There is nothing to change, so {described(path)} is empty."
        return
    package, folder = edits.home_of(draft)
    yield f"Wrote {described(path)}. Run `git apply` on it in {root}."
    yield (
        f"The plugin then needs hpu-patches as a dependency, and must ship "
        f"{report.shown(folder / edits.MANIFEST_FILE)} in its wheel."
    )
    if draft.staying and draft.is_whole:
        yield "Each patch of vLLM or torch that stays gets an ignore comment, for `verify`."
    if not any(draft.entry_points.values()):
        yield (
            f"No patch applies until an entry point calls "
            f"{package}.{edits.LOADER_MODULE}.plugin.load_general_plugins()."
        )


def _report(draft: Draft, release: str, unreadable: list[str]) -> Scan:
    found = [_found(mutation, None, [why]) for mutation, why in draft.staying.items()]
    for entry in draft.entries:
        found += [
            _found(source, entry.fields["id"], review_notes(entry)) for source in entry.sources
        ]
    found.sort(key=lambda item: (item.file, item.line))
    unresolved = report.as_not_followed(draft.unresolved)
    return Scan(
        vllm=release,
        manifest=draft.manifest,
        found=found,
        unreadable=unreadable,
        unresolved=unresolved,
    )


def _found(mutation: Mutation, entry: str | None, notes: list[str]) -> Found:
    return Found(
        file=mutation.module.file,
        line=mutation.line,
        source=mutation.source,
        target=str(mutation.target),
        entry=entry,
        notes=notes,
    )
