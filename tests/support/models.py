"""Tiny random-weight checkpoints, and transformers on the CPU as the reference for them."""

import random
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

# One token a byte, then end-of-text, then some that no text produces. vLLM pads this size.
EOS = 256
VOCAB = 300
SMALL = {
    "vocab_size": VOCAB,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": EOS,
    "eos_token_id": EOS,
    "pad_token_id": EOS,
}


def random_model(model_type, seed=0, **config):
    """Its weights are large enough that attention is sharp and a fault shows in the logits."""
    torch.manual_seed(seed)
    config = {key: value for key, value in {**SMALL, **config}.items() if value is not ...}
    # Not through AutoConfig, in which vLLM registers classes of its own.
    config = getattr(transformers, CONFIG_MAPPING_NAMES[model_type])(**config)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model.base_model.do_not_compile = True  # Its class asks, while vLLM 0.26.0 runs that class too.
    return randomized(model)


@torch.no_grad()
def randomized(model):
    for weight in model.parameters():
        if weight.dim() > 1:
            inputs = weight[0].numel() if weight.dim() > 3 else weight.shape[-1]
            weight.normal_(std=1.5 / inputs**0.5)
        else:
            weight.add_(0.1 * torch.randn_like(weight))
    return model.float().eval()


def save_model(model, folder):
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return str(folder)


def save_tokenizer(folder):
    byte_tokenizer().save_pretrained(Path(folder))


def byte_tokenizer(*special, **options):
    """The `special` tokens come right after end-of-text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>", *special])
    tokenizer.add_tokens([f"<{index}>" for index in range(EOS + 1 + len(special), VOCAB)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<eos>", **options
    )


def random_prompts(lengths, seed=0):
    generator = random.Random(seed)
    return [[generator.randrange(EOS) for _ in range(length)] for length in lengths]


@torch.no_grad()
def reference_logits(model, tokens):
    """`[len(tokens), vocabulary]`: row i predicts token i + 1."""
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float()


def assert_agrees(model, results, tolerance=1e-3):
    """Greedy results, with logprobs, are what transformers gives."""
    assert results
    for result in results:
        prompt, (output,) = list(result.prompt_token_ids), result.outputs
        tokens = list(output.token_ids)
        assert len(tokens) == len(output.logprobs) > 0
        expected = reference_logits(model, prompt + tokens[:-1])[len(prompt) - 1 :].log_softmax(-1)
        assert tokens == expected.argmax(-1).tolist()
        for row, reported in zip(expected, output.logprobs, strict=True):
            best = row.topk(len(reported)).values.tolist()
            values = [each.logprob for each in reported.values()]
            assert sorted(values, reverse=True) == pytest.approx(best, abs=tolerance)
            assert values == pytest.approx(row[list(reported)].tolist(), abs=tolerance)


def logprob_errors(reference, results):
    """How far each reported logprob is from the reference's for the same tokens."""
    found = []
    for result in results:
        prompt, (output,) = list(result.prompt_token_ids), result.outputs
        logits = reference_logits(reference, prompt + list(output.token_ids))[len(prompt) - 1 : -1]
        for row, reported in zip(logits.log_softmax(-1), output.logprobs, strict=True):
            found += [each.logprob - row[token].item() for token, each in reported.items()]
    return torch.tensor(found).abs()


# A model from `overflowing` overflows on these tokens. The first is also the runtime's padding.
OVERFLOWING = (0, 7)


@torch.no_grad()
def overflowing(model, factor=1e20):
    """Every weight stays finite, but OVERFLOWING tokens drive the first MLP out of range."""
    first, table = model.model.layers[0], model.model.embed_tokens.weight
    table[:, 0], first.self_attn.o_proj.weight[0] = 0, 0
    table[OVERFLOWING, 0] = 20
    first.mlp.gate_proj.weight[0, 0] = first.mlp.up_proj.weight[0, 0] = factor
    return model


def healthy_prompts(lengths, seed=0):
    prompts = random_prompts(lengths, seed)
    return [[token + (token in OVERFLOWING) for token in prompt] for prompt in prompts]
