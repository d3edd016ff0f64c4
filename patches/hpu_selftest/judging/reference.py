"""transformers and peft on the CPU: once in float32, and once in the engine's own precision."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn.functional import normalize, pad

from hpu_selftest.questions import SAMPLING_RATE, Answer, Question
from hpu_selftest.subjects import Kind, Subject

AUTO_CLASSES: dict[Kind, str] = {
    "text": "AutoModelForCausalLM",
    "images": "AutoModelForImageTextToText",
    "speech": "AutoModelForSpeechSeq2Seq",
    "encoder": "AutoModel",
    "classifier": "AutoModelForSequenceClassification",
    "tagger": "AutoModelForTokenClassification",
    "filler": "AutoModelForMaskedLM",
}


class Precision(NamedTuple):
    """How finely an engine computes. Each flag is a rounding to eight bits."""

    dtype: torch.dtype = torch.float32
    inputs: bool = False  # Of linear layers.
    weights: bool = False  # Where the engine quantizes them itself.
    cache: bool = False

    @property
    def is_exact(self) -> bool:
        return self == Precision()

    @property
    def has_eight_bits(self) -> bool:
        return self.inputs or self.weights or self.cache

    def __str__(self) -> str:
        return str(self.dtype).removeprefix("torch.") + (" and FP8" if self.has_eight_bits else "")


class Model:
    """A subject's model in one precision."""

    def __init__(self, subject: Subject, precision: Precision, **loading: Any) -> None:
        self._subject, self._loading = subject, loading
        self._module = getattr(transformers, AUTO_CLASSES[subject.kind]).from_pretrained(
            subject.plain_folder or subject.folder,
            dtype=precision.dtype,
            attn_implementation="eager",
            **loading,
        )
        self._module.eval().requires_grad_(False)
        _round_to_eight_bits(self._module, precision)
        self.vocabulary: int = self._module.config.get_text_config().vocab_size
        self._adapted: Any = None

    def logits(self, answer: Answer) -> torch.Tensor:
        """A row for each of the answer's tokens, after those for any prompt logprobs."""
        inputs = self._inputs(answer.question, answer.tokens[:-1])
        logits = self._run(answer.question.adapter, inputs).logits[0]
        first = 0 if answer.prompt_logprobs is not None else len(logits) - len(answer.tokens)
        return logits[first:].float()

    def pooled(self, question: Question) -> torch.Tensor:
        inputs = self._inputs(question, [])
        activates = question.options["use_activation"]
        if question.task in ("classify", "token_classify"):
            logits = self._run(question.adapter, inputs).logits[0].float()
            return logits.softmax(-1) if activates else logits
        output = self._run(question.adapter, {**inputs, "output_hidden_states": True})
        states = output.hidden_states[-1][0].float()
        if question.task == "embed":
            by_method = {"last": states[-1], "first": states[0], "mean": states.mean(0)}
            states = by_method[self._subject.pooling]
        return normalize(states, dim=-1) if activates else states

    def prompt_of(self, question: Question) -> list[int] | None:
        """The tokens that an engine must make of a question, if it has any."""
        if question.text is not None:
            return self._processed(question)["input_ids"][0].tolist()
        return question.tokens if question.embeddings is None else None

    @cached_property
    def _processor(self) -> Any:
        trusts = self._loading.get("trust_remote_code", False)
        return transformers.AutoProcessor.from_pretrained(
            self._subject.folder, trust_remote_code=trusts
        )

    def _processed(self, question: Question) -> dict[str, Any]:
        images = list(question.images) or None
        return dict(self._processor(text=question.text, images=images, return_tensors="pt"))

    def _inputs(self, question: Question, more: list[int]) -> dict[str, Any]:
        """The model's arguments for a question's prompt, followed by `more` tokens."""
        if question.text is not None:
            return continued(self._processed(question), more)
        tokens = torch.tensor([question.tokens + more])
        if question.sound is not None:
            heard = self._processor.feature_extractor(
                question.sound, sampling_rate=SAMPLING_RATE, return_tensors="pt"
            )
            return {"input_features": heard.input_features, "decoder_input_ids": tokens}
        if self._subject.two_way_prompt:
            in_prompt = torch.arange(tokens.shape[1])[None] < len(question.tokens)
            return {"input_ids": tokens, "token_type_ids": in_prompt.long()}
        if question.embeddings is None:
            return {"input_ids": tokens}
        rows = self._module.get_input_embeddings()(tokens)
        given = ~torch.tensor(question.is_token or [False] * len(question.embeddings))
        rows[0, : len(given)][given] = question.embeddings[given].to(rows.dtype)
        return {"inputs_embeds": rows}

    @torch.no_grad()
    def _run(self, adapter: str | None, inputs: dict[str, Any]) -> Any:
        inputs = {
            name: x.to(self._module.dtype) if torch.is_tensor(x) and x.is_floating_point() else x
            for name, x in inputs.items()
        }
        if self._subject.kind in ("text", "images", "speech"):
            inputs["use_cache"] = False
        if adapter is not None:
            return self._with_adapter(adapter)(**inputs)
        if self._adapted is None:
            return self._module(**inputs)
        with self._adapted.disable_adapter():
            return self._adapted(**inputs)

    def _with_adapter(self, folder: str) -> Any:
        import peft

        name = str(self._subject.adapters.index(folder))
        # By default peft would keep an adapter in float32, whatever the model's dtype.
        options = {"adapter_name": name, "autocast_adapter_dtype": False, "torch_device": "cpu"}
        if self._adapted is None:
            self._adapted = peft.PeftModel.from_pretrained(self._module, folder, **options)
        elif name not in self._adapted.peft_config:
            self._adapted.load_adapter(folder, **options)
        self._adapted.set_adapter(name)
        return self._adapted.eval()


