"""Mark what a migration leaves in the source, so that `verify` reports only what comes later.

A manifest answers for its whole package, so each patch that stays and each definition that nothing
uses would be a warning from the first day on.
"""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpu_patches.analysis import Module
from hpu_patches.manifest import load_manifest
from hpu_patches.repair.comments import with_comments
from hpu_patches.rules import orphan, undeclared_patch
from hpu_patches.rules.context import Context
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources import Release

_REASONS: dict[str, str] = {
    Kind.UNDECLARED_PATCH: "the end of the manifest says why this stays",
    Kind.ORPHAN: "unused before there was a manifest",
}


def marked(
    manifest: str, modules: Sequence[Module], edited: Mapping[Path, bytes], release: Release
) -> dict[Path, bytes]:
    """The files that get ignore comments, which go where the rules find something in a copy."""
    comments: dict[Path, dict[int, str]] = defaultdict(dict)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        copies = {root / module.file: module for module in modules}
        for path, module in copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(edited.get(module.path, module.content))
        (file := root / "patches.yaml").write_text(manifest, "utf-8")
        context = Context(load_manifest(file), release)
        for finding in (*undeclared_patch.check(context), *orphan.check(context, None)):
            if finding.file in copies and finding.line:
                comment = f"hpu-patches: ignore[{finding.kind}] {_REASONS[finding.kind]}"
                comments[finding.file][finding.line] = comment
        return {
            copies[path].path: with_comments(path.read_bytes(), by_line)
            for path, by_line in comments.items()
        }
