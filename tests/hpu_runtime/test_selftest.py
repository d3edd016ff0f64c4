"""The area `kernels`, which the runtime adds to `selftest`."""

import re
from pathlib import Path

import pytest
import torch

from hpu_runtime.selftest import engine as on_a_card
from hpu_runtime.selftest import ops, probes
from hpu_selftest.checks.engine import Engine
from tests.support.engines import engine

pytestmark = pytest.mark.usefixtures("plugin")


@pytest.mark.parametrize("name", ops.TRIALS)
def test_each_op_agrees_with_the_host_when_compiled(name):
    verdict = ops.check(name, ops.SMALL, compiled=True)
    assert verdict.status == "passed", verdict.detail


def test_every_op_that_the_runtime_calls_is_tried():
    root = Path(ops.__file__).parents[1]
    called = re.compile(r"torch\.ops\.hpu\.(\w+)|(FusedRMSNorm|apply_rotary_pos_emb)")
    files = [f for f in root.rglob("*.py") if {"simulator", "selftest"}.isdisjoint(f.parts[-8:])]
    used = {name for file in files for name in called.findall(file.read_text())}
    assert len(used) >= 7
    assert used <= set(called.findall(Path(ops.__file__).read_text()))


def test_no_call_goes_through_an_overload_packet():
    """To choose an overload, torch prints the tensors that the others reject, and so waits."""
    root = Path(ops.__file__).parents[1]
    files = [file for file in root.rglob("*.py") if "simulator" not in file.parts[-8:]]
    packet = re.compile(r"torch\.ops\.\w+\.\w+\(")
    assert [call for file in files for call in packet.findall(file.read_text())] == []


def test_an_op_with_another_meaning_is_wrong(monkeypatch):
    op = torch.ops.hpu.convert_from_uint4
    convert = op.default
    monkeypatch.setattr(op, "default", lambda x, s, z, dtype: convert(x, s, z + 1, dtype))
    verdict = ops.check_all(ops.SMALL)
    assert (verdict.status, verdict.detail.partition(":")[0]) == ("wrong", "four-bits")


def test_the_probes_see_the_faults_that_the_simulator_has(simulator):
    with simulator.simulate("gaudi2"):
        verdicts = {name: probes.check(name, ops.SMALL) for name in probes.PROBES}
    assert {each.status for each in verdicts.values()} == {"passed"}
    present = {name for name, each in verdicts.items() if each.detail.startswith("Present")}
    assert present == {
        *("aliased-writes", "einsum", "float64", "int32-sums", "int64-sums", "integer-where"),
        *("l2-norm", "large-angles", "large-fp8", "masked-rows", "sinks", "unpinned-copy"),
        *("window", "write-as-another-dtype"),
    }


def test_sinks_are_right_on_a_card_that_disregards_them(monkeypatch):
    from habana_frameworks.torch.hpex.kernels import FusedSDPA

    apply = FusedSDPA.apply
    monkeypatch.setattr(FusedSDPA, "apply", lambda *arguments: apply(*arguments[:9]))
    assert probes.check("sinks", ops.SMALL).detail.startswith("Present, and the runtime avoids it")
    assert ops.check("attention-sinks", ops.SMALL, compiled=False).status == "passed"


@pytest.mark.engine
@pytest.mark.slow
def test_what_a_card_s_report_adds(tmp_path):
    """The figures here are the simulator's, and only show that the checks run."""
    subject = on_a_card.without_weights({"head_dim": 16}, tmp_path)
    limits = {"max_model_len": 512, "max_num_seqs": 16, "num_gpu_blocks_override": 300}
    with engine(subject.folder, load_format="dummy", **limits) as llm:
        running = Engine(subject, llm, start_seconds=1.5)
        facts = {**on_a_card.speed(running).facts, **on_a_card.ops_on_the_cpu(running).facts}
    assert (facts["warm_up_seconds"], facts["engine_ops_on_the_cpu"]) == (1.5, [])
    assert facts["tokens_per_second"].keys() == {"batch_1", "batch_16"}
