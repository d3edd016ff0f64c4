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
from hpu_patches.cli.project import Project, find_projects
from hpu_patches.errors import printable
from hpu_patches.manifest import Manifest, default_manifest_path, load_manifest
from hpu_patches.sources import Release, Repository, open_release
from hpu_patches.sources.release import GIT_PREFIX

RELEASE_FORMS = "a release number, `latest`, git:REV, a source folder, a wheel or an sdist"


class Once(argparse.Action):
    """Stores a flag's value, and refuses a second, which would silently replace the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"{option_string} is given twice, and this command takes only one")
        setattr(namespace, self.dest, values)


def add_common_arguments(
    parser: argparse.ArgumentParser, formats: Sequence[str] = ("text", "json")
) -> None:
    parser.add_argument(
        "--manifest", type=Path, metavar="FILE", action=Once, help="the plugin's manifest"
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
        "--vllm", metavar="V", action=Once, help=f"{RELEASE_FORMS} (default: the installed vLLM)"
    )
    add_repository_argument(parser)


def add_repository_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--vllm-repo",
        metavar="DIR_OR_URL",
        action=Once,
        help="the checkout, bare repository or URL in which git:REV is found (default: vLLM's own)",
    )


def overlays_from(args: argparse.Namespace) -> list[Path]:
    return [*settings.overlay_paths(), *args.overlay]


def project_from(args: argparse.Namespace) -> Project:
    """The project of `--manifest`, or else of the current folder."""
    if "project" not in args:
        named, overlays = getattr(args, "manifest", None), getattr(args, "overlay", [])
        (args.project,) = find_projects([], named, [*settings.overlay_paths(), *overlays])
    return args.project


def manifest_path_from(args: argparse.Namespace) -> Path:
    """The manifest that is named or found, or else the bundled one.

    Standard error says which, unless that is what anybody would expect.
    """
    project = project_from(args)
    if project.manifest is None:
        print("note: This plugin has no manifest, so the bundled one is used.", file=sys.stderr)
    elif project.origin and not project.is_bundled:
        sys.stderr.writelines(f"note: {printable(line)}\n" for line in project.describe())
    return project.manifest or default_manifest_path()


def manifest_from(args: argparse.Namespace) -> Manifest:
    # `doctor` runs a manifest's code, so it never takes one from the current folder.
    if args.command == "doctor":
        return load_manifest(args.manifest or default_manifest_path(), overlays_from(args))
    return load_manifest(manifest_path_from(args), overlays_from(args))


def repository_from(args: argparse.Namespace) -> Repository:
    """The repository of `--vllm-repo`, of the project's settings, or else vLLM's own."""
    if "repository" not in args:
        location = args.vllm_repo
        if location is None:
            location = project_from(args).configuration.vllm_repo
        args.repository = Repository(location)
    return args.repository


def open_vllm(args: argparse.Namespace, spec: str | None) -> Release:
    """Open what `--vllm` or `--since` names."""
    is_commit = spec is not None and spec.startswith(GIT_PREFIX)
    return open_release(spec, repository_from(args) if is_commit else None)


def release_from(spec: str | None, repository: Repository | None = None) -> Version:
    """The release that `--vllm` names. A plain number needs no download and no vLLM."""
    if spec is None:
        return versions.installed_release(advice="Name a release with --vllm")
    if release := versions.parse_release(spec):
        return release
    return versions.release_of(str(open_release(spec, repository).version))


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
