"""`hpu-patches doctor`: start the real loader in a fresh process, and report what it did."""

import argparse
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from hpu_patches import settings, versions
from hpu_patches.cli import common
from hpu_patches.cli.table import print_table
from hpu_patches.errors import InputError, printable
from hpu_patches.loader.task import State
from hpu_patches.manifest import default_manifest_path
from hpu_patches.manifest.model import Section

# Like `vllm serve`, the child must not import from the current folder.
_CHILD = (
    "import sys; sys.path = [folder for folder in sys.path if folder]; "
    "from hpu_patches.diagnosis import main; main(*sys.argv[1:])"
)
_STYLES = {"skipped": "dim", "missing": "yellow", "failed": "red"}


class EntryState(BaseModel):
    id: str
    section: Section
    target: str
    state: State
    detail: str = Field(description="The reason for the state, for people to read.")


class PlatformPlugin(BaseModel):
    name: str
    rival: bool = Field(description="Whether it is active with a platform that is not ours.")
    detail: str


class Diagnosis(BaseModel):
    """The output of `hpu-patches doctor --format json`."""

    ok: bool
    versions: dict[str, str | None] = Field(description="Of Python and the installed packages.")
    vllm: str = Field(description="The release that the ranges were matched against.")
    manifest: str
    digest: str | None = None
    platform: str | None = Field(None, description="The platform class that vLLM chose.")
    device: str | None = None
    stands_down: str | None = Field(None, description="Why the plugin stands down, if it does.")
    platform_plugins: list[PlatformPlugin] = []
    entries: list[EntryState] = []
    warnings: list[str] = Field([], description="What the loader and the plugin logged.")
    error: str | None = Field(None, description="What stops start-up, if anything does.")


SCHEMA = Diagnosis
EXAMPLES = """
hpu-patches doctor
hpu-patches doctor --overlay fix.yaml             # apply a hot-fix, without starting a server
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_common_arguments(parser)


def run(args: argparse.Namespace) -> int:
    # Faults in the files need no vLLM to be found.
    common.manifest_from(args)
    release = versions.installed_release()
    manifest = args.manifest or default_manifest_path()
    found = _ask_fresh_process(manifest, args.overlay)
    if found.get("bad_input"):
        raise InputError(found["error"])
    diagnosis = Diagnosis.model_validate(
        {
            **found,
            "ok": found["error"] is None,
            "versions": _versions(),
            "vllm": str(release),
            "manifest": str(manifest),
        }
    )
    if args.format == "json":
        common.print_json(diagnosis)
    else:
        _print(diagnosis)
    return 0 if diagnosis.ok else 1


def _ask_fresh_process(manifest: Path, overlays: list[Path]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "diagnosis.json")
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, output, manifest, *overlays],
            env={**os.environ, "VLLM_NO_USAGE_STATS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if output.exists():
            return json.loads(output.read_text())
    last_words = "\n".join(child.stdout.splitlines()[-15:])
    return {"error": f"The process died with status {child.returncode}.\n{last_words}".rstrip()}


def _versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"python": platform.python_version()}
    for name in ("hpu-patches", "vllm", "torch"):
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            found[name] = None
    return found


def _print(diagnosis: Diagnosis) -> None:
    installed = ", ".join(
        f"{name} {v or 'not installed'}" for name, v in diagnosis.versions.items()
    )
    rivals = [f"{p.name}, {p.detail}" for p in diagnosis.platform_plugins if p.rival]
    ours = sorted(name for name in os.environ if name.startswith(f"{settings.PREFIX}_"))
    ours += ["VLLM_PLUGINS"] if "VLLM_PLUGINS" in os.environ else []
    facts = {
        "versions": installed,
        "manifest": f"{diagnosis.manifest} ({diagnosis.digest}), matched to vLLM {diagnosis.vllm}",
        "settings": " ".join(f"{name}={os.environ[name]}" for name in ours) or "none",
        "platform": diagnosis.platform or "none",
        "device": diagnosis.device or "none",
        "rivals": "; ".join(rivals) or "none",
    }
    for label, fact in facts.items():
        print(f"{label:<10}{printable(fact)}")
    for warning in diagnosis.warnings:
        print(f"{'warning':<10}{printable(warning)}")
    print()
    rows = [
        (_STYLES.get(entry.state, ""), [entry.id, entry.state, entry.detail.partition("\n")[0]])
        for entry in diagnosis.entries
    ]
    if rows:
        print_table(["entry", "state", "why"], rows)
        counts = Counter(entry.state for entry in diagnosis.entries)
        print(", ".join(f"{count} {state}" for state, count in counts.most_common()) + ".")
    if diagnosis.stands_down:
        print(printable(f"The plugin stands down: {diagnosis.stands_down}."))
    for line in diagnosis.error.split("\n") if diagnosis.error else ():
        common.console().print(common.safe_text(line, "red"), soft_wrap=True)
