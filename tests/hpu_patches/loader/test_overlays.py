"""An overlay as an operator ships it: with its code beside it, and with a lock file."""

import sys

import pytest

from hpu_patches import InputError
from tests.support.entries import RELEASE, run, run_json
from tests.support.toys import entry, manifest_text

UPSTREAM = "LIMIT = 3\ndef f(a):\n    return min(a, 1)\ndef g(): pass\n"
EDIT = entry("toy.m:f", "edit", edits=[{"old": "min(a, 1)", "new": "min(a, 2)"}])


@pytest.fixture
def ship(toys, tmp_path_factory, monkeypatch):
    """Writes an overlay and files beside it, in a folder that is not on `sys.path`."""
    toys.write(toy_m=UPSTREAM)
    monkeypatch.setenv("HPU_PATCHES_VLLM_VERSION", RELEASE)
    overlays = []

    def ship(*patches, **files):
        folder = tmp_path_factory.mktemp("ops")
        for name, text in files.items():
            (folder / f"{name}.py").write_text(text)
        overlays.append(folder / "hot.yaml")
        overlays[-1].write_text(manifest_text(patches))
        monkeypatch.setenv("TOY_OVERLAY", ":".join(map(str, overlays)))
        return overlays[-1]

    yield ship
    for name in ("my_fixes", "my_helpers"):
        sys.modules.pop(name, None)


def test_code_beside_the_overlay_is_found_and_nothing_else_there(toys, ship):
    fixes = "import os, my_helpers\ndef f(a): return my_helpers.ANSWER"
    patch = entry("toy.m:f", "replace", impl="my_fixes:f")
    ship(patch, my_fixes=fixes, my_helpers="ANSWER = 42", stranger="")
    toys.start()
    assert toys.load("toy.m").f(0) == 42
    with pytest.raises(ImportError):
        toys.load("stranger")


def test_an_installed_module_is_never_covered(toys, ship, log):
    ship(entry("toy.m:NEW", "add", impl="colorsys:ONE_THIRD"), colorsys="ONE_THIRD = 0")
    toys.start()
    assert toys.load("toy.m").NEW == 1 / 3
    assert any("`colorsys` is installed, so" in line for line in log)


def test_two_overlays_cannot_have_modules_of_one_name(toys, ship):
    for name in "fg":
        ship(entry(f"toy.m:{name}", "wrap", impl="my_fixes:f", id=name), my_fixes="")
    with pytest.raises(InputError, match="`my_fixes` is both in"):
        toys.plugin().force()


def checked(toys, overlay):
    arguments = "--manifest", toys.manifest(), "--overlay", overlay, "--vllm", RELEASE
    return [f"{f['severity']}[{f['kind']}]" for f in run_json("verify", *arguments)["findings"]]


def accept(toys, overlay):
    return run("accept", "--manifest", toys.manifest(), "--overlay", overlay, "--vllm", RELEASE)


@pytest.mark.parametrize(
    ("old", "new", "findings"),
    [
        ("def g", "def h", []),
        ("    return", "    # A comment.\n    return", []),
        ("min(a, 1)", "min(a, 2)", ["warning[already-upstream]"]),
        ("    return", "    a += 1\n    return", ["error[target-changed]"]),
        ("LIMIT = 3", "LIMIT = 4", ["error[target-changed]"]),
    ],
)
def test_a_locked_overlay_starts_unless_a_target_has_drifted(toys, ship, old, new, findings):
    overlay = ship(EDIT, entry("toy.m:LIMIT", "set", value=9))
    assert accept(toys, overlay).status == 0
    assert overlay.with_suffix(".lock").exists() and not (toys.root / "patches.lock").exists()
    toys.write(toy_m=UPSTREAM.replace(old, new))
    assert checked(toys, overlay) == findings
    if findings == ["error[target-changed]"]:
        with pytest.raises(InputError, match=r"has changed since(.|\n)*TOY_UNREVIEWED=1"):
            toys.plugin().force()
        assert accept(toys, overlay).status == 0
    toys.plugin().force()
    assert toys.load("toy.m").f(5) == 2


def test_a_variable_starts_a_drifted_overlay_with_a_warning(toys, ship, log, monkeypatch):
    accept(toys, ship(EDIT))
    toys.write(toy_m=UPSTREAM.replace("(a):", "(a, b=0):"))
    monkeypatch.setenv("TOY_UNREVIEWED", "1")
    toys.plugin().force()
    assert toys.load("toy.m").f(5) == 2
    assert any(line.startswith("WARNING") and "has changed since" in line for line in log)


def test_a_corrupt_lock_stops_start_up(toys, ship):
    ship(EDIT).with_suffix(".lock").write_text("nonsense")
    with pytest.raises(InputError, match="not a lock file"):
        toys.plugin().force()


def test_accept_without_a_manifest_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("accept", "--vllm", RELEASE)
    assert result.status == 2 and "no manifest here to lock" in result.err


def test_a_hot_fix_changes_the_key_of_vllms_compile_cache(toys, ship):
    from vllm import envs

    before = set(envs.compile_factors())
    ship(EDIT)
    plugin = toys.start()
    assert set(envs.compile_factors()) > before
    plugin.undo()
    assert set(envs.compile_factors()) == before
