"""Which plugin, manifest and settings a command finds, and that it says so."""

import json
from pathlib import Path

import pytest

from tests.support.entries import ROOT, run, run_json
from tests.support.toys import entry, manifest_text
from tests.support.verifying import NEW, OLD

GONE = "from vllm.utils.torch_utils import ModuleName\n"
BROKEN_ENTRY = manifest_text([entry("vllm.utils.torch_utils:ModuleName.__eq__", "noop")])
SOUND_ENTRY = manifest_text([entry("vllm.utils.math_utils:cdiv", "noop")])
PLUGIN = '[project]\nname = "acme"\nentry-points."vllm.general_plugins".acme = "acme:patch"\n'
RELEASES = "--since", OLD, "--vllm", NEW


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def found(*arguments):
    report = run_json("verify", *arguments)
    return sorted((finding["file"], finding["kind"]) for finding in report["findings"])


@pytest.mark.parametrize("manifest", ["plug/patches.yaml", "plug/src/acme/patches.yaml"])
@pytest.mark.parametrize("named", ["plug", "plug/src/acme", "plug/src/acme/__init__.py"])
def test_a_plugin_s_own_manifest_is_checked_with_it(manifest, named):
    write({"plug/pyproject.toml": PLUGIN, "plug/src/acme/__init__.py": "", manifest: BROKEN_ENTRY})
    result = run("verify", named, *RELEASES)
    assert (result.status, f"Using the manifest {manifest}," in result.out) == (1, True)
    assert run_json("verify", named, *RELEASES)["checked"]["manifests"] == [manifest]


def test_in_a_plugin_s_folder_its_code_and_manifest_are_checked(monkeypatch):
    write({"pyproject.toml": PLUGIN, "acme/__init__.py": GONE, "docs/index.md": ""})
    assert found(*RELEASES) == [("acme/__init__.py", "symbol-missing")]
    write({"acme/patches.yaml": BROKEN_ENTRY})
    assert [kind for _, kind in found(*RELEASES)] == ["symbol-missing", "target-missing"]
    monkeypatch.chdir("docs")
    assert len(found(*RELEASES)) == 2
    listed = run("list", "--vllm", NEW)
    assert ("1 of 1 entries" in listed.out, "acme/patches.yaml" in listed.err) == (True, True)


@pytest.mark.parametrize("settings", ["", '[tool.hpu-patches]\nignore = ["orphan"]\n'])
def test_a_manifest_in_a_package_is_found_without_an_entry_point(settings):
    write({"pyproject.toml": settings, "acme/__init__.py": GONE, "acme/patches.yaml": BROKEN_ENTRY})
    assert [kind for _, kind in found(*RELEASES)] == ["symbol-missing", "target-missing"]


@pytest.mark.parametrize("other", ["third_party/other", ".venv/lib/site-packages/other"])
def test_another_plugin_in_the_project_does_not_get_its_manifest(other):
    write({"pyproject.toml": PLUGIN, "acme/__init__.py": "", "patches.yaml": BROKEN_ENTRY})
    write({f"{other}/__init__.py": ""})
    assert (found(other, *RELEASES), len(found("acme", *RELEASES))) == ([], 1)


@pytest.fixture
def unchecked(monkeypatch):
    """For the tests of what is chosen: checking the bundled plugin would take seconds."""
    monkeypatch.setattr("hpu_patches.cli.review.check_all", lambda context: ([], []))


def test_elsewhere_the_bundled_manifest_is_used_and_named(unchecked):
    write({"pyproject.toml": '[project]\nname = "other"\n', "other/__init__.py": GONE})
    assert "Using the bundled manifest" in run("verify", "--vllm", NEW).out


def test_an_overlay_is_checked_without_the_bundled_entries(unchecked):
    write({"fix.yaml": SOUND_ENTRY})
    for folder in (".", ROOT):
        with pytest.MonkeyPatch.context() as patch:
            overlay = Path("fix.yaml").absolute()
            patch.chdir(folder)
            checked = run_json("verify", "--overlay", overlay, "--vllm", NEW)["checked"]
        assert (checked["packages"], len(checked["manifests"])) == ([], 1)
    checked = run_json("verify", "--bundled", "--overlay", "fix.yaml", "--vllm", NEW)["checked"]
    assert checked["packages"] == ["hpu_runtime"]


