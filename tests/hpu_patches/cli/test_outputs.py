"""Standard output in place of a file, SARIF, Markdown's quoting, and the shells' completion."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hpu_patches.cli import COMMANDS, markup
from tests.support.entries import run
from tests.support.verifying import NEW, OLD

GONE = "from vllm.utils.torch_utils import ModuleName\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_a_repair_has_standard_output_to_itself(source, name):
    source.write(GONE)
    fix, diff = source.run("--fix", name), source.run("--diff", name)
    assert [entry["action"] for entry in yaml.safe_load(fix.out)["patches"]] == ["alias"]
    assert "error[symbol-missing]" in fix.err
    subprocess.run(["git", "apply"], input=diff.out, text=True, check=True)
    assert source.findings() == []
    assert yaml.safe_load(source.run("--fix", name).out)["patches"] == []
    assert not Path("-").exists()


def test_a_baseline_can_go_to_standard_output(source):
    result = source.write(GONE).run("--baseline", "-", "--update-baseline")
    assert [row["kind"] for row in json.loads(result.out)["findings"]] == ["symbol-missing"]
    assert source.run("--baseline", "-").status == source.run("--fix=-", "--diff=-").status == 2


def test_sarif_has_a_result_for_each_place(source):
    source.write(GONE).write(f"import os\n{GONE}", "é")
    (only,) = json.loads(source.run("--format", "sarif").out)["runs"]
    (rule,) = only["tool"]["driver"]["rules"]
    assert (rule["id"], rule["shortDescription"]["text"][0].isupper()) == ("symbol-missing", True)
    places = [result["locations"][0]["physicalLocation"] for result in only["results"]]
    assert [(p["artifactLocation"]["uri"], p["region"]["startLine"]) for p in places] == [
        ("acme/__init__.py", 1),
        ("acme/%C3%A9.py", 2),
    ]
    assert {(r["level"], r["ruleIndex"]) for r in only["results"]} == {("error", 0)}


def test_markdown_between_releases_is_grouped_by_release(source):
    text = source.write(GONE).run("--format", "markdown").out
    assert text.startswith(f"## vLLM `{OLD}` to `{NEW}`\n")
    assert f"### What breaks the plugin\n\n#### vLLM `{NEW}`\n\n- **Error**" in text


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text("a1 `*_[]()<>@#!&\\|~:.\n", max_size=14))
def test_any_text_stays_text_in_markdown(text):
    for quoted in (markup.prose(text), markup.code(text)):
        _, inline, _ = MarkdownIt("gfm-like", {"linkify": False}).parse(f"Start {quoted}")
        assert {token.type for token in inline.children} <= {"text", "code_inline"}
        plain = "".join(token.content for token in inline.children if token.type == "text")
        assert not set(plain) & set("@#<*_[&\\`")


def test_bash_completes_commands_flags_and_kinds():
    script = run("completion", "bash").out

    def completed(*words):
        ask = f"COMP_WORDS=(hpu-patches {' '.join(words)}); COMP_CWORD={len(words)}"
        show = '_shtab_hpu_patches; echo "${COMPREPLY[*]}"'
        command = ["bash", "-c", f"{script}\n{ask}\n{show}"]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    assert completed("ver") == ["verify"]
    assert completed("verify", "--bis") == ["--bisect"]
    assert completed("verify", "--ignore", "body") == ["body-changed"]


@pytest.mark.parametrize("command", ["verify", "scan", "cache", "completion"])
def test_help_ends_with_examples(command):
    assert command in COMMANDS
    program = [Path(sys.executable).with_name("hpu-patches"), command, "--help"]
    assert f"examples:\n  hpu-patches {command}" in subprocess.check_output(program, text=True)
