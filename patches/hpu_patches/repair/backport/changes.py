"""An upstream change as pairs of files, from a commit or from a diff."""

import email.parser
import email.policy
import importlib.util
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hpu_patches.analysis import Index
from hpu_patches.definitions.lookup import SourceFile, parse
from hpu_patches.errors import InputError, ManifestError
from hpu_patches.manifest.source import read_text
from hpu_patches.repair.backport.applying import definition_named_in, patched
from hpu_patches.repair.backport.diffs import FileDiff, parse_diff
from hpu_patches.repair.backport.transplant import NoPlace
from hpu_patches.rules.context import Context
from hpu_patches.sources.commit_package import module_at
from hpu_patches.sources.repository import Commit

_COMPILED = re.compile(
    r"(csrc|cmake|rust)/|(CMakeLists\.txt|setup\.py)$|.*\.(c|cc|cpp|cu|cuh|h|hpp|hip|rs)$"
)
_DEPENDENCIES = re.compile(r"requirements/(?!test|docs|lint|dev|build|nightly)(?!.*test)")
# No running server reads these.
_NOT_SHIPPED = re.compile(r"(tests|docs|examples|benchmarks|tools|\.\w+)/|.*\.(md|pyi)$")


class FileFix(NamedTuple):
    before: SourceFile
    after: SourceFile


@dataclass
class Change:
    #: What the ids of its entries start with.
    name: str
    title: str
    url: str | None = None
    files: list[FileFix] = field(default_factory=list)
    #: A line for each part that no entry can carry, and the files that do not matter.
    obstacles: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def takes(self, path: str, *, is_new: bool, is_deleted: bool) -> bool:
        """Whether a file is a module whose two versions are to be compared."""
        if _NOT_SHIPPED.match(path) or (is_deleted and module_at(path)):
            self.left_out.append(path)
        elif _COMPILED.match(path):
            self.obstacles.append(f"{path}: compiled code needs a new build of vLLM.")
        elif _DEPENDENCIES.match(path):
            self.obstacles.append(f"{path}: an overlay cannot install or upgrade a dependency.")
        elif module_at(path) and is_new:
            self.obstacles.append(f"{path}: an overlay cannot add a module to vLLM.")
        elif module_at(path):
            return True
        elif path.startswith("vllm/"):
            self.obstacles.append(f"{path}: an overlay changes only Python code.")
        else:
            self.left_out.append(path)
        return False


def from_commit(commit: Commit) -> Change:
    name = f"pr{commit.pull_request}" if commit.pull_request else str(commit)
    change = Change(name, commit.title, commit.url)
    for path, before, after in commit.changes():
        if not change.takes(path, is_new=before is None, is_deleted=after is None):
            continue
        assert before and after
        try:
            texts = [
                importlib.util.decode_source(commit.repository.read(b)) for b in (before, after)
            ]
            for text in texts:
                parse(text)
        except (SyntaxError, ValueError) as error:
            change.obstacles.append(f"{path}: this Python cannot parse it: {error}.")
            continue
        change.files.append(
            FileFix(*(SourceFile(module_at(path) or "", Path(path), t) for t in texts))
        )
    return change


def from_diff(path: Path, context: Context) -> Change:
    """A diff shows little of each file, so the release's files stand in for the old ones."""
    try:
        text = read_text(path)
    except ManifestError as error:
        raise InputError(str(error).replace("manifest", "diff").replace("YAML", "a diff")) from None
    change = Change(
        re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-") or "fix", _title(text, path)
    )
    fixes: dict[str, FileFix] = {}
    for diff in parse_diff(text, path):
        name = diff.new or diff.old or ""
        if not change.takes(name, is_new=diff.old != name, is_deleted=diff.new is None):
            continue
        if (file := _file_for(diff, context)) is None:
            change.obstacles.append(f"{name}: vLLM {context.release} has no such module.")
            continue
        # A series of commits may change one file several times.
        current = fixes[file.module].after if file.module in fixes else file
        try:
            after, is_exact = patched(current.text, diff.sections)
        except NoPlace as error:
            advice = "A commit, as git:REV, tells more about the place than its diff."
            change.obstacles.append(f"{name}: {error}. {advice}")
            continue
        fixes[file.module] = FileFix(file, SourceFile(file.module, file.path, after))
        if not is_exact:
            change.notes.append(f"{file.shown} differs from the diff's context. Read its edits.")
    change.files = list(fixes.values())
    return change


def home_of(name: str, index: Index) -> str | None:
    """The module that defines a top-level name, if only one of vLLM's does."""
    homes = {s.module.name for s in index.definitions_named(name) if s.module and not s.owner}
    return homes.pop() if len(homes) == 1 else None


def _file_for(diff: FileDiff, context: Context) -> SourceFile | None:
    """The file of that path, or else the one to which its definitions have moved."""
    file = context.tree.file(module_at(diff.new or "") or "")
    names = set(filter(None, map(definition_named_in, diff.sections)))
    if file and file.text and (not names or any(name in file.text for name in names)):
        return file
    homes = {home_of(name, context.index) for name in names} - {None}
    return context.tree.file(homes.pop() or "") if len(homes) == 1 else file


def _title(text: str, path: Path) -> str:
    """The subject of a patch that git made, or else the file's name."""
    subject = email.parser.HeaderParser(policy=email.policy.default).parsestr(text)["Subject"]
    return re.sub(r"^\[PATCH[^]]*\] *", "", subject or "") or f"The change in {path.name}"
