import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from hpu_patches.cli import COMMANDS, main
from tests.support.toys import Toys, entry, run_python

SCHEMAS = Path(__file__).parents[3] / "schema"


@pytest.fixture
def manifest(tmp_path):
    return Toys(tmp_path).manifest(
        entry("a:old", "noop", vllm="<0.27"),
        entry("a:gated", "noop", when="TOY_FLAG"),
        entry("a:off", "noop"),
        entry("a:on", "noop", reason="[bold]\x1b[2J"),
    )


def test_json_says_whether_and_why(manifest, capsys, monkeypatch):
    monkeypatch.setenv("HPU_PATCHES_DISABLE", "patches-3")
    assert (
        main(["list", "--manifest", str(manifest), "--vllm", "0.27.0rc1", "--format", "json"]) == 0
    )
    listing = json.loads(capsys.readouterr().out)
    jsonschema.validate(listing, json.loads((SCHEMAS / "list.schema.json").read_text()))
    assert listing["vllm"] == "0.27.0"
    assert [(e["applies"], e["why"]) for e in listing["entries"]] == [
        (False, "out of range: 0.27.0 is not <0.27"),
        (False, "needs TOY_FLAG, but TOY_FLAG is unset"),
        (False, "disabled by HPU_PATCHES_DISABLE"),
        (True, "in range"),
    ]


def test_a_pipe_gets_whole_rows_and_no_escape_sequence(manifest, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TOY_FLAG", "1")
    assert main(["list", "--manifest", str(manifest), "--vllm", "0.30"]) == 0
    output = capsys.readouterr().out
    assert "\x1b" not in output and "3 of 4 entries apply to vLLM 0.30.0" in output
    assert output.splitlines()[1].startswith("patches-1") and output.splitlines()[1].endswith(
        "a:old"
    )


def test_a_narrow_terminal_gets_colour_and_whole_names(manifest):
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "hpu_patches",
        "list",
        "--manifest",
        manifest,
        "--vllm",
        "0.30",
    ]
    subprocess.run(
        command, stdout=theirs, env={**os.environ, "COLUMNS": "40", "TERM": "xterm"}, check=True
    )
    output = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "\x1b[" in output and "a:gated" in output and "…" not in output


def test_bad_input_exits_with_2(tmp_path, capsys):
    manifest = Toys(tmp_path).manifest(entry("a:f", "noop"), entry("a:f", "noop", vllm="<0.2"))
    assert main(["list", "--manifest", str(manifest), "--vllm", "0.30"]) == 2
    assert capsys.readouterr().err.startswith(f"error: {manifest}:9: patches-2: conflicts with")


def test_help_and_a_release_number_need_neither_vllm_nor_the_other_commands():
    result = run_python("""
        import contextlib, sys
        from hpu_patches.cli import main
        sys.modules["vllm"] = sys.modules["torch"] = sys.modules["httpx2"] = None
        with contextlib.suppress(SystemExit):
            main(["--help"])
        assert not [name for name in sys.modules if name.startswith("hpu_patches.cli.")]
        sys.exit(main(["list", "--vllm", "0.35.0"]))
    """)
    assert result.returncode == 0, result.stderr
    assert all(name in result.stdout for name in COMMANDS)
