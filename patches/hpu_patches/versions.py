"""vLLM release numbers and the ranges that select entries.

A build counts as the release that it leads to or was built from: `0.27.0rc1`, `0.27.0.dev5+gabc`
and `0.27.0+empty` are all 0.27.0. PEP 440 alone would match the first two to neither `<0.27` nor
`>=0.27`.
"""

import importlib.metadata
import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from hpu_patches.errors import InputError

VERSION_VARIABLE = "HPU_PATCHES_VLLM_VERSION"
ANY_RELEASE = "*"


def parse_release(text: str) -> Version | None:
    """Return the release that a version string stands for, or None if it names none."""
    try:
        version = Version(text)
    except ValueError:
        return None
    # A checkout without tags is built as 0.1.devN, and one without git as 0.0.0.
    if not any(version.release) or (version.is_devrelease and version.release[:2] <= (0, 1)):
        return None
    padding = (0,) * (3 - len(version.release))
    return Version(".".join(map(str, version.release + padding)))


def release_of(reported: str) -> Version:
    """Return the release for a version that a vLLM build reports, or for the override."""
    release = parse_release(reported) or assumed_release()
    if release is None:
        raise InputError(
            f"vLLM reports the version {reported!r}, which does not say which release it is. "
            f"Set {VERSION_VARIABLE} to the release that it is closest to, such as 0.35.0."
        )
    return release


def assumed_release() -> Version | None:
    """Return the release that HPU_PATCHES_VLLM_VERSION names, if it is set."""
    text = os.environ.get(VERSION_VARIABLE, "").strip()
    if not text:
        return None
    release = parse_release(text)
    if release is None:
        raise InputError(f"{VERSION_VARIABLE}={text!r} is not a release number, such as 0.35.0.")
    return release


def installed_release(advice: str = "Install it") -> Version:
    """Return the release of this environment's vLLM, without importing it."""
    if assumed := assumed_release():
        return assumed
    if reported := reported_version():
        return release_of(reported)
    raise InputError(
        f"vLLM is not installed. {advice}, or set {VERSION_VARIABLE} to a release number."
    )


def reported_version() -> str | None:
    """Return the version that this environment's vLLM gives itself, if there is a vLLM."""
    # The running vLLM knows best: it may be a checkout that shadows an installed one.
    if running := getattr(sys.modules.get("vllm.version"), "__version__", None):
        return running
    try:
        return importlib.metadata.version("vllm")
    except importlib.metadata.PackageNotFoundError:
        return None


@lru_cache(maxsize=1024)
def parse_range(text: str) -> SpecifierSet:
    """Parse an entry's `vllm` field. A ValueError says how to mend it."""
    text = text.strip()
    if text == ANY_RELEASE:
        return SpecifierSet()
    if re.fullmatch(r"v?\d+(\.\d+)*", text):
        raise ValueError(f'`{text}` is a version, not a range. Write "=={text}" or ">={text}".')
    try:
        specifiers = SpecifierSet(text)
    except InvalidSpecifier:
        specifiers = SpecifierSet()
    if not len(specifiers) or "===" in text:
        raise ValueError(
            f'`{text}` is not a range. Write one like ">=0.20,<0.34", or "*" for every release.'
        )
    if not _satisfiable(specifiers):
        raise ValueError(
            f"the range `{text}` matches no release. A comma means `and`, and a pre-release "
            "counts as its release. For two spans, write two entries."
        )
    return specifiers


@lru_cache(maxsize=4096)
def in_range(release: Version, text: str) -> bool:
    return parse_range(text).contains(Version(release.base_version))


@lru_cache(maxsize=4096)
def ranges_overlap(first: str, second: str) -> bool:
    return _satisfiable(parse_range(first) & parse_range(second))


def _satisfiable(specifiers: SpecifierSet) -> bool:
    return any(specifiers.contains(release) for release in _probes(specifiers))


def _probes(specifiers: SpecifierSet) -> Iterator[Version]:
    """Yield a release at each bound and just past it. A range holds one of them, or none at all."""
    yield Version("0.0.1")
    for specifier in specifiers:
        parts = Version(specifier.version.removesuffix(".*")).release
        just_past = (*parts, *(0,) * (3 - len(parts)), 1)
        for probe in (parts, just_past, (*parts[:-1], parts[-1] + 1)):
            if any(probe):
                yield Version(".".join(map(str, probe)))
