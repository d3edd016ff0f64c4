"""Whether a locked overlay's targets are still the code that was reviewed.

The loader, `verify` and `accept` all ask here, so that they agree.
"""

import hashlib

from hpu_patches.definitions.anchors import EditError
from hpu_patches.definitions.functions import revise
from hpu_patches.definitions.lookup import Definition, SourceTree
from hpu_patches.definitions.statements import function_text, is_defined_as
from hpu_patches.lock.file import Record
from hpu_patches.lock.fingerprint import fingerprint
from hpu_patches.manifest import Entry, Patch


def locked_definition(entry: Entry, tree: SourceTree) -> Definition | None:
    """The code that an entry would hide if it changed. An entry that makes a name has none."""
    found = None if entry.kind in ("add", "alias") else tree.find(entry.target)
    return found if found and found.statements else None


def file_digests(entry: Entry, definition: Definition, tree: SourceTree) -> dict[str, str]:
    """By module: the file that the target names, and the one that defines it."""
    files = filter(None, (tree.file(entry.target_ref.module), definition.file))
    return {file.module: _digest(file.text) for file in files}


def has_drifted(entry: Entry, record: Record, tree: SourceTree) -> bool:
    """A missing target is not drift, and neither is upstream's having made the entry's change."""
    if not record.fingerprints or (record.target == entry.target and _is_untouched(record, tree)):
        return False
    definition = locked_definition(entry, tree)
    if definition is None or fingerprint(definition.statements) in record.fingerprints.values():
        return False
    return not (isinstance(entry, Patch) and _has_the_change(entry, definition))


def _is_untouched(record: Record, tree: SourceTree) -> bool:
    """The usual case, for which nothing is parsed."""
    files = {module: tree.file(module) for module in record.files}
    return bool(files) and all(f and _digest(f.text) == record.files[m] for m, f in files.items())


def _has_the_change(entry: Patch, definition: Definition) -> bool:
    if entry.source:
        return is_defined_as(definition.file, definition.qualname, entry.source)
    function = function_text(definition) if entry.action == "edit" else None
    try:
        return function is not None and revise(function, entry.edits) is None
    except EditError:
        return False


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
