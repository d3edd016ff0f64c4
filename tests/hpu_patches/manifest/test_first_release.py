"""Files that were written for the first release open whole. Never edit those in first_release/."""

from pathlib import Path

import pytest
import yaml
from packaging.version import Version

from hpu_patches.lock import read_lock
from hpu_patches.lock.write import render
from hpu_patches.manifest import default_manifest_path, find_conflicts, load_manifest, select
from hpu_patches.rules import conflict
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import misfits
from hpu_patches.rules.entry_resolution import Resolver
from hpu_patches.sources import open_release
from tests.support.entries import run_json

FOLDER = Path(__file__).with_name("first_release")
MANIFEST, OVERLAY = FOLDER / "patches.yaml", FOLDER / "overlay.yaml"


def as_written(path):
    """Each entry by id, as another YAML reader sees it."""
    data = yaml.safe_load(path.read_text())
    return {e["id"]: e for key in ("patches", "kernels", "platform") for e in data[key]}


def as_loaded(manifest):
    return {entry.id: entry.as_written() for entry in manifest.entries}


def test_the_manifest_and_its_overlay_have_every_key_and_the_digests_that_they_had():
    alone, overlaid = load_manifest(MANIFEST), load_manifest(MANIFEST, [OVERLAY])
    assert as_loaded(alone) == as_written(MANIFEST)
    assert alone.plugin.as_written() == yaml.safe_load(MANIFEST.read_text())["plugin"]
    assert as_loaded(overlaid) == as_written(MANIFEST) | as_written(OVERLAY)
    assert (alone.digest, overlaid.digest) == ("a2064df9d967", "9967b50bc73c")


def test_the_overlay_lies_over_todays_manifest():
    manifest = load_manifest(default_manifest_path(), [OVERLAY])
    assert as_written(OVERLAY).items() <= as_loaded(manifest).items()
    assert find_conflicts(manifest.entries) == []


@pytest.fixture
def copied(tmp_path):
    """Every entry of the first release as an overlay, as if an operator had copied them all."""
    data = yaml.safe_load(MANIFEST.read_text())
    del data["plugin"]
    (tmp_path / "copied.yaml").write_text(yaml.safe_dump(data))
    return tmp_path / "copied.yaml"


@pytest.mark.parametrize("release", ["0.14.1", "0.20.0", "0.26.0", "0.35.0"])
def test_copies_of_its_entries_fit_todays_code(copied, release):
    manifest = load_manifest(default_manifest_path(), [copied])
    resolver = Resolver(Context(manifest, open_release(release)))
    findings = [
        *conflict.check(resolver),
        *(f for r in resolver.entries for f in misfits(r, resolver)),
    ]
    assert [finding.message for finding in findings if finding.severity == "error"] == []


@pytest.mark.engine
def test_copies_of_its_entries_start(copied, simulator):
    diagnosis = run_json("doctor", "--overlay", copied)
    assert diagnosis["error"] is None
    assert {entry["state"] for entry in diagnosis["entries"]} <= {"applied", "skipped", "missing"}


def test_each_id_can_still_be_disabled():
    ids = list(as_written(MANIFEST))
    decisions = select(load_manifest(default_manifest_path()), Version("0.35.0"), ids)
    assert not any(decision.applies for decision in decisions if decision.entry.id in ids)


def test_the_lock_file_is_written_back_as_it_was():
    assert render(read_lock(MANIFEST)) == (FOLDER / "patches.lock").read_text()


@pytest.mark.parametrize("release", ["0.26.0", "0.35.0"])
def test_the_lock_files_fingerprints_still_match(release):
    resolver = Resolver(Context(load_manifest(MANIFEST), open_release(release)))
    found = {r.entry.id: r.code.fingerprint for r in resolver.entries if r.code}
    records = read_lock(MANIFEST).records
    assert len(found) > 40
    assert found == {name: records[name].fingerprints[Version(release)] for name in found}
