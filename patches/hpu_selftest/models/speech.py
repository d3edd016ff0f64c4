"""A random Whisper, and sounds for it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import pre_tokenizers

from hpu_selftest.models.text import EOS, VOCAB, exact_in_bfloat16, randomized, subject_of
from hpu_selftest.questions import SAMPLING_RATE
from hpu_selftest.subjects import Subject

_SECONDS = 2  # Of audio that the model takes. Whisper encodes 50 positions for each.
_SPECIAL = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def tune(seconds: int, seed: int) -> np.ndarray:
    """Four random pitches a second."""
    pitches = np.random.default_rng(seed).uniform(100, 900, 4 * seconds).repeat(SAMPLING_RATE // 4)
    return (0.3 * np.sin(2 * np.pi * pitches.cumsum() / SAMPLING_RATE)).astype(np.float32)


def whisper(folder: Path) -> Subject:
    def saved(name: str, seed: int, **fields: Any) -> Subject:
        torch.manual_seed(seed)
        model = transformers.AutoModelForSpeechSeq2Seq.from_config(_config())
        exact_in_bfloat16(randomized(model)).save_pretrained(folder / name)
        features = transformers.WhisperFeatureExtractor(chunk_length=_SECONDS)
        processor = transformers.WhisperProcessor(features, _tokenizer(folder / name))
        processor.save_pretrained(folder / name)
        return subject_of(model, str(folder / name), kind="speech", **fields)

    return saved("model", seed=0, successor=saved("successor", seed=1))


def _config() -> Any:
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 128}
    return transformers.WhisperConfig(
        vocab_size=VOCAB,
        d_model=64,
        **{f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in sizes.items()},
        max_source_positions=50 * _SECONDS,
        max_target_positions=512,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), EOS),
        decoder_start_token_id=EOS + 1,
        begin_suppress_tokens=None,
    )


def _tokenizer(folder: Path) -> Any:
    """From the files of a published checkpoint, which every version of transformers reads."""
    names = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>", *_SPECIAL]
    names += [f"<{index}>" for index in range(len(names), VOCAB)]
    (folder / "vocab.json").write_text(json.dumps({name: n for n, name in enumerate(names)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return transformers.WhisperTokenizer.from_pretrained(folder)
