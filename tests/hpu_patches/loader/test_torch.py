"""Patched callables under torch.compile, and on torch.nn.Module."""

import pickle

import pytest
import torch

from hpu_patches import PatchError
from tests.support.toys import entry

SOURCE = """
    import functools, torch
    graphs = []
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def replaced(x): return x
    def wrapped(x): return x
    def silenced(x): raise RuntimeError
    def adapted(x, scale, shift): return x * scale + shift
    @torch.compile(backend=backend)
    def compiled(x): return x * 2

    def logged(function):
        @functools.wraps(function)
        def outer(x): return function(x)
        return outer
    decorated = logged(compiled)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))
        def forward(self, x): return x * self.old_weight
"""
FIXES = "def new(x): return x + 1\ndef more(f, *a, **k): return f(*a, **k) + 10"


def test_every_action_traces_into_one_graph(toys):
    m = toys.patched(
        SOURCE,
        FIXES,
        entry("toy.m:replaced", "replace", impl="fix.m:new"),
        entry("toy.m:wrapped", "wrap", impl="fix.m:more"),
        entry("toy.m:silenced", "noop"),
        entry("toy.m:adapted", "adapt", rename={"by": "scale"}, drop=["y"], defaults={"shift": 3}),
        entry("toy.m:compiled", "wrap", impl="fix.m:more"),
        entry("toy.m:Layer.forward", "wrap", impl="fix.m:more"),
        entry("toy.m:Layer.old_weight", "alias", to="toy.m:Layer.weight"),
        entry("toy.m:old", "alias", to="toy.m:wrapped"),
    )
    layer = m.Layer()

    def model(x):
        m.silenced(x)
        return layer(m.old(m.compiled(m.adapted(m.wrapped(m.replaced(x)), by=2, y=0))))

    compiled = torch.compile(model, backend=m.backend, fullgraph=True)
    assert compiled(torch.zeros(1)).item() == ((1 + 10) * 2 + 3) * 2 + 10 + 10 + 10
    assert len(m.graphs) == 1
    assert torch.compile(m.compiled, backend="eager")(torch.ones(1)).item() == 12


def test_uncompile_keeps_upstreams_body(toys):
    m = toys.patched(SOURCE, "", entry("toy.m:compiled", "uncompile"))
    assert m.compiled(torch.ones(1)).item() == 2 and m.graphs == []
    assert pickle.loads(pickle.dumps(m.compiled)) is m.compiled
    toys.plugins[0].undo()
    assert m.compiled(torch.ones(1)).item() == 2 and len(m.graphs) == 1


def test_uncompile_does_not_strip_another_decorator(toys):
    with pytest.raises(PatchError, match="another decorator"):
        toys.patched(SOURCE, "", entry("toy.m:decorated", "uncompile"))


def test_assigning_a_parameter_through_an_alias(toys):
    m = toys.patched(SOURCE, "", entry("toy.m:Layer.old_weight", "alias", to="toy.m:Layer.weight"))
    layer = m.Layer()
    layer.old_weight = torch.nn.Parameter(torch.zeros(1))
    assert list(layer.state_dict()) == ["weight"] and layer.weight.item() == 0


def test_torch_compile_traces_an_edit_also_after_it_has_compiled_the_original(toys):
    toys.write(toy_m=SOURCE)
    m = toys.load("toy.m")
    caller = torch.compile(lambda x: m.replaced(x), backend=m.backend, fullgraph=True)
    x = torch.ones(1)
    assert (m.compiled(x), caller(x)) == (2, 1)
    plugin = toys.start(
        entry("toy.m:compiled", "edit", edits=[{"old": "x * 2", "new": "x * 3"}]),
        entry("toy.m:replaced", "edit", edits=[{"old": "return x", "new": "return x + 4"}]),
    )
    assert (m.compiled(x), m.decorated(x), caller(x), len(m.graphs)) == (3, 3, 5, 4)
    plugin.undo()
    assert (m.compiled(x), caller(x)) == (2, 1)
