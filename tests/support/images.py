"""Asks an engine about images, and compares its answers with those of transformers."""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from hpu_selftest.judging import reference
from hpu_selftest.models import images as tiny
from hpu_selftest.models.images import drawn
from tests.support.engines import greedy
from tests.support.models import assert_agrees

__all__ = ["SEERS", "Seer", "continued", "drawn"]


class Seer(NamedTuple):
    path: str
    model: object
    processor: object
    placeholder: str

    def prompt(self, text, images):
        """`text` has a {} for each image."""
        prompt = {"prompt": text.format(*[self.placeholder] * len(images))}
        return prompt | {"multi_modal_data": {"image": images}} if images else prompt

    def ask(self, llm, questions, **options):
        prompts = [self.prompt(*question) for question in questions]
        return llm.generate(prompts, greedy(**{"max_tokens": 5, **options}), use_tqdm=False)

    def assert_agrees(self, questions, results):
        for (text, images), result in zip(questions, results, strict=True):
            text = self.prompt(text, images)["prompt"]
            inputs = self.processor(text=text, images=images or None, return_tensors="pt")
            assert inputs["input_ids"][0].tolist() == list(result.prompt_token_ids)
            assert_agrees(partial(continued, self.model, inputs), [result])


def continued(model, inputs, tokens, **options):
    """The model's output on a processor's `inputs`, with `tokens` in place of the prompt's."""
    more = tokens[0, inputs["input_ids"].shape[1] :].tolist()
    return SimpleNamespace(logits=model(**reference.continued(inputs, more), **options).logits)


def _saved(model_type, folder, **changes):
    made = tiny.SEERS[model_type](0, **changes)
    return Seer(made.save(folder), *made)


SEERS = {model_type: partial(_saved, model_type) for model_type in tiny.SEERS}
