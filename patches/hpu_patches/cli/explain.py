"""`hpu-patches explain`: an entry with its code and upstream's history, or a kind of finding."""

import argparse
import importlib.util
import json
import sys
import textwrap
from collections.abc import Iterator

from pydantic import BaseModel, Field
from rich.text import Text

from hpu_patches.analysis import Symbol, reviewed
from hpu_patches.analysis.reviewed import Code
from hpu_patches.cli import common, report
from hpu_patches.errors import InputError, did_you_mean, printable
from hpu_patches.lock import Lock, read_lock
from hpu_patches.manifest import Entry, load_manifest
from hpu_patches.manifest.selection import named_entries
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_history import FIRST_RELEASE, Span, State, spans, standings
from hpu_patches.rules.entry_resolution import Resolver
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources import Release, cached_versions, open_release

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Definition(BaseModel):
    file: str = Field(description="The path from the package's own folder on.")
    line: int
    source: str
    vllm: str | None = Field(None, description="The release it is from, if not the chosen one.")


class Period(BaseModel):
    """Releases in which upstream's code is the same. `file` is null where it does not exist."""

    releases: list[str]
    file: str | None
    signature: str | None
    diff: str | None = Field(description="From the period before.")


class Explanation(BaseModel):
    """The output of `hpu-patches explain --format json`."""

    vllm: str
    entry: dict[str, object] = Field(description="The entry's keys, as in the manifest.")
    file: str
    line: int
    state: State
    checked: bool = Field(description="False if the target has no source to check, as in torch.")
    findings: list[report.ReportedFinding]
    reviewed: list[str] = Field(description="The releases that the lock file has for the entry.")
    target: Definition | None
    impl: Definition | None = Field(description="What `impl` or `to` names.")
    change: str | None = Field(None, description="For an `edit`, a diff of the function.")
    history: list[Period] = Field(description="Over the locked and the cached releases.")


