"""The rules about a plugin's ordinary code. Each takes an Analysis and yields findings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from hpu_patches.rules.code import (
    attributes,
    calls,
    changes,
    devices,
    duties,
    import_order,
    imports,
    kinds,
    overrides,
    registries,
    returns,
    skipped_init,
    strings,
    unused_overrides,
)
from hpu_patches.rules.code.analysis import Analysis
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding

RULES: list[Callable[[Analysis], Iterable[Finding]]] = [
    imports.missing_imports,
    strings.missing_dotted_names,
    strings.missing_ops,
    attributes.missing_attributes,
    kinds.changed_kinds,
    calls.unfit_calls,
    overrides.unfit_overrides,
    unused_overrides.unused_overrides,
    duties.missing_abstract_methods,
    duties.missing_hooks,
    duties.missing_rpc_methods,
    skipped_init.unset_attributes,
    returns.unfit_unpacking,
    returns.unfit_results,
    returns.changed_results,
    changes.changed_bodies,
    changes.changed_values,
    changes.changed_defaults,
    changes.bypassed_patches,
    devices.new_demands,
    devices.new_device_imports,
    registries.new_registries,
    import_order.early_platform_detection,
]


def check_code(context: Context) -> Iterator[Finding]:
    analysis = Analysis(context)
    findings: list[Finding] = []
    for rule in RULES:
        try:
            findings += rule(analysis)
        except Exception as error:
            # Code of any shape comes through here. One rule's failure must not cost the others.
            message = (
                f"The check `{rule.__name__}` could not finish: {error!r}. Please report this."
            )
            findings.append(Finding("error", "not-checked", message))
    yield from _one_per_cause([f for f in findings if analysis.can_be_reached(f)])
    yield from analysis.unreadable_files()


def _one_per_cause(findings: list[Finding]) -> Iterator[Finding]:
    broken = {finding.symbol for finding in findings if finding.severity == "error"}
    causes: dict[tuple[str, str | None, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda f: (f.severity, str(f.file), f.line or 0)):
        if (
            finding.severity == "error"
            or finding.kind not in changes.KINDS
            or finding.symbol not in broken
        ):
            causes.setdefault((finding.kind, finding.symbol, finding.message), []).append(finding)
    for first, *others in causes.values():
        places = dict.fromkeys((f.file, f.line) for f in (first, *others) if f.file and f.line)
        evidence = tuple(item for finding in (first, *others) for item in finding.evidence)
        at_import = any(finding.at_import for finding in (first, *others))
        yield replace(first, also=tuple(places)[1:], at_import=at_import, evidence=evidence)
