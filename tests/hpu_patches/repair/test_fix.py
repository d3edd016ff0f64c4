import codecs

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
        "from vllm.v1.kv_offload.mediums import GPULoadStoreSpec\nGPULoadStoreSpec([], [])",
        "from vllm.v1.outputs import _combine_non_none",
        "from vllm.v1.attention.backend import AttentionBackend as B\nB.accept_output_buffer",
    ],
)
def test_nothing_is_invented(source, code):
    result = source.write(code).run("--fix", source.overlay)
    assert "Still needs a person" in result.out
    assert not source.overlay.exists()
    assert [finding["successor"] for finding in source.findings()] == [None]


@pytest.mark.parametrize(
    "text",
    [
        f"# Top.\nversion: 1\npatches:\n  # Mine.\n  - {MINE}  # Beside.\n\n# Last.\nkernels:\n",
        f"version: 1  # Top.\npatches: [{MINE}]  # Last.\n",
        f"version: 1\npatches:\n- {MINE}  # No final newline.",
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