SCHEMA = Explanation
EXAMPLES = """
hpu-patches explain rms-norm --vllm 0.35.0        # an entry
hpu-patches explain target-changed                # a kind of finding
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID_OR_KIND", help="an entry's id, or a kind of finding")
    common.add_vllm_argument(parser)
    common.add_common_arguments(parser)


def run(args: argparse.Namespace) -> int:
    kinds = [kind.value for kind in Kind]
    if args.id in kinds and not _is_an_id(args):
        return _explain_kind(Kind(args.id), args.format)
    manifest = common.manifest_from(args)
    ids = [*manifest.retired, *(entry.id for entry in manifest.entries)]
    if args.id not in ids:
        raise InputError(
            f"explain names `{printable(args.id)}`, which is no entry's id and no kind of finding."
            + did_you_mean(args.id, [*ids, *kinds])
        )
    (entry,) = named_entries(manifest, [args.id], "explain")
    lock = read_lock(entry.file)
    spec = args.vllm
    if spec is None and lock and lock.releases and importlib.util.find_spec("vllm") is None:
        spec = str(max(lock.releases))
    explanation = _explain(entry, Context(manifest, common.open_vllm(args, spec)), lock)
    if args.format == "json":
        common.print_json(explanation)
    else:
        common.console().print(Text("\n").join(_lines(explanation)), soft_wrap=True)
    return 0


def _is_an_id(args: argparse.Namespace) -> bool:
    """An entry may be called like a kind, and then it is the one that is meant."""
    try:
        manifest = load_manifest(common.project_from(args).manifest, common.overlays_from(args))
    except InputError:
        return False
    return any(entry.id == args.id for entry in manifest.entries)


def _explain_kind(kind: Kind, form: str) -> int:
    if form == "json":
        raise InputError("a kind's manual page is text, so leave out --format json.")
    rule = importlib.import_module(f"hpu_patches.rules.{kind.name.lower()}")
    print((rule.__doc__ or "").strip())
    return 0


def _explain(entry: Entry, context: Context, lock: Lock | None) -> Explanation:
    resolver = Resolver(context)
    resolved = resolver.resolve_entry(entry)
    standing = standings(resolver, read_lock(context.manifest.path)).get(entry.id)
    record = lock.records.get(entry.id) if lock else None
    is_upstream = any(
        name.partition(":")[0].partition(".")[0] == "vllm"
        for name in (entry.target, getattr(entry, "to", None) or "")
    )
    has_history = is_upstream and context.release.known_version is not None
    history = spans(entry, context, _releases(context.release, lock)) if has_history else []
    return Explanation(
        vllm=str(context.release),
        entry=entry.as_written(),
        file=report.shown(entry.file),
        line=entry.line,
        state=standing.state if standing else "out of range",
        checked=standing.checked if standing else True,
        findings=[report.reported(f) for f in standing.findings] if standing else [],
        reviewed=[str(release) for release in sorted(record.fingerprints)] if record else [],
        target=_definition(resolved.target) or (None if resolved.creates else _last_seen(history)),
        impl=_definition(resolved.other),
        change=_change(entry, context),
        history=list(_periods(history)) if any(span.code for span in history) else [],
    )


def _releases(chosen: Release, lock: Lock | None) -> Iterator[Release]:
    versions = {v for v in cached_versions() if v >= FIRST_RELEASE and not v.is_prerelease}
    if missing := (lock.releases if lock else set()) - versions - {chosen.version}:
        count = report.counted(len(missing), "locked release")
        print(
            f"note: downloading {count} for the history, up to 60 MB each, once.", file=sys.stderr
        )
    for version in sorted(versions | {chosen.version} | missing):
        try:
            yield chosen if version == chosen.version else open_release(str(version))
        except InputError as error:
            print(printable(f"note: the history lacks {version}: {error}"), file=sys.stderr)


def _change(entry: Entry, context: Context) -> str | None:
    if entry.id not in context.rewriting.revised:
        return None
    old, new = (Code("", entry.target, f.line, f.text) for f in context.rewriting.revised[entry.id])
    return reviewed.diff(old, context.release, new, "edited")


def _definition(symbol: Symbol | None) -> Definition | None:
    if symbol is None or symbol.module is None or symbol.binding is None:
        return None
    file, line = symbol.module.file, symbol.binding.start
    return Definition(file=file, line=line, source=symbol.source, vllm=None)


def _last_seen(history: list[Span]) -> Definition | None:
    for span in reversed(history):
        if code := span.code:
            source, release = textwrap.dedent(code.text), str(span.releases[0])
            return Definition(file=code.file, line=code.line, source=source, vllm=release)
    return None


def _periods(history: list[Span]) -> Iterator[Period]:
    for before, span in zip([None, *history], history, strict=False):
        diff = None
        if before and before.code and span.code:
            diff = reviewed.diff(before.code, before.releases[0], span.code, span.releases[0])
        file = span.code.file if span.code else None
        releases = list(map(str, span.releases))
        yield Period(releases=releases, file=file, signature=span.signature, diff=diff or None)


def _lines(explanation: Explanation) -> Iterator[Text]:
    fields = dict(explanation.entry)
    place = f"{explanation.file}:{explanation.line}"
    yield common.safe_text(f"{fields.pop('id')}  {place}", "bold")
    unchecked = "" if explanation.checked else " (only the loader can check this target)"
    fields["reviewed"] = ", ".join(explanation.reviewed)
    fields["state"] = f"{explanation.state} on vLLM {explanation.vllm}{unchecked}"
    source = fields.pop("source", None)
    if explanation.change:
        del fields["edits"]
    for key, value in fields.items():
        text = value if isinstance(value, str) and key != "value" else json.dumps(value)
        lines = textwrap.wrap(text, 88, break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(lines):
            yield common.safe_text(f"  {'' if number else key:9} {line}")
    for finding in explanation.findings:
        yield from _section(f"{finding.severity}[{finding.kind}]", finding.message)
    if source:
        yield from _section("Source", str(source))
    if explanation.change:
        yield from _section("Edit", explanation.change, is_diff=True)
    # The diff shows what matters of a function that may have hundreds of lines.
    target = None if explanation.change else explanation.target
    for title, code in (("Target", target), ("Implementation", explanation.impl)):
        if code:
            heading = f"{title}  {code.file}:{code.line}" + f" (in {code.vllm})" * bool(code.vllm)
            yield from _section(heading, code.source)
    if explanation.history:
        yield from _section("Upstream history", "\n".join(_history(explanation.history)))
        yield Text("  (over the locked and the cached releases; `matrix` fetches them all)", "dim")
    if diff := next((p.diff for p in reversed(explanation.history) if p.diff), None):
        yield from _section("Latest change", diff, is_diff=True)


def _history(periods: list[Period]) -> Iterator[str]:
    for before, period in zip([None, *periods], periods, strict=False):
        first, last = period.releases[0], period.releases[-1]
        if period.file is None:
            event = "removed" if before else "absent"
        elif before is None or before.file is None:
            event = f"{'added' if before else 'present'}  {period.signature or ''}"
        elif before.signature != period.signature:
            event = f"signature changed  {period.signature or ''}"
        else:
            event = "changed" if before.file == period.file else f"moved to {period.file}"
        yield f"{first if first == last else f'{first} to {last}':16}  {event}".rstrip()


def _section(title: str, body: str, *, is_diff: bool = False) -> Iterator[Text]:
    yield from (Text(), common.safe_text(title, "bold"))
    for line in body.rstrip("\n").split("\n"):
        style = _DIFF_STYLES.get(line[:1], "") if is_diff else ""
        yield common.safe_text(f"  {line.expandtabs(4)}".rstrip(), style)
