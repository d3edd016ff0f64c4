"""`hpu-patches explain`: an entry's reason, range, code on both sides, and upstream history."""

import argparse
import importlib.util
import json
import sys
import textwrap
from collections.abc import Iterator

from pydantic import BaseModel, Field
from rich.text import Text

from hpu_patches.analysis import Symbol, reviewed
from hpu_patches.cli import common, report
from hpu_patches.errors import InputError, printable
from hpu_patches.lock import Lock, read_lock
from hpu_patches.manifest import Entry
from hpu_patches.manifest.selection import named_entries
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_history import FIRST_RELEASE, Span, State, spans, standings
from hpu_patches.rules.entry_resolution import Resolver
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
    history: list[Period] = Field(description="Over the locked and the cached releases.")


SCHEMA = Explanation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the entry, as `list` shows it")
    common.add_vllm_argument(parser)
    common.add_common_arguments(parser)


def run(args: argparse.Namespace) -> int:
    manifest = common.manifest_from(args)
    (entry,) = named_entries(manifest, [args.id], "explain")
    lock = read_lock(manifest.path)
    spec = args.vllm
    if spec is None and lock and lock.releases and importlib.util.find_spec("vllm") is None:
        spec = str(max(lock.releases))
    explanation = _explain(entry, Context(manifest, open_release(spec)), lock)
    if args.format == "json":
        common.print_json(explanation)
    else:
        common.console().print(Text("\n").join(_lines(explanation)), soft_wrap=True)
    return 0


def _explain(entry: Entry, context: Context, lock: Lock | None) -> Explanation:
    resolver = Resolver(context)
    resolved = resolver.resolve_entry(entry)
    standing = standings(resolver, lock).get(entry.id)
    record = lock.records.get(entry.id) if lock else None
    is_upstream = any(
        name.partition(":")[0].partition(".")[0] == "vllm"
        for name in (entry.target, getattr(entry, "to", None) or "")
    )
    history = spans(entry, context, _releases(context.release, lock)) if is_upstream else []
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
        history=list(_periods(history)) if any(span.code for span in history) else [],
    )


def _releases(chosen: Release, lock: Lock | None) -> Iterator[Release]:
    versions = {v for v in cached_versions() if v >= FIRST_RELEASE and not v.is_prerelease}
    for version in sorted(versions | {chosen.version} | (lock.releases if lock else set())):
        try:
            yield chosen if version == chosen.version else open_release(str(version))
        except InputError as error:
            print(printable(f"note: the history lacks {version}: {error}"), file=sys.stderr)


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
    for key, value in fields.items():
        text = value if isinstance(value, str) and key != "value" else json.dumps(value)
        lines = textwrap.wrap(text, 88, break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(lines):
            yield common.safe_text(f"  {'' if number else key:9} {line}")
    for finding in explanation.findings:
        yield from _section(f"{finding.severity}[{finding.kind}]", finding.message)
    for title, code in (("Target", explanation.target), ("Implementation", explanation.impl)):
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
