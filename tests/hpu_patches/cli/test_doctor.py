import json
from pathlib import Path

import jsonschema
import pytest

from hpu_patches.cli import main
from tests.support.toys import Toys, entry, install_entry_points

pytestmark = pytest.mark.engine
SCHEMA = Path(__file__).parents[3] / "schema" / "doctor.schema.json"


def diagnose(capsys, *flags):
    status = main(["doctor", "--format", "json", *map(str, flags)])
    diagnosis = json.loads(capsys.readouterr().out)
    jsonschema.validate(diagnosis, json.loads(SCHEMA.read_text()))
    return status, diagnosis


def test_every_entry_of_ours_applies(capsys, simulator):
    status, diagnosis = diagnose(capsys)
    assert (status, diagnosis["error"]) == (0, None)
    assert diagnosis["platform"] == "hpu_runtime.platform.HPUPlatform"
    assert {e["state"] for e in diagnosis["entries"]} <= {"applied", "skipped", "missing"}
    assert any("simulated" in warning.lower() for warning in diagnosis["warnings"])


def test_it_forces_entries_and_reports_every_failure_and_a_rival(tmp_path, capsys, monkeypatch):
    files = Toys(tmp_path)
    files.write(
        toy_a="",
        toy_b="def f(): pass",
        toy_c="def f(): pass",
        toy_rival="def register(): return 'vllm.platforms.interface.UnspecifiedPlatform'",
    )
    install_entry_points(tmp_path, "rival", {"vllm.platform_plugins": "toy.rival:register"})
    overlay = files.manifest(
        entry("toy.a:f", "noop"), entry("toy.b:f", "uncompile"), entry("toy.c:f", "noop")
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("HPU_PATCHES_DEVICE", "auto")
    status, diagnosis = diagnose(capsys, "--overlay", overlay)
    assert status == 1 and "`rival` is active" in diagnosis["stands_down"]
    assert [e["state"] for e in diagnosis["entries"][-3:]] == ["failed", "failed", "applied"]
    assert [p["name"] for p in diagnosis["platform_plugins"] if p["rival"]] == ["rival"]


def test_a_bad_setting_exits_with_2(capsys, monkeypatch):
    monkeypatch.setenv("HPU_PATCHES_DEVICE", "bogus")
    assert main(["doctor"]) == 2
    assert capsys.readouterr().err.startswith("error: HPU_PATCHES_DEVICE='bogus'")


def test_a_device_that_vllm_plugins_leaves_out_is_reported(capsys, monkeypatch):
    monkeypatch.setenv("HPU_PATCHES_DEVICE", "sim")
    monkeypatch.setenv("VLLM_PLUGINS", "other")
    status, diagnosis = diagnose(capsys)
    assert (status, diagnosis["entries"]) == (1, [])
    assert diagnosis["error"].startswith(
        "HPU_PATCHES_DEVICE=sim asks for this plugin, but VLLM_PLU"
    )
    assert "It leaves out: hpu_patches" in diagnosis["error"]
