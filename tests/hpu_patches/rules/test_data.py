"""Data that crosses the boundary, and which warnings are worth reading."""

import pytest

from tests.support.verifying import Upgrade, labels

IMPORT = "import torch\nfrom vllm.core import *\n"
RECORD = """
    from dataclasses import dataclass
    from typing import Literal, NamedTuple, Protocol
    @dataclass
    class Step:
        {}
    def schedule(request, size):
        {}
"""
FIELD = "warning[field-changed]"


def record(fields, body="..."):
    return RECORD.format(fields.replace("\n", "\n        "), body.replace("\n", "\n        "))


# The finding, a part of its message, vLLM, and the plugin.
CASES = {
    "a sibling that is named after the field": (
        FIELD,
        "Step.rows now starts at the new `rows_offset`",
        record("rows: list\n<<|rows_offset: int = 0>>"),
        "def run(step: Step): return step.rows",
    ),
    "a sibling that goes into the field": (
        FIELD,
        "depends on the new `skipped`",
        record(
            "rows: list\n<<|skipped: int = 0>>",
            "done = request.done\nreturn Step(rows=request.rows<<|[done:], skipped=done>>)",
        ),
        "def run(step: Step): return step.rows",
    ),
    "another unit": (
        FIELD,
        "`request.tokens // size`, where it was `request.tokens`",
        record("cached: int", "count = request.tokens<<| // size>>\nreturn Step(cached=count)"),
        "def run(step: Step): return step.cached",
    ),
    "another unit in a field that the plugin fills": (
        FIELD,
        "is used as `self.slot * self.width`",
        "class Layer:\n    def __init__(self, slot): self.slot = slot\n"
        "    def row(self): return self.slot<<| * self.width>>",
        "def choose(layer: Layer): layer.slot = 4",
    ),
    "another value for a field that is not set": (
        FIELD,
        "is `-1` while it is not set",
        record("limit: int = <<0|-1>>"),
        "def run(step: Step): return step.limit == 0",
    ),
    "another filling": (
        FIELD,
        "holds `0` where it held `-1`",
        "class Batch:\n    def __init__(self):\n"
        "        self.slots = torch.<<full((4,), -1)|zeros(4)>>",
        "def free(batch: Batch): return batch.slots[0] == -1",
    ),
    "a method that the new container lacks": (
        "error[type-changed]",
        "uses its `append`",
        record("ids: <<list|set>>[str]"),
        "def run(step: Step):\n    ids = step.ids\n    ids.append('a')",
    ),
    "indexing what is now a set": (
        "error[type-changed]",
        "indexes it",
        record("ids: <<list|set>>[str]"),
        "def run(step: Step): return step.ids[0]",
    ),
    "a property that lost its setter": (
        "error[kind-changed]",
        "read-only",
        "class Layer:\n    @property\n    def size(self): ...\n"
        "    <<@size.setter\n    def size(self, value): ...|>>",
        "class Ours(Layer):\n    def __init__(self): self.size += 1",
    ),
    "a record that is now frozen": (
        "error[kind-changed]",
        "frozen",
        record("size: int").replace("@dataclass", "@dataclass<<|(frozen=True)>>"),
        "def run(step: Step): step.size = 1",
    ),
    "a choice that is compared": (
        "warning[choice-missing]",
        '"fast"',
        record("mode: Literal['slow'<<, 'fast'|>>]"),
        "def run(step: Step):\n    mode = step.mode\n    return mode in ('fast', 'other')",
    ),
    "a choice that is passed": (
        "warning[choice-missing]",
        "the `mode` of Step",
        record("mode: Literal['slow'<<, 'fast'|>>]"),
        "step = Step(mode='fast')",
    ),
    "an inherited flag": (
        "warning[default-changed]",
        "Backend.writes is False",
        "class Backend:\n    writes: bool = <<True|False>>",
        "class Ours(Backend): ...",
    ),
    "a name that leaves a protocol": (
        "warning[attribute-missing]",
        "aux_layers",
        "from typing import Protocol\nclass Drafts(Protocol):\n"
        "    def <<aux_layers|default_layers>>(self): ...",
        "def load(model): return model.aux_layers()",
    ),
    "a name that leaves a protocol, read through a wrapper": (
        "warning[attribute-missing]",
        "aux_layers",
        "from typing import Protocol\nclass Drafts(Protocol):\n"
        "    def <<aux_layers|default_layers>>(self): ...",
        "class Graphed:\n    def __getattr__(self, name): return getattr(self.inner, name)\n"
        "def load(): return Graphed().aux_layers()",
    ),
    "a lost field, read by an object that is built once": (
        "error[attribute-missing]",
        "`rows`",
        record("<<rows|lines>>: list"),
        "class Ours:\n    def __init__(self): self.is_new = hasattr(Step, 'size') and compute()\n"
        "    def run(self, step: Step): return step.rows\n"
        "ONE = None\ndef get():\n    global ONE\n    if ONE is not None: return ONE\n"
        "    ONE = Ours()\n    return ONE",
    ),
    "a list that is extended with objects of another class": (
        "warning[call-mismatch]",
        "Layer.run",
        "class Layer:\n    def run(self, x<<, y|>>): ...",
        "class Ours:\n    def run(self, x, y): ...\n"
        "def build():\n    layers = [Layer() for _ in range(2)]\n"
        "    layers.extend([Ours() for _ in range(2)])\n"
        "    for layer in layers[2:]: layer.run(1, 2)",
    ),
    "a copy that has a changed line": (
        "warning[body-changed]",
        "still has `return self.count + 2 * size`",
        "class Pool:\n    def grow(self, size): return self.count + 2 * size<<| + 1>>",
        "class Ours(Pool):\n    def grow(self, size): return self.count + 2 * size",
    ),
    "an empty override": (
        "warning[body-changed]",
        "hides the new work",
        "class Pool:\n    def close(self): <<pass|self.flush_events()>>",
        "class Ours(Pool):\n    def close(self): pass",
    ),
}
# vLLM, and the plugin.
QUIET = {
    "a sibling that the plugin reads": (
        record("rows: list\n<<|rows_offset: int = 0>>"),
        "def run(step: Step): return step.rows, getattr(step, 'rows_offset', 0)",
    ),
    "a copy and a renamed variable": (
        record("rows: list", "<<a|b>> = request.rows\nreturn Step(rows=<<a|list(b)[:size]>>)"),
        "def run(step: Step): return step.rows",
    ),
    "a choice that has become any string": (
        record("mode: <<Literal['fast']|str>>"),
        "def run(step: Step): return step.mode == 'fast'",
    ),
    "an override that gets the change": (
        "class Pool:\n    def grow(self, size): self.total = size<<| + 1>>",
        "class Ours(Pool):\n    def grow(self, size): super().grow(2 * size)",
    ),
    "a condition on what vLLM gave": (
        "class Pool:\n    def grow(self, size): <<pass|assert size != 3>>",
        "class Ours(Pool):\n    def grow(self, size): super().grow(size)",
    ),
    "a call of CUDA, in a plugin that runs on it": (
        "import torch\ndef wait(): <<pass|torch.cuda.synchronize()>>",
        "def run():\n    wait()\n    torch.cuda.empty_cache()",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_reported(tmp_path, case):
    label, words, core, plugin = CASES[case]
    other = "class Model:\n    def aux_layers(self): ..."
    found = Upgrade(tmp_path, core, IMPORT + plugin, other=other).findings()
    assert labels(found) == [label]
    assert words in found[0]["message"]


@pytest.mark.parametrize("case", QUIET)
def test_it_is_not(tmp_path, case):
    core, plugin = QUIET[case]
    assert Upgrade(tmp_path, core, IMPORT + plugin).findings() == []


def test_a_stale_copy_comes_before_other_changed_bodies(tmp_path):
    core = """
        class Pool:
            def free(self): self.queue.<<append|extend>>(self.blocks)
            def grow(self, size): return self.count + 2 * size<<| + 1>>
    """
    plugin = """
class Ours(Pool):
    def free(self): self.mine = []
    def grow(self, size): return self.count + 2 * size"""
    found = Upgrade(tmp_path, core, IMPORT + plugin).findings()
    assert [finding["symbol"] for finding in found] == [
        "vllm.core:Pool.grow",
        "vllm.core:Pool.free",
    ]


def test_a_step_that_moves_past_the_platforms_hook(tmp_path):
    core = "class Platform:\n    def check_and_update_config(self, config): ..."
    config = """
        class Config:
            def fit(self): self.ranges = [1]
            def __post_init__(self):
                <<self.fit()|>>
                platform.check_and_update_config(self)
                <<|self.fit()>>
    """
    plugin = "class Ours(Platform):\n    def check_and_update_config(self, config): config.ranges"
    found = Upgrade(tmp_path, core, IMPORT + plugin, config=config).findings()
    assert labels(found) == ["warning[order-changed]"]


def test_a_file_beyond_the_limit_is_named_and_the_rest_is_checked(tmp_path):
    upgrade = Upgrade(tmp_path, "<<def gone(): ...|>>", "from vllm.core import gone")
    upgrade.write("X = 1\n" * 400_000, "table")
    found = upgrade.findings()
    assert labels(found) == ["error[symbol-missing]", "error[syntax-error]"]
    assert "acme.table" in found[1]["message"]
    assert "limit of 2 MB" in found[1]["message"]
