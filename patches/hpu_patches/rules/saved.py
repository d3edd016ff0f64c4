"""Keep the findings about a plugin's code, for a run in which nothing has changed."""

import hashlib
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

import hpu_patches
from hpu_patches.analysis import Package, store
from hpu_patches.rules.context import Context, vllm_package
from hpu_patches.rules.findings import Finding


def saved_findings(
    context: Context, check: Callable[[Context], Iterable[Finding]]
) -> list[Finding]:
    """The result of `check`, which must depend on nothing but what `_inputs` lists."""
    path, adapter = store.stored_path("findings", _inputs(context)), TypeAdapter(list[Finding])
    with suppress(ValidationError):
        return adapter.validate_python(store.load(path))
    findings = list(check(context))
    if not any(finding.kind == "not-checked" for finding in findings):
        with suppress(ValueError):  # A file's name that is not Unicode.
            store.save(path, adapter.dump_python(findings, mode="json"))
    return findings


def _inputs(context: Context) -> bytes:
    checker = Package("hpu_patches", Path(hpu_patches.__file__).parent)
    manifest = context.manifest
    parts = [
        sys.version_info[:2],
        manifest.digest,
        sorted(context.disabled),
        context.source and context.source.resolve(),
        [
            release and (release, vllm_package(release).stamp)
            for release in (context.release, context.since)
        ],
        [
            (module.path, hashlib.blake2b(module.content).digest(), module.fault)
            for package in (checker, *context.packages)
            for module in package.modules
        ],
    ]
    return repr(parts).encode()
