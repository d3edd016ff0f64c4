"""What the command does when a check, the machine or its input goes wrong."""

import importlib.util
import json
import os
from pathlib import Path

import psutil
import pytest

from hpu_selftest.secrets import Secrets
from tests.support.entries import run
from tests.support.selftests import selftest
from tests.support.servers import PYTHONPATH

KEY, TOKEN = "sk-live-0123456789", "a-token-for-the-hub"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mishaps")
    (info := folder / "mishaps-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mishaps\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[hpu_patches.selftest]\nmishaps = tests.support.mishaps:extension\n"
    )
    return folder


@pytest.fixture(scope="module")
def mishaps(simulator, folder):
    env = {"PYTHONPATH": os.pathsep.join([PYTHONPATH, str(folder)]), "MISHAPS_FOLDER": str(folder)}
    env |= {
        "MY_API_KEY": KEY,
        "VLLM_API_KEY": "abc",
        "VLLM_MODEL_REDIRECT_PATH": str(Path.home() / "x"),
    }
    options = ["--timeout=6", "--report", folder / "report.json", "--hf-token", TOKEN, "--seed=3"]
    return selftest("--check=kernels/mishaps", *options, env=env)


@pytest.mark.parametrize(
    ("check", "status", "words"),
    [
        ("raises", "crashed", "KeyError"),
        ("is_refused", "refused", "does not support that"),
        ("segfaults", "crashed", "Segmentation fault"),
        ("hangs", "crashed", "ended after 6 seconds"),
        ("exits", "crashed", "without an answer"),
        ("passes", "passed", "Fine."),
    ],
)
def test_one_check_s_mishap_ends_no_other(mishaps, check, status, words):
    result = mishaps.checks[f"kernels/mishaps/{check}"]
    assert (result["status"], mishaps.status) == (status, 1)
    assert words in result["detail"]


def test_a_hung_check_leaves_no_process(mishaps, folder):
    pid = int((folder / "child").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_the_report_has_the_logs_and_no_secret(mishaps, folder):
    text = (folder / "report.json").read_text()
    report = json.loads(text)
    assert "Signing in with <hidden>" in report["logs"]["kernels/mishaps/raises"]
    assert "in segfaults" in report["logs"]["kernels/mishaps/segfaults"]
    settings = report["environment"]["settings"]
    assert (settings["VLLM_API_KEY"], settings["VLLM_MODEL_REDIRECT_PATH"]) == ("<hidden>", "~/x")
    for secret in (KEY, TOKEN, "hunter22"):
        assert secret not in text + json.dumps(mishaps.checks) + mishaps.progress


def test_the_command_that_repeats_a_check_has_the_engine_s_options(mishaps):
    detail = mishaps.checks["kernels/mishaps/exits"]["detail"]
    assert detail.endswith("selftest --check kernels/mishaps/exits --hf-token <hidden> --seed=3")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Authorization: Bearer abc.def", "Authorization: Bearer <hidden>"),
        ("using hf_abcdefghijklmnopqrstuv", "using <hidden>"),
        ("https://host/model?sig=xyz&n=1 failed", "https://host/model?<hidden>&<hidden> failed"),
        ("the password is swordfish", "the password is <hidden>"),
        ("8192 tokens in /home/work", "8192 tokens in /home/work"),
    ],
)
def test_what_is_hidden(text, shown):
    flags = ["--max-num-batched-tokens", "8192", "--config", '{"password": "swordfish"}']
    assert Secrets({"PWD": "/home/work"}, flags).hidden_in(text) == shown


@pytest.mark.parametrize(
    ("missing", "advice"),
    [
        ("torch", "pip install torch"),
        ("transformers", "pip install transformers"),
        ("peft", "pip install peft"),
        ("vllm", 'pip install ".[sim]"'),
    ],
)
def test_a_missing_package_is_named(monkeypatch, missing, advice):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == missing else find(name)
    )
    result = run("selftest")
    assert result.status == 2
    assert f"needs {missing}" in result.err and advice in result.err


def test_a_report_that_cannot_be_written_is_refused_at_once(tmp_path):
    result = run("selftest", "--report", tmp_path / "absent" / "report.json")
    assert (result.status, "cannot be written" in result.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--check", "text/lama/cold"], "Did you mean `text/llama/cold`?"),
        (["--model", "./absent"], "./absent is no folder with a config.json"),
        (["--quik"], "Neither selftest nor vLLM's engine takes"),
        (["--logprobs-mode", "raw_logits"], "The reference cannot follow --logprobs-mode"),
    ],
)
def test_bad_input(simulator, arguments, message):
    result = run("selftest", *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.slow
def test_without_a_platform_nothing_passes(monkeypatch):
    monkeypatch.setenv("HPU_PATCHES_DEVICE", "off")
    result = run("selftest", "--quick")
    assert result.status == 1
    assert result.out.count("no plugin is active") == 1 and "Nothing was proved" in result.out
