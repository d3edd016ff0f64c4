import json
import shutil
from pathlib import Path

import pytest

from tests.support.entries import run
from tests.support.verifying import NEW, OLD

GONE = "from vllm.utils.torch_utils import ModuleName\n"
OTHER = "from vllm.utils.torch_utils import cuda_device_count_stateless\n"
CALL = "from vllm.v1.kv_offload.abstract import PrepareStoreOutput as Output\nOutput({})\n"


@pytest.fixture
def file(source, tmp_path):
    path = tmp_path / "known.json"
    result = source.write(GONE).run("--baseline", path, "--update-baseline")
    assert (result.status, "Wrote 1 row" in result.out) == (0, True)
    return path


def test_it_survives_moved_lines_and_another_checkout(source, file, tmp_path, monkeypatch):
    source.write(f"import os\n\ndef later():\n    {GONE}")
    shutil.copytree(source.package, tmp_path / "elsewhere" / "acme")
    monkeypatch.chdir(tmp_path / "elsewhere")
    result = run("verify", "--source", "acme", "--since", OLD, "--vllm", NEW, "--baseline", file)
    assert result.status == 0
    assert "hides 1 finding" in result.out and "stale" not in result.out


def test_only_what_is_new_is_reported(source, file):
    source.write(GONE + OTHER).write(GONE, "more")
    findings = source.findings("--baseline", file)
    places = {(f["file"].rpartition("/")[2], f["line"], len(f["locations"])) for f in findings}
    assert places == {("__init__.py", 2, 1), ("more.py", 1, 1)}


def test_one_more_use_in_the_same_file_is_new(source, file):
    (finding,) = source.write(GONE + GONE).findings("--baseline", file)
    assert [place["line"] for place in finding["locations"]] == [1, 2]


def test_another_fault_in_the_same_call_is_new(source, file):
    source.write(CALL.format("[], None, block_hashes_evicted=[]"))
    source.run("--baseline", file, "--update-baseline")
    source.write(CALL.format("block_hashes_to_store=[], store_spec=None, block_hashes_evicted=[]"))
    assert source.run("--baseline", file).status == 1


def test_a_warning_that_became_an_error_is_new(source, file):
    file.write_text(file.read_text().replace('"error"', '"warning"'))
    assert source.run("--baseline", file).status == 1


def test_a_stale_row_is_named_and_an_update_removes_it(source, file):
    result = source.write("import vllm").run("--baseline", file, "--strict")
    assert result.status == 0
    assert "stale: symbol-missing vllm.utils.torch_utils:ModuleName" in result.out
    assert "stale" in source.run("--baseline", file, "--format", "json").err
    source.run("--baseline", file, "--update-baseline")
    assert json.loads(file.read_text())["findings"] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_note_is_kept_however_the_file_was_saved(source, file, encoding):
    edited = file.read_text().replace('{"severity"', '{"note": "Zoë knows", "severity"')
    file.write_text(edited, encoding, newline="\r\n")
    assert source.run("--baseline", file).status == 0
    source.run("--baseline", file, "--update-baseline")
    assert json.loads(file.read_text())["findings"][0]["note"] == "Zoë knows"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"version": 1,\n<<<<<<< HEAD\n', "known.json:3: this is not a baseline"),
        ('{"version": 1, "findings": [{"kind": "x", "files": {}}]}', "row 1, `severity`"),
        ("[]", "the file"),
    ],
)
def test_another_file_is_refused_and_left_alone(source, file, text, cause):
    file.write_text(text)
    result = source.run("--baseline", file, "--update-baseline")
    assert (result.status, cause in result.err, file.read_text()) == (2, True, text)


def test_the_flags_need_a_file(source, tmp_path):
    source.write(GONE)
    assert "--update-baseline writes it" in source.run("--baseline", tmp_path / "absent").err
    assert "needs --baseline" in source.run("--update-baseline").err


def test_a_baseline_of_the_first_release_still_holds(source):
    source.write("""
        from vllm.utils.torch_utils import ModuleName
        from vllm.platforms.interface import Platform
        class Ours(Platform): pass
    """)
    stored = Path(__file__).with_name("first_release_baseline.json")
    result = source.run("--baseline", stored, "--strict")
    assert (result.status, "hides 2 findings" in result.out, "stale" in result.out) == (
        0,
        True,
        False,
    )
