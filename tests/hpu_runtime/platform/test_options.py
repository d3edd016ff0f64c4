"""Every option of vLLM is served, ignored with a warning, or refused."""

import ast
import dataclasses
import re
import typing
from pathlib import Path

import pytest

from tests.support.engines import configure, engine, logged

pytestmark = [pytest.mark.engine, pytest.mark.core]
newer = pytest.mark.release(">=0.26")


def every_option(section, table="config"):
    """The table, the class and the name of each option that has a verdict of its own."""
    from hpu_runtime.platform import options

    for field in options.settable_fields(section):
        inner = f"{table}.{field.name}"
        if inner in options.tables():
            annotation = section.__pydantic_fields__[field.name].annotation
            candidates = (annotation, *typing.get_args(annotation))
            yield from every_option(next(filter(dataclasses.is_dataclass, candidates)), inner)
        else:
            yield table, section, field.name


def assert_none(what, names):
    """pytest would cut a list short, and show only its first item."""
    if names:
        pytest.fail(f"{len(names)} {what}:\n  " + "\n  ".join(sorted(names)), pytrace=False)


@pytest.mark.everywhere
def test_every_field_of_the_config_is_classified(plugin):
    from vllm.config import VllmConfig

    from hpu_runtime.platform import options

    unknown = [
        f"{table}.{name}"
        for table, _, name in every_option(VllmConfig)
        if options.verdict_on(table, name) == options.UNKNOWN
    ]
    assert_none("options have no verdict in options.yaml", unknown)


@pytest.mark.everywhere
def test_every_value_of_a_served_option_is_classified(plugin):
    from vllm.config import VllmConfig

    from hpu_runtime.platform import options

    seen, unknown = 0, []
    for table, section, name in every_option(VllmConfig):
        known = options.values().get(f"{table}.{name}", {})
        if options.verdict_on(table, name).kind == "served" and "any" not in known:
            choices = set(map(str, options.choices_of(section, name)))
            seen += len(choices)
            listed = " ".join(known.values()).split()
            unknown += [f"{table}.{name}={value}" for value in choices.difference(listed)]
    assert seen > 20
    assert_none("values have no verdict in values.yaml", unknown)


@pytest.mark.release(">=0.36")
def test_new_value_of_an_old_option_is_refused(llama):
    with pytest.raises(ValueError, match="does not support: mamba_ssm_cache_dtype=int8"):
        configure(llama.path, mamba_ssm_cache_dtype="int8")


@newer
def test_drafter_with_a_cache_dtype_of_its_own_is_refused(llama):
    drafts = {"method": "draft_model", "model": llama.path, "num_speculative_tokens": 2}
    with pytest.raises(ValueError, match="drafter whose KV cache has another dtype"):
        configure(llama.path, speculative_config={**drafts, "kv_cache_dtype": "fp8"})


@pytest.mark.everywhere
def test_every_sampling_option_is_classified(plugin):
    from vllm import SamplingParams

    from hpu_runtime.platform import options

    names = {name for name in SamplingParams.__struct_fields__ if not name.startswith("_")}
    assert_none("sampling options have no verdict", names - options.tables()["sampling"].keys())


@pytest.mark.everywhere
def test_every_variable_that_upstream_workers_read_is_classified(plugin):
    import vllm

    from hpu_runtime.platform import options

    folders = [Path(vllm.__file__).parent / "v1" / name for name in ("worker", "sample")]
    read = {
        node.attr
        for folder in folders
        for path in folder.rglob("*.py")
        if "envs." in (text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Attribute)
        and ast.unparse(node.value) == "envs"
        and node.attr.isupper()
    }
    assert "VLLM_COMPUTE_NANS_IN_LOGITS" in read
    assert_none("variables have no verdict", read - options.tables()["environment"].keys())


def test_no_option_has_two_verdicts():
    import yaml

    path = Path(__file__).parents[3] / "hpu_runtime/platform/options.yaml"
    for table, kinds in yaml.safe_load(path.read_text()).items():
        assert kinds.keys() <= {"served", "unused", "ignored", "refused"}, table
        groups = [g for k in kinds.values() for g in (k.values() if isinstance(k, dict) else [k])]
        names = " ".join(groups).split()
        assert len(names) == len(set(names)), table


