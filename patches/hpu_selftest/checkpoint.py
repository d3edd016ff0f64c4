"""`--model`: what kind of model a user's checkpoint is, and the scenes that suit it."""

import json
import re
import string
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from pydantic import JsonValue

from hpu_selftest import catalog
from hpu_selftest.checks import inputs, operation, sampling, states
from hpu_selftest.checks.states import crossed
from hpu_selftest.judging.reference import AUTO_CLASSES
from hpu_selftest.models import adapters, first_layers, images, quantized
from hpu_selftest.results import Area, BadOrder
from hpu_selftest.scenes import Check, Scene
from hpu_selftest.subjects import UNIT, Kind, Subject, traits_of

_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py", "*.safetensors"]
# vLLM tries the largest input of each kind as it starts, and a real model's videos are large.
_ONLY_IMAGES = {"limit_mm_per_prompt": {"image": 2, "video": 0, "audio": 0}}
_ALPHABET_SIZE = 2000
#: A window beyond this takes the reference too long on a CPU.
_LONGEST_WINDOW = 8192


class Found(NamedTuple):
    subject: Subject
    facts: dict[str, JsonValue]
    #: The areas that the model's own layers belong to, beside `text`.
    areas: set[Area]
    #: The engine options that every scene needs.
    options: dict[str, Any]


def require(model: str) -> None:
    """Fails at once for a path that holds no model. A name on the hub is looked up later."""
    path = Path(model).expanduser()
    is_a_path = path.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model)
    if is_a_path and not (path / "config.json").is_file():
        raise BadOrder(f"--model: {model} is no folder with a config.json.")


def examine(model: str, scratch: Path, options: Mapping[str, Any]) -> Found:
    trusting = {"trust_remote_code": options.get("trust_remote_code", False)}
    try:
        folder = _folder_of(model, options)
        config = transformers.AutoConfig.from_pretrained(folder, **trusting)
    except (OSError, ValueError) as error:
        raise BadOrder(f"--model: transformers cannot read {model}. {error}") from None
    if not any(folder.glob("*.safetensors")):
        raise BadOrder(f"--model: {model} has no weights in safetensors files.")
    kind = _kind_of(config, folder, options)
    facts: dict[str, JsonValue] = {"model": model, "architectures": config.architectures}
    if cut := first_layers.cut_to_fit(folder, config, scratch):
        folder, facts["compared"] = scratch, cut
        config = transformers.AutoConfig.from_pretrained(folder, **trusting)
    text, stored = config.get_text_config(), getattr(config, "quantization_config", None)
    has_tokenizer = any(folder.glob("tokenizer*")) or (folder / "vocab.json").exists()
    words = _words(folder, text.vocab_size, trusting) if has_tokenizer else {}
    subject = Subject(
        str(folder),
        alphabet=list(words or range(text.vocab_size // 4, text.vocab_size // 2)),
        kind=kind,
        embedding=(text.hidden_size, getattr(text, "initializer_range", 0.02)),
        rounds_inputs=quantized.rounds_inputs(stored or {}),
        pooling=_pooling_of(folder, config),
        labels=config.num_labels,
        **traits_of(config),
    )
    if kind == "images" and not options.get("language_model_only"):
        subject = _with_pictures(subject, list(words.values()), trusting)
    subject = subject.within(_longest_prompt(folder, text))
    traits: dict[Area, object] = {
        "experts": subject.chooses,
        "mla": getattr(text, "kv_lora_rank", None),
        "hybrid": re.search("mamba|linear_", " ".join(text.to_dict())),
        "quantized": stored,
    }
    own = {"dtype": "auto", "skip_tokenizer_init": not has_tokenizer}
    return Found(subject, facts, {area for area, has in traits.items() if has}, own)


def _folder_of(model: str, options: Mapping[str, Any]) -> Path:
    if (path := Path(model).expanduser()).is_dir():
        return path.absolute()
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            model,
            revision=options.get("revision"),
            token=options.get("hf_token"),
            cache_dir=options.get("download_dir"),
            allow_patterns=_FILES,
            ignore_patterns=["original/*", "onnx/*", "openvino/*", "consolidated*"],
        )
    )


def _kind_of(config: Any, folder: Path, options: Mapping[str, Any]) -> Kind:
    architecture = (config.architectures or [""])[0]
    if config.model_type == "whisper":
        return "speech"
    if config.is_encoder_decoder:
        raise BadOrder("--model: selftest has a reference for no encoder-decoder but Whisper.")
    if architecture.endswith("ForSequenceClassification"):
        return "classifier"
    pools = options.get("runner") == "pooling" or (folder / "modules.json").exists()
    if pools or architecture.endswith(("ForMaskedLM", "BertModel", "RobertaModel")):
        return "encoder"
    return "images" if hasattr(config, "vision_config") else "text"


def _pooling_of(folder: Path, config: Any) -> Any:
    """As sentence-transformers' files say, or else as vLLM does by default."""
    if not (folder / "modules.json").exists():
        return "first" if "bert" in config.model_type else "last"
    method = "last"
    for module in json.loads((folder / "modules.json").read_text()):
        name = module["type"].rpartition(".")[2]
        if name not in ("Transformer", "Pooling", "Normalize"):
            raise BadOrder(f"--model: selftest has no reference for the module {module['type']}.")
        if name == "Pooling":
            modes = json.loads((folder / module["path"] / "config.json").read_text())
            chosen = " ".join(f"{key} {value}" for key, value in modes.items() if value)
            method = "mean" if "mean" in chosen else "first" if "cls" in chosen else "last"
    return method