def test_an_overlay_on_the_runtime_brings_the_bundled_entries(unchecked):
    write({"fix.yaml": manifest_text([entry("hpu_runtime.cards:find_cards", "noop")])})
    checked = run_json("verify", "--overlay", "fix.yaml", "--vllm", NEW)["checked"]
    assert len(checked["manifests"]) == 2


def test_an_overlay_called_patches_yaml_is_not_the_manifest():
    write({"patches.yaml": BROKEN_ENTRY})
    assert found("--overlay", "patches.yaml", "--vllm", NEW) == [("patches.yaml", "target-missing")]


def test_two_manifests_are_not_guessed_between():
    write({f"plug/{name}/{file}": "" for name in "ab" for file in ("__init__.py", "patches.yaml")})
    result = run("verify", "plug", "--vllm", NEW)
    assert (result.status, "several manifests" in result.err) == (2, True)


def test_every_source_and_every_vllm_is_checked():
    write({"a/__init__.py": GONE, "b/__init__.py": "", "c/__init__.py": ""})
    write({"c/patches.yaml": BROKEN_ENTRY})
    report = run_json("verify", "--source", "a", "--source", "b", "c", "--vllm", NEW, "--vllm", OLD)
    assert sorted(report["checked"]["packages"]) == ["a", "b", "c"]
    assert report["vllm"] == f"{NEW}, {OLD}"
    assert {(f["file"], f["vllm"]) for f in report["findings"]} == {
        ("a/__init__.py", NEW),
        ("c/patches.yaml", NEW),
    }
    result = run("verify", "a", "--vllm", NEW, "--vllm", OLD, "--diff", "e.patch")
    assert (result.status, "Run it for each" in result.err) == (2, True)


@pytest.mark.parametrize("flag", ["--since", "--manifest", "--fix"])
def test_a_flag_that_takes_one_value_refuses_a_second(flag):
    with pytest.raises(SystemExit, match="2"):
        run("verify", flag, "a", flag, "b")


SETTINGS = f"""
[tool.hpu-patches]
source = "lib/acme"
manifest = "conf/entries.yaml"
since = "{OLD}"
vllm = ["{NEW}"]
baseline = "known.json"
ignore = ["target-missing"]
exclude = ["legacy/"]
"""


def test_the_settings_are_used_and_flags_beat_them(monkeypatch):
    write({"plug/pyproject.toml": SETTINGS, "plug/conf/entries.yaml": BROKEN_ENTRY})
    write({"plug/lib/acme/__init__.py": GONE, "plug/lib/acme/legacy/a.py": GONE})
    write({"plug/known.json": '{"version": 1, "findings": []}'})
    (finding,) = run_json("verify", "plug")["findings"]
    assert finding["locations"] == [{"file": "plug/lib/acme/__init__.py", "line": 1}]
    assert found("plug", "--vllm", OLD) == []
    monkeypatch.chdir("plug")
    assert found("--exclude", "./lib/acme/__init__.py") == found("--ignore", "symbol-missing") == []
    result = run("verify", "--update-baseline")
    assert (result.status, "Using the settings in pyproject.toml." in result.out) == (0, True)
    assert len(json.loads(Path("known.json").read_text())["findings"]) == 1


def test_settings_can_say_that_there_is_no_manifest():
    write({"pyproject.toml": "[tool.hpu-patches]\nmanifest = false\n", "acme/__init__.py": GONE})
    write({"patches.yaml": "apiVersion: v1\n"})
    assert found(*RELEASES) == [("acme/__init__.py", "symbol-missing")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            'sources = "acme"',
            "`sources` is no setting of [tool.hpu-patches]. Did you mean `source`",
        ),
        ('source = "acne"', "`source` names acne, which is not there"),
        ("since = 0.20", "`since` must be text in quotes"),
        ('ignore = ["body_changed"]', "`body_changed` is no kind of finding. Did you mean"),
        ("exclude = [1]", "`exclude` must be text in quotes, or a list"),
        ('tests = "yes"', "`tests` must be true or false"),
    ],
)
def test_a_faulty_setting_is_named_with_its_line(line, message):
    write({"pyproject.toml": f"[project]\nname = 'acme'\n[tool.hpu-patches]\n{line}\n"})
    result = run("verify", "--vllm", NEW)
    assert (result.status, f"pyproject.toml:4: {message}" in result.err) == (2, True), result.err


def test_settings_saved_on_windows_are_read():
    write({"acme/__init__.py": GONE})
    text = '[tool.hpu-patches]\r\nignore = "symbol-missing"\r\n'
    Path("pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    assert found(*RELEASES) == []
