import os
import signal
import subprocess
import sys

import pytest

from hpu_runtime import cards, startup


def accelerator(root, number, model, node=True):
    device = root / "sys" / f"accel{number}" / "device"
    device.mkdir(parents=True)
    if model:
        (device / "device_type").write_text(f"{model}\n")
    (root / "dev").mkdir(exist_ok=True)
    if node:
        (root / "dev" / f"accel{number}").touch()


def test_only_gaudi_cards_that_can_be_opened_count(tmp_path):
    accelerator(tmp_path, 0, None)
    accelerator(tmp_path, 1, "GAUDI3")
    accelerator(tmp_path, 2, "GAUDI3", node=False)
    accelerator(tmp_path, 3, "NPU")
    assert cards.find_cards(tmp_path / "sys", tmp_path / "dev") == ["GAUDI3"]
    assert cards.find_cards(tmp_path / "none", tmp_path / "dev") == []


def test_a_worker_takes_the_module_of_its_rank(monkeypatch):
    monkeypatch.setenv("HLS_MODULE_ID", "")
    monkeypatch.setenv("HABANA_VISIBLE_MODULES", "4, 6")
    cards.claim_module(1)
    assert os.environ["HLS_MODULE_ID"] == "6"
    with pytest.raises(ValueError, match=r"3 workers .* lists 2"):
        cards.claim_module(2)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"HPU_PATCHES_DEVICE": "cuda"}, "must be one of auto, gaudi, sim, off"),
        ({"HPU_PATCHES_DEVICE": "gaudi", "PT_HPU_LAZY_MODE": "1"}, "lazy mode"),
    ],
)
def test_bad_settings(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=message):
        startup.activate()


def test_sigpipe_is_blocked_before_the_bridge_loads(monkeypatch):
    masks = []
    monkeypatch.setenv("HPU_PATCHES_DEVICE", "gaudi")
    monkeypatch.setattr(
        startup, "_load_bridge", lambda: masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    )
    before = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPIPE])
    startup.activate()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert signal.SIGPIPE in masks[0]


@pytest.mark.engine
def test_opening_a_card_is_tried_again(plugin, monkeypatch):
    from hpu_runtime.worker import distributed

    failures = []

    def init():
        if failures:
            raise RuntimeError(failures.pop())

    monkeypatch.setattr(distributed.torch.hpu, "init", init)
    monkeypatch.setattr(distributed, "_SECONDS_BETWEEN_ATTEMPTS", (0, 0))
    failures += ["synStatus=8 [Device not found] Device acquire failed."] * 5
    with pytest.raises(RuntimeError, match="compact_memory"):
        distributed.open_card()
    distributed.open_card()
    assert failures == []


no_card = pytest.mark.skipif(bool(cards.find_cards()), reason="this machine has a card")


def run(script, device):
    env = {name: value for name, value in os.environ.items() if name != "HPU_PATCHES_DEVICE"}
    env.update({"HPU_PATCHES_DEVICE": device} if device else {})
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@no_card
def test_gaudi_without_the_bridge_says_what_is_missing():
    result = run("from hpu_runtime.startup import activate; activate()", "gaudi")
    assert "needs Intel's habana-torch-plugin" in result.stderr


@no_card
@pytest.mark.engine
def test_with_no_card_and_no_setting_nothing_changes():
    script = """
import os, sys, torch
before = dict(vars(torch.accelerator))
from vllm.platforms import current_platform
from vllm.plugins import load_general_plugins
load_general_plugins()
assert not current_platform.is_out_of_tree()
assert dict(vars(torch.accelerator)) == before
assert not hasattr(torch, "hpu") and "PT_HPU_LAZY_MODE" not in os.environ
print(sorted(name for name in sys.modules if name.startswith("hpu_runtime.")))
"""
    result = run(script, None)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == "['hpu_runtime.cards', 'hpu_runtime.startup']"
