"""Our platform stops on a vLLM beyond its lock file."""

import os
import subprocess
import sys

import pytest

from hpu_patches import versions
from hpu_patches.errors import InputError
from hpu_patches.loader.unreviewed import refuse_unreviewed


@pytest.fixture
def check(tmp_path, monkeypatch):
    (tmp_path / "patches.lock").write_text("version: 1\nreleases: [0.20.0, 0.36.0]\nentries: {}\n")
    monkeypatch.delenv(versions.VERSION_VARIABLE, raising=False)

    def check(installed):
        monkeypatch.setattr(versions, "reported_version", lambda: installed)
        return refuse_unreviewed(tmp_path / "patches.yaml", "X_UNREVIEWED")

    return check


@pytest.mark.parametrize("installed", ["0.27.1", "0.36.0+empty", "0.36.0rc2", "0.36.2", "0.1.dev7"])
def test_a_reviewed_release_or_a_fix_of_it_starts(check, installed):
    assert check(installed) is None


@pytest.mark.parametrize("installed", ["0.37.0", "0.37.0rc1", "0.36.1rc1.dev40+gabc", "1.0.0"])
def test_a_later_release_or_main_stops_unless_the_user_insists(check, monkeypatch, installed):
    with pytest.raises(InputError, match=r"newer than 0.36.0.*selftest.*X_UNREVIEWED=1"):
        check(installed)
    monkeypatch.setenv("X_UNREVIEWED", "1")
    assert check(installed) is None


def test_naming_an_older_release_does_not_review_the_installed_one(check, monkeypatch):
    monkeypatch.setenv(versions.VERSION_VARIABLE, "0.36.0")
    with pytest.raises(InputError, match=r"vLLM 0\.37\.0 is newer"):
        check("0.37.0")


def test_a_switch_that_is_neither_on_nor_off_is_an_error(check, monkeypatch):
    monkeypatch.setenv("X_UNREVIEWED", "maybe")
    with pytest.raises(InputError, match="neither on nor off"):
        check("0.37.0")


@pytest.mark.parametrize(("device", "stops"), [("sim", True), ("off", False)])
def test_vllm_stops_only_if_our_platform_is_the_active_one(simulator, device, stops):
    code = "from vllm.plugins import load_general_plugins; load_general_plugins()"
    env = {**os.environ, versions.VERSION_VARIABLE: "9.0.0", "HPU_PATCHES_DEVICE": device}
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (result.returncode != 0, "HPU_PATCHES_UNREVIEWED=1" in result.stderr) == (stops, stops)