class Reference:
    """A scene's models, each of which is loaded when it is first needed."""

    def __init__(self, subject: Subject, precision: Precision, **loading: Any) -> None:
        self.subject, self.precision, self._loading = subject, precision, loading

    @cached_property
    def exact(self) -> Model:
        return Model(self.subject, Precision(), **self._loading)

    @cached_property
    def rough(self) -> Model | None:
        """The model as coarse as the engine. Its own error shows how much to allow the engine."""
        if self.precision.is_exact:
            return None
        return Model(self.subject, self.precision, **self._loading)

    @cached_property
    def successor(self) -> "Reference":
        """For the weights that a reload brings."""
        if self.subject.successor is None:
            return self
        return Reference(self.subject.successor, self.precision, **self._loading)


def continued(inputs: dict[str, Any], more: list[int]) -> dict[str, Any]:
    """A processor's output, with `more` tokens of text after its prompt."""
    inputs = dict(inputs)
    for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids", "attention_mask"}:
        inputs[name] = pad(inputs[name], (0, len(more)), value=name == "attention_mask")
    tail = torch.tensor([more], dtype=torch.int64)
    return {**inputs, "input_ids": torch.cat((inputs["input_ids"], tail), dim=1)}


def _round_to_eight_bits(model: torch.nn.Module, precision: Precision) -> None:
    for name, layer in model.named_modules():
        if not isinstance(layer, torch.nn.Linear) or name.endswith("lm_head"):
            continue
        if precision.weights:
            layer.weight.copy_(_through_fp8(layer.weight))
        if precision.inputs:
            layer.register_forward_pre_hook(lambda _, inputs: _through_fp8(inputs[0]))
        if precision.cache and name.endswith(("k_proj", "v_proj", "qkv_proj", "_with_mqa")):
            layer.register_forward_hook(lambda _, inputs, output: _through_fp8(output))


def _through_fp8(x: torch.Tensor) -> torch.Tensor:
    """With a scale for each row."""
    scale = x.abs().amax(-1, keepdim=True).float().clamp_min(1e-10) / 448
    return ((x / scale).to(torch.float8_e4m3fn).float() * scale).to(x.dtype)