def _longest_prompt(folder: Path, text: Any) -> int | None:
    if (file := folder / "sentence_bert_config.json").exists():
        return json.loads(file.read_text()).get("max_seq_length")
    longest = getattr(text, "max_target_positions", None)
    longest = longest or getattr(text, "max_position_embeddings", None)
    # RoBERTa's table of positions starts after its padding token.
    return longest - 2 if longest and "roberta" in text.model_type else longest


def _words(folder: Path, vocabulary: int, trusting: Mapping[str, Any]) -> dict[int, str]:
    """Tokens that are whole words, or else letters, so that text made of them splits the same."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trusting)
    words = {}
    for token in range(min(len(tokenizer), vocabulary)):
        word = tokenizer.decode([token]).strip()
        if re.fullmatch("[a-z]{3,}", word) and _encoded(tokenizer, f"a {word}")[1:] == [token]:
            words[token] = f" {word}"
        if len(words) == _ALPHABET_SIZE:
            break
    return words or {_encoded(tokenizer, letter)[-1]: letter for letter in string.ascii_letters}


def _encoded(tokenizer: Any, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False)


def _with_pictures(subject: Subject, words: list[str], trusting: Mapping[str, Any]) -> Subject:
    processor = transformers.AutoProcessor.from_pretrained(subject.folder, **trusting)
    pictures = images.pictures_for(processor, _placeholder_of(processor), words, side=112)
    units = -(-2 * max(pictures.lengths) // UNIT)  # Two images must fit into little more than one.
    return replace(subject, pictures=pictures, unit=units * UNIT)


def _placeholder_of(processor: Any) -> str:
    """What the chat template writes for an image."""
    if not processor.chat_template:
        return processor.image_token
    mark = "\N{SECTION SIGN}"

    def before_the_text(*parts: dict[str, str]) -> str:
        turn = {"role": "user", "content": [*parts, {"type": "text", "text": mark}]}
        return processor.apply_chat_template([turn], tokenize=False).partition(mark)[0]

    return before_the_text({"type": "image"}).removeprefix(before_the_text().rstrip()).strip()


def scenes(found: Found, asked: Collection[Area]) -> Iterator[Scene]:
    """The model's own scene is in the area `text`, unless only one of its traits is `asked` for."""
    subject = found.subject

    def scene(
        area: Area, checks: Mapping[str, Check], quick: str = "together", **more: Any
    ) -> Scene:
        options = {**found.options, **(_ONLY_IMAGES if subject.pictures else {}), **more}
        return Scene(area, "model", checks, partial(_as_it_is, subject), options, quick=quick)

    if subject.kind in ("encoder", "classifier"):
        kind = partial(inputs.pooled, "embed" if subject.kind == "encoder" else "classify")
        checks = crossed(kind, states.cold, states.batched, states.together)
        yield scene("pooling", checks, runner="pooling", **catalog.WHOLE)
        return
    if subject.kind == "speech":
        checks = crossed(inputs.spoken, states.twins, states.cold, states.cancelled, states.batched)
        yield scene("speech", checks, quick="twins", **catalog.WHOLE)
        return
    own: Area = "text" if "text" in asked else min(found.areas & {*asked}, default="text")
    yield scene(own, crossed(inputs.plain, *catalog.SERVING))
    compiled = scene(own, crossed(inputs.plain, states.together), **catalog.COMPILED)
    yield replace(compiled, name="compiled", quick=None)
    if subject.window and subject.window <= _LONGEST_WINDOW:
        length = min(subject.window + 3 * subject.unit, subject.longest or _LONGEST_WINDOW * 2)
        if length >= subject.window + 2 * subject.unit + 16:
            checks = crossed(inputs.plain, states.past_window)
            yield scene("window", checks, quick="past-window", max_model_len=length)
    if subject.pictures:
        yield scene("images", crossed(inputs.pictured, states.twins, states.together))
    if not found.options["skip_tokenizer_init"]:
        yield scene("sampling", sampling.CHECKS, **catalog.SAMPLING)
    yield scene(
        "speculation", crossed(_repeating, states.together), speculative_config=catalog.NGRAM
    )
    if subject.kind == "text" and "quantized" not in found.areas:
        lora = scene("lora", crossed(inputs.adapted, states.twins, states.together), **catalog.LORA)
        yield replace(lora, build=partial(_with_adapters, subject))
    checks = crossed(inputs.embedded, states.twins, states.together)
    yield scene("embeddings", checks, **catalog.EMBEDDINGS)
    checks = crossed(inputs.plain, operation.evicted)
    yield scene(
        "offloading", checks, quick="evicted", **{**catalog.OFFLOADING, "kv_offloading_size": 2}
    )
    yield scene("reload", crossed(inputs.plain, states.reloaded), quick="reloaded")


def _as_it_is(subject: Subject, folder: Path) -> Subject:
    return subject


def _with_adapters(subject: Subject, folder: Path) -> Subject:
    model = getattr(transformers, AUTO_CLASSES[subject.kind]).from_pretrained(
        subject.folder, dtype=torch.bfloat16
    )
    return adapters.with_adapters(subject, model, folder)


def _repeating(subject: Subject, tokens: list[int], variant: int) -> Any:
    """A trained model goes on repeating a phrase, so that drafts are accepted."""
    phrase = tokens[:7]
    return inputs.plain(subject, [phrase[n % len(phrase)] for n in range(len(tokens))], variant)
