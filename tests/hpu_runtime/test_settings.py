import pytest

from hpu_runtime import settings
from hpu_runtime.settings import Range


def test_range_takes_the_former_name_and_keeps_its_order(monkeypatch):
    monkeypatch.setenv("VLLM_PROMPT_SEQ_BUCKET_MAX", "16")
    assert settings.bucket_range("PROMPT_QUERY", Range(32, 1, 2048)) == (16, 1, 16)


def test_the_older_switch_overrides_the_strategy(monkeypatch):
    monkeypatch.setenv("VLLM_BUCKETING_STRATEGY", "exp")
    monkeypatch.setenv("VLLM_EXPONENTIAL_BUCKETING", "False")
    assert settings.bucketing_strategy() == "lin"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VLLM_SKIP_WARMUP", "maybe"),
        ("VLLM_BUCKETING_STRATEGY", "fancy"),
        ("VLLM_DECODE_BS_BUCKET_PAD_PERCENT", "51"),
        ("VLLM_GRAPH_RESERVED_MEM", "1.5"),
        ("VLLM_GRAPH_RESERVED_MEM", "nan"),
        ("VLLM_DECODE_BLOCK_BUCKET_STEP", "0"),
    ],
)
def test_bad_value_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name}='{value}'"):
        settings.validate()


def test_setting_without_effect_gets_a_message(monkeypatch):
    monkeypatch.setenv("VLLM_CONTIGUOUS_PA", "true")
    (message,) = settings.ignored_settings()
    assert message.startswith("VLLM_CONTIGUOUS_PA is ignored: ")
