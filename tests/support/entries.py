"""A scratch plugin, and real vLLM releases with small edits, for testing the checks on entries."""

import json
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import jsonschema

from hpu_patches.cli import main
from hpu_patches.manifest import load_manifest
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_entries
from hpu_patches.sources import open_release
from tests.support.toys import manifest_text

ROOT = Path(__file__).parents[2]
RELEASE = "0.35.0"
LATE = {"phase": "load_general_plugins"}


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    out, err = StringIO(), StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def run_json(command, *arguments):
    """A command's JSON output, which must match its published schema."""
    report = json.loads(run(command, *arguments, "--format", "json").out)
    jsonschema.validate(report, json.loads((ROOT / f"schema/{command}.schema.json").read_text()))
    return report


class Project:
    """A folder with a manifest and the package `acme`."""

    def __init__(self, root):
        self.root = root
        self.manifest = root / "patches.yaml"
        self.lock = root / "patches.lock"
        self.package = root / "acme"
        self.package.mkdir()
        self.write(__init__="")

    def write(self, **modules):
        for name, source in modules.items():
            (self.package / f"{name}.py").write_text(textwrap.dedent(source))

    def declare(self, *patches, **sections):
        self.manifest.write_text(manifest_text(patches, **sections))

    def check(self, vllm=RELEASE, since=None, overlays=()):
        manifest = load_manifest(self.manifest, overlays)
        since = since and open_release(str(since))
        return list(check_entries(Context(manifest, open_release(str(vllm)), since)))

    def run(self, command, *arguments, vllm=RELEASE):
        return run(command, *arguments, "--manifest", self.manifest, "--vllm", vllm)

    def edited(self, version, file, old, new, base=RELEASE):
        """A checkout that calls itself `version`: links to a release, but for one edited file."""
        real, root = open_release(base).root / "vllm", self.root / f"vllm-{version}"
        text = (real / file).read_text()
        assert old in text
        for folder in reversed(Path(file).parents):
            (root / "vllm" / folder).unlink(missing_ok=True)
            (root / "vllm" / folder).mkdir(parents=True)
            for child in (real / folder).iterdir():
                (root / "vllm" / folder / child.name).symlink_to(child)
        stated = f"__version__ = {version!r}\n"
        for name, content in ((file, text.replace(old, new, 1)), ("_version.py", stated)):
            (root / "vllm" / name).unlink(missing_ok=True)
            (root / "vllm" / name).write_text(content)
        return root


def kinds(findings):
    return [f"{finding.severity}[{finding.kind}]" for finding in findings]
