"""A scene for any architecture that embeds or classifies."""

from functools import partial

from hpu_selftest.catalog import WHOLE
from hpu_selftest.checks import inputs
from hpu_selftest.checks.states import batched, cold, crossed
from hpu_selftest.models.text import subject_of
from hpu_selftest.scenes import Scene
from tests.sweep.text import OPTIONS, UNIT, random_instance, save_under_its_name

# The task that is compared, and selftest's kind of reference, by the end of the name.
_TASKS = {
    "ForSequenceClassification": ("classify", "classifier"),
    "ForTokenClassification": ("token_classify", "tagger"),
    "Model": ("token_embed", "encoder"),
    "RobertaForMaskedLM": ("token_embed", "encoder"),
    "BertForMaskedLM": ("token_classify", "filler"),
}


def scene(architecture):
    """None for one that also takes images, of which selftest has no pooled reference."""
    ends = [end for end in _TASKS if architecture.name.endswith(end)]
    if not ends or architecture.model_class.config_class.sub_configs:
        return None
    task, kind = _TASKS[ends[0]]
    checks = crossed(partial(inputs.pooled, task), cold, batched)
    options = {**OPTIONS, **WHOLE, "runner": "pooling"}
    return Scene("pooling", architecture.name, checks, partial(build, architecture, kind), options)


def build(architecture, kind, folder):
    model = random_instance(
        architecture, **({} if kind in ("encoder", "filler") else {"num_labels": 3})
    )
    path = save_under_its_name(architecture, model, folder)
    return subject_of(model, path, kind=kind, labels=model.config.num_labels, unit=UNIT)
