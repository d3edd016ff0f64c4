import codecs
import re

import pytest
import yaml

from tests.support.toys import entry, manifest_text
from tests.support.verifying import labels

OFFLOAD = "vllm.v1.kv_offload.abstract"
FIELD = f"""
    from {OFFLOAD} import OffloadingEvent
    def count(event: OffloadingEvent):
        return len(event.block_hashes)
"""
KEYWORDS = f"""
    from {OFFLOAD} import OffloadingEvent
    OffloadingEvent(block_hashes=[], block_size=16, medium="CPU", removed=False)
"""
TO_0_27 = {"since": "0.26.0", "vllm": "0.27.0"}
SKIPS = """
    import torch
    from vllm.model_executor.layers.mla import MultiHeadLatentAttentionWrapper
    class Wrapper(MultiHeadLatentAttentionWrapper):
        def __init__(self, *args, **kwargs):
            torch.nn.Module.__init__(self)
"""
MINE = "{id: mine, target: 'toy:f', action: noop, vllm: '*', phase: register, reason: r}"


def written(source):
    return yaml.safe_load(source.overlay.read_bytes())["patches"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (FIELD, {"action": "alias", "to": f"{OFFLOAD}:OffloadingEvent.keys"}),
        (KEYWORDS, {"action": "adapt", "rename": {"block_hashes": "keys"}, "drop": ["block_size"]}),
        (
            "from vllm.v1.attention.backend import is_quantized_kv_cache",
            {"action": "alias", "to": "vllm.utils.torch_utils:is_quantized_kv_cache"},
        ),
    ],
)
def test_the_overlay_mends_the_finding(source, code, expected):
    assert source.write(code).run("--fix", source.overlay).status == 1
    (repair,) = written(source)
    assert repair.items() >= {**expected, "vllm": ">=0.20.0"}.items()
    assert ("REVIEW" in repair["reason"]) == ("drop" in expected)
    assert source.findings("--overlay", source.overlay) == []


def test_the_successor_is_named(source):
    (finding,) = source.write(FIELD).findings()
    assert finding["symbol"] == f"{OFFLOAD}:OffloadingEvent.block_hashes"
    assert finding["successor"] == f"{OFFLOAD}:OffloadingEvent.keys"


@pytest.mark.parametrize(
    "code",
    [
        "from vllm.v1.outputs import _combine_non_none",
        "from vllm.v1.attention.backend import AttentionBackend as B\nB.accept_output_buffer",
    ],
)
def test_nothing_is_invented(source, code):
    result = source.write(code).run("--fix", source.overlay)
    assert "Still needs a person" in result.out
    assert not source.overlay.exists()
    assert [finding["successor"] for finding in source.findings()] == [None]


def test_a_value_that_only_a_person_knows_is_a_gap(source):
    source.write("from vllm.v1.kv_offload.mediums import GPULoadStoreSpec as S\nS([], [])")
    assert "for you to supply a value" in source.run("--fix", source.overlay).out
    text = source.overlay.read_text()
    assert written(source) is None
    assert "Nothing to add" in source.run("--fix", source.overlay).out
    uncommented = re.sub(r"^  # (?=[- ])", "  ", text, flags=re.MULTILINE)
    source.overlay.write_text(uncommented)
    assert source.run("--overlay", source.overlay).status == 2
    source.overlay.write_text(uncommented.replace("!TODO", "[0]"))
    assert source.findings("--overlay", source.overlay) == []


def test_each_range_starts_at_the_release_that_needs_it(source):
    """The field was renamed in 0.20.0, and its module moved in 0.21.0."""
    source.write(FIELD).run("--fix", source.overlay, vllm="0.21.0")
    assert [(each["target"], each["vllm"]) for each in written(source)] == [
        (f"{OFFLOAD}:OffloadingEvent.block_hashes", ">=0.20.0,<0.21.0"),
        (OFFLOAD, ">=0.21.0"),
        ("vllm.v1.kv_offload.base:OffloadingEvent.block_hashes", ">=0.21.0"),
    ]
    for release in ("0.20.0", "0.21.0"):
        assert source.findings("--overlay", source.overlay, vllm=release) == []


def test_an_older_release_gets_the_opposite_range(source):
    source.write(FIELD.replace("block_hashes", "keys"))
    source.run("--fix", source.overlay, since="0.20.0", vllm="0.19.1")
    assert [each["vllm"] for each in written(source)] == ["<=0.19.1"]


