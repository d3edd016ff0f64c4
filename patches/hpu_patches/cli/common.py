"""What the commands share: flags, the manifest and release that they name, and safe output."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version
from pydantic import BaseModel
from rich.console import Console
from rich.text import Text

from hpu_patches import settings, versions
from hpu_patches.errors import printable
from hpu_patches.manifest import Manifest, default_manifest_path, load_manifest


def add_common_arguments(
    parser: argparse.ArgumentParser, formats: Sequence[str] = ("text", "json")
) -> None:
    parser.add_argument(
        "--manifest", type=Path, metavar="FILE", help="use this manifest in place of ours"
    )
    parser.add_argument(
        "--overlay",
        type=Path,
        metavar="FILE",
        action="append",
        default=[],
        help=f"lay this manifest on top, after those in {settings.OVERLAY_VARIABLE} (repeatable)",
    )
    parser.add_argument("--format", choices=formats, default=formats[0], help="the output format")


def add_vllm_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vllm",
        metavar="V",
        help="a release number, `latest`, a source folder, a wheel or an sdist "
        "(default: the installed vLLM)",
    )


def overlays_from(args: argparse.Namespace) -> list[Path]:
    return [*settings.overlay_paths(), *args.overlay]


def manifest_from(args: argparse.Namespace) -> Manifest:
    return load_manifest(args.manifest or default_manifest_path(), overlays_from(args))


def release_from(spec: str | None) -> Version:
    """The release that `--vllm` names. A plain number needs no download and no vLLM."""
    if spec is None:
        return versions.installed_release()
    if release := versions.parse_release(spec):
        return release
    from hpu_patches.sources import open_release

    return versions.release_of(str(open_release(spec).version))


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in what it prints, and wraps only on a terminal."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        force_terminal=is_terminal,
        width=None if is_terminal else 10_000,
    )


def safe_text(text: object, style: str = "") -> Text:
    """Users' text for a terminal: one line, with no markup and no escape sequence."""
    return Text(printable(text), style=style)


def print_json(report: BaseModel) -> None:
    print(json.dumps(report.model_dump(mode="json", by_alias=True), indent=2))
