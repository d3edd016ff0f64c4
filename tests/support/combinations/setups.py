"""The engines that the property test runs: every pair of features that are served together."""

import random
from itertools import combinations, product
from typing import NamedTuple


class Setup(NamedTuple):
    model: str = "dense"
    lora: bool = False
    embeddings: bool = False
    drafts: str | None = None
    connector: str | None = None
    steps: str = "asynchronous"
    cards: str | None = None
    prefix_cache: bool = True
    priorities: bool = False

    @property
    def other_processes(self):
        return 2 * bool(self.cards) + (self.connector in ROLES)

    def __str__(self):
        switches = ("lora", "embeddings", "priorities")
        words = [self.model, *(name for name in switches if getattr(self, name))]
        words += [self.drafts, self.connector, self.cards]
        words += ["synchronous"] * (self.steps == "synchronous") + ["uncached"] * (
            not self.prefix_cache
        )
        return "-".join(filter(None, words))


#: Models with an encoder of their own. They are not in every pair, and each has a setup here.
TOWER_SETUPS = [
    Setup("llama4", drafts="ngram", steps="synchronous"),
    Setup("pixtral", embeddings=True, connector="offloading"),
    Setup("mistral_large_3"),
    Setup("kimi_k25", drafts="ngram", steps="synchronous"),
    Setup("kimi_vl", prefix_cache=False),
    Setup("ernie4_5_vl", drafts="ngram", steps="synchronous", connector="offloading"),
    Setup("ovis2", embeddings=True),
    Setup("deepseek_ocr"),
]
HYBRIDS = ("mamba", "delta", "convolution", "ungated")
IMAGES = ("images", "two_way_images")
ROLES = ("prefiller", "decoder")
VALUES = Setup(
    model=(
        "dense",
        "window",
        "experts",
        "mla",
        "quantized",
        "backend",
        "mean",
        "mamba",
        "delta",
        *IMAGES,
    ),
    lora=(False, True),
    embeddings=(False, True),
    drafts=(None, "ngram", "draft_model"),
    # With NIXL, the engine under test has one role, and an idle second engine has the other.
    connector=(None, "offloading", *ROLES),
    steps=("asynchronous", "synchronous"),
    cards=(None, "tensor", "pipeline"),
    prefix_cache=(True, False),
    priorities=(False,),  # `BY_PRIORITY` has the others.
)


#: Models that differ from one of those in a single layer, each with the features that meet it.
KINDRED = [
    Setup("delta", drafts="mtp"),
    Setup("delta", drafts="mtp", steps="synchronous", prefix_cache=False),
    Setup("convolution", embeddings=True, drafts="ngram", steps="synchronous"),
    Setup("ungated", embeddings=True),
    Setup("narrow_values", embeddings=True),
    Setup("narrow_values", connector="offloading", drafts="ngram", steps="synchronous"),
    Setup("narrow_values", connector="decoder"),
    Setup("sparse_runs", embeddings=True, connector="offloading"),
    Setup("sparse_runs", drafts="ngram", steps="synchronous"),
    Setup("sparse_runs", connector="prefiller"),
    Setup("auto_round", lora=True),
]

#: The policy only decides who waits, so it meets the features that hold blocks.
BY_PRIORITY = [
    Setup(lora=True, connector="offloading", priorities=True),
    Setup("window", drafts="draft_model", priorities=True),
    Setup("mamba", priorities=True),
    Setup("images", drafts="ngram", steps="synchronous", priorities=True),
    Setup(connector="decoder", priorities=True),
]


def is_served(setup):
    """docs/features.md lists the others as refused, or they make no sense."""
    nixl = setup.connector in ROLES
    refused = (
        setup.model in HYBRIDS and (setup.drafts == "draft_model" or setup.connector),
        setup.model == "mean" and (setup.drafts or nixl or setup.cards == "pipeline"),
        setup.drafts == "draft_model" and (setup.lora or setup.embeddings or setup.model in IMAGES),
        setup.drafts and setup.cards == "pipeline",
        setup.drafts == "ngram" and setup.steps == "asynchronous",  # vLLM's own rule.
    )
    return not any(refused)


def options_of(setup, drafter):
    """For an engine whose cache is so small that requests are preempted."""
    tables = 1 + (setup.model in ("window", "two_way_images", "narrow_values", *HYBRIDS))
    # No multiple of a block. Each request needs room for its drafts.
    budget = random.Random(str(setup)).choice([35, 45] if setup.drafts else [23, 37, 45])
    options = {
        "max_model_len": 160,
        "max_num_batched_tokens": budget,
        "num_gpu_blocks_override": 15 * (1 if setup.connector else tables)
        + (20 if setup.drafts else 8) * (setup.model in HYBRIDS),
        "enable_prefix_caching": setup.prefix_cache,
        "async_scheduling": setup.steps == "asynchronous",
        "scheduling_policy": "priority" if setup.priorities else "fcfs",
        "enable_prompt_embeds": setup.embeddings,
        "enable_sleep_mode": True,
        "tensor_parallel_size": 2 if setup.cards == "tensor" else 1,
        "pipeline_parallel_size": 2 if setup.cards == "pipeline" else 1,
        "model_impl": "transformers" if setup.model == "backend" else None,
        "kv_offloading_size": 0.002 if setup.connector == "offloading" else None,
    }
    if setup.model in HYBRIDS:
        options["max_num_batched_tokens"] += 64  # A step must hold one of their larger blocks.
    if setup.model in IMAGES:
        options["limit_mm_per_prompt"] = {"image": 2, "video": 0}
    if setup in TOWER_SETUPS:  # Their images have more tokens, and Llama 4 has four tables.
        blocks = 50 if setup.model == "llama4" else 18
        options |= {"max_model_len": 224, "num_gpu_blocks_override": blocks}
    if setup.model == "mean":
        options |= {"runner": "pooling", "pooler_config": {"seq_pooling_type": "MEAN"}}
        options["enable_chunked_prefill"] = True
    if setup.lora:  # Three adapters take turns in two slots.
        options |= {"enable_lora": True, "max_loras": 2, "max_lora_rank": 8}
    if setup.drafts:
        how = {"ngram": {"prompt_lookup_min": 1}, "draft_model": {"model": drafter}, "mtp": {}}[
            setup.drafts
        ]
        options["speculative_config"] = {"method": setup.drafts, "num_speculative_tokens": 3, **how}
    return options


def pairs_in(setup):
    """Both engines have the setup's features, so NIXL's two roles count as one."""
    return set(combinations(enumerate("nixl" if x in ROLES else x for x in setup), 2))


def covering(seed=0):
    """A few setups that have every served pair of values between them."""
    candidates = [Setup(*values) for values in product(*VALUES)]
    candidates = {setup: pairs_in(setup) for setup in candidates if is_served(setup)}
    order = random.Random(seed).sample(list(candidates), len(candidates))
    # Among equals, take one that starts no other process.
    order.sort(key=lambda setup: setup.other_processes)
    left, chosen = set().union(*candidates.values()), []
    while left:
        chosen.append(max(order, key=lambda setup: len(candidates[setup] & left)))
        left -= candidates[chosen[-1]]
    return list(map(_in_a_served_role, chosen))


def _in_a_served_role(setup):
    """Only a prefiller can be a pipeline."""
    is_refused = setup.connector == "decoder" and setup.cards == "pipeline"
    return setup._replace(connector="prefiller") if is_refused else setup