def test_a_merged_module_is_followed_and_marked(source):
    package = "vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe"
    old, new = "CompressedTensorsWNA16MarlinMoEMethod", "CompressedTensorsWNA16MoEMethod"
    source.write(f"from {package}.compressed_tensors_moe_wna16_marlin import {old}")
    (finding,) = source.findings("--fix", source.overlay, **TO_0_27)
    module, cls = written(source)
    assert module["to"] == f"{package}.compressed_tensors_moe_wna16"
    assert cls["to"] == f"{module['to']}:{new}" and "REVIEW" in cls["reason"]
    assert finding["successor"] is None and "probably" in finding["message"]
    assert source.findings("--overlay", source.overlay, **TO_0_27) == []


def test_a_skipped_constructor_gets_upstreams_defaults(source):
    source.write(SKIPS).run("--fix", source.overlay, **TO_0_27)
    added = {each["target"]: each["value"] for each in written(source) if "value" in each}
    assert added == {"acme:Wrapper.g_proj": None, "acme:Wrapper.dcp_q_replicate": False}
    assert source.run("--overlay", source.overlay, **TO_0_27).status == 0


def test_what_is_set_aside_is_not_repaired(source):
    comment = "  # hpu-patches: ignore[attribute-missing] Ours has it."
    source.write(FIELD.rstrip() + comment).run("--fix", source.overlay)
    assert not source.overlay.exists()


def test_the_entry_is_on_the_constructor_that_runs(source):
    """The call is traced to an abstract class, whose `__init__` nothing calls."""
    source.write("""
        from vllm.config import VllmConfig
        def build(config: VllmConfig):
            cls = config.scheduler_config.get_scheduler_cls()
            return cls(config, None, None, block_size=16, hash_block_size=16, log_stats=True)
    """)
    source.run("--fix", source.overlay, since="0.34.0", vllm="0.35.0")
    (repair,) = written(source)
    assert repair["target"] == "vllm.v1.core.sched.scheduler:Scheduler.__init__"
    assert repair["rename"] == {"log_stats": "collect_stats"}


@pytest.mark.parametrize(
    "text",
    [
        f"# Top.\nversion: 1\npatches:\n  # Mine.\n  - {MINE}  # Beside.\n\n# Last.\nkernels:\n",
        f"version: 1  # Top.\npatches: [{MINE}]  # Last.\n",
        f"version: 1\npatches:\n- {MINE}  # No final newline.",
        f"# Top.\n---\nversion: 1\npatches:\n    - {MINE}\n\n    # - id: retired\n",
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_an_existing_file_keeps_what_it_holds(source, text, encoding, newline):
    source.overlay.write_text(text, encoding, newline=newline)
    source.write(FIELD).run("--fix", source.overlay)
    assert [each["action"] for each in written(source)] == ["noop", "alias"]
    content = source.overlay.read_bytes()
    assert content.startswith(codecs.BOM_UTF16) == (encoding == "utf-16")
    comments = [line[line.index("#") :] + newline for line in text.splitlines() if "#" in line]
    assert all(comment in content.decode(encoding) for comment in comments)


def test_a_second_run_adds_only_what_is_new(source):
    source.write(FIELD).run("--fix", source.overlay)
    before = source.overlay.read_text()
    assert "Nothing to add" in source.run("--fix", source.overlay).out
    source.write(KEYWORDS, "other").run("--fix", source.overlay)
    assert source.overlay.read_text().startswith(before)
    assert [each["action"] for each in written(source)] == ["alias", "adapt"]


def test_a_file_that_is_no_manifest_is_left_alone(source):
    source.overlay.write_text("version: 1\npatchs: []\n")
    result = source.write(FIELD).run("--fix", source.overlay)
    assert result.status == 2 and "mend.yaml:2" in result.err
    assert source.overlay.read_text() == "version: 1\npatchs: []\n"


def test_json_stays_json(source):
    findings = source.write(FIELD).findings("--fix", source.overlay)
    assert labels(findings) == ["error[attribute-missing]"]


def test_a_value_that_an_overlay_adds_to_a_base_is_inherited(source):
    added = entry("vllm.v1.attention.backend:AttentionBackend.accept_output_buffer", "add", value=1)
    source.overlay.write_text(manifest_text([added]))
    source.write("""
        from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend
        CPUAttentionBackend.accept_output_buffer
    """)
    assert labels(source.findings()) == ["error[attribute-missing]"]
    assert source.findings("--overlay", source.overlay) == []