def test_field_of_a_later_release_is_refused_unless_it_has_its_default(llama):
    from vllm.config import LoadConfig, VllmConfig

    @dataclasses.dataclass
    class LaterLoadConfig(LoadConfig):
        compress: bool = True

    config = configure(llama.path)
    sections = {"model_config": config.model_config, "cache_config": config.cache_config}
    assert VllmConfig(**sections, load_config=LaterLoadConfig()).load_config.compress
    with pytest.raises(ValueError, match=r"compress=False, .* does not know \(leave it at True\)"):
        VllmConfig(**sections, load_config=LaterLoadConfig(compress=False))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param({"kv_cache_dtype": "nvfp4"}, "a KV cache in nvfp4", marks=newer),
        ({"cpu_offload_gb": 1}, "cpu_offload_gb"),
        ({"kv_offloading_size": 1, "kv_offloading_backend": "lmcache"}, "through lmcache"),
        pytest.param({"attention_config": {"use_non_causal": True}}, "non_causal", marks=newer),
    ],
)
def test_option_is_refused_at_start_up(llama, options, message):
    with pytest.raises(ValueError, match=f"hpu-patches does not support: .*{message}"):
        configure(llama.path, **options)


def test_routed_experts_are_refused_wherever_the_release_keeps_the_option(checkpoint):
    with pytest.raises(ValueError, match="enable_return_routed_experts"):
        configure(checkpoint("mixtral").path, enable_return_routed_experts=True)


def test_variable_that_changes_answers_is_refused(llama, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with pytest.raises(ValueError, match=r"does not support: .*VLLM_BATCH_INVARIANT=1"):
        configure(llama.path)


@pytest.mark.release("==0.26.0")
def test_first_ray_executor_is_refused(llama, monkeypatch):
    monkeypatch.setenv("VLLM_USE_RAY_V2_EXECUTOR_BACKEND", "0")
    with pytest.raises(ValueError, match="first Ray executor"):
        configure(llama.path, distributed_executor_backend="ray")


@pytest.mark.release(">=0.26")
def test_other_kind_of_state_is_refused(checkpoint, monkeypatch):
    """Jamba's layers are Mamba 1."""
    path = checkpoint("jamba", num_experts=1, use_mamba_kernels=False).path
    with pytest.raises(ValueError, match=r"does not support JambaForCausalLM: .* Mamba 1"):
        configure(path)
    # A model that no table names is refused for the layer itself.
    monkeypatch.setattr("hpu_runtime.architectures.refusals.listed", dict)
    with pytest.raises(ValueError, match=r"does not support.* state"), engine(path):
        pass


@newer
def test_speculation_with_a_pipeline_is_refused(llama):
    ngram = {"method": "ngram", "num_speculative_tokens": 2}
    with pytest.raises(ValueError, match="speculation with pipeline parallelism"):
        configure(llama.path, speculative_config=ngram, pipeline_parallel_size=2)


def test_option_without_effect_warns(llama, monkeypatch):
    monkeypatch.setenv("VLLM_USE_FLASHINFER_SAMPLER", "1")
    sizes = {"cudagraph_capture_sizes": [1, 2]}
    with logged() as records:
        config = configure(llama.path, compilation_config=sizes)
        config.__post_init__()  # As the engine does, after its handshake.
    warned = [re.match(r"\w+", record.getMessage())[0] for record in records]
    assert warned == ["cudagraph_capture_sizes", "VLLM_USE_FLASHINFER_SAMPLER"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"enforce_eager": True, "async_scheduling": False, "tensor_parallel_size": 2},
        pytest.param(
            {"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}, marks=newer
        ),
    ],
)
def test_ordinary_start_warns_of_nothing(llama, options):
    with logged() as records:
        configure(llama.path, **options)
    assert [record.getMessage() for record in records] == []


@newer
def test_refusals_of_neural_compressor_name_what_to_use(llama, monkeypatch):
    with pytest.raises(ValueError, match=r"--quantization inc.*--quantization fp8_per_channel"):
        configure(llama.path, quantization="inc")
    monkeypatch.setenv("QUANT_CONFIG", "maxabs_quant.json")
    with pytest.raises(ValueError, match=r"--quantization fp8_per_channel \(QUANT_CONFIG"):
        configure(llama.path)
