"""Compiles a model layer by layer, and rehearses it with one layer of each kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import nn
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)

from hpu_runtime.cache.layout import reach_of
from hpu_runtime.compiler import Compiler
from hpu_runtime.recurrent.state import Recurrent


def attention_layers(model: nn.Module) -> list[AttentionLayerBase]:
    return [module for module in model.modules() if isinstance(module, AttentionLayerBase)]


def _decoder_layers(module: nn.Module) -> Iterator[nn.Module]:
    """Some hybrids have layers that are only an MLP. Another stage's layers have no weights."""
    if isinstance(module, nn.ModuleList | nn.ModuleDict) and attention_layers(module):
        yield from (layer for layer in module.children() if list(layer.parameters()))
        return
    for child in module.children():
        yield from _decoder_layers(child)


def _ends(model: nn.Module, layers: list[nn.Module]) -> Iterator[nn.Module]:
    """The embedding before those layers, and the norm after them."""
    for module in model.modules():
        if any(set(child.children()) & set(layers) for child in module.children()):
            for child in module.children():
                embeds = isinstance(child, VocabParallelEmbedding) and not isinstance(
                    child, ParallelLMHead
                )
                # A drafter may share one with its target.
                if (embeds or type(child).__name__.endswith("Norm")) and "forward" not in vars(
                    child
                ):
                    yield child


def _kind(layer: nn.Module) -> tuple[object, ...]:
    return (
        tuple(type(module) for module in layer.modules()),
        tuple((weight.shape, weight.dtype) for weight in (*layer.parameters(), *layer.buffers())),
        tuple(map(reach_of, attention_layers(layer))),
    )


class Layers:
    """A model's decoder layers.

    Layers of one kind share their graphs and need the same memory, so profiling and warm-up need
    only one of each. That makes both about as quick for a deep model as for a shallow one.
    """

    def __init__(self, model: nn.Module, compiler: Compiler) -> None:
        self._compiler = compiler
        self._fetch = compiler(Recurrent.fetch)
        self._rehearsing = False
        self._last_output: object = None
        layers = list(dict.fromkeys(_decoder_layers(model)))  # Gemma 4 lists each layer twice.
        self._distinct = set({_kind(layer): layer for layer in reversed(layers)}.values())
        for layer in layers:
            layer.forward = self._dispatcher(layer)
            for part in attention_layers(layer):  # For `cache.layout.sharing`.
                part.compiled_in = id(layer) if compiler.enabled else None
        for module in _ends(model, layers):
            module.forward = compiler(module.forward)

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Skip the layers that repeat an earlier one. The model's output is then meaningless."""
        self._rehearsing = True
        try:
            yield
        finally:
            self._rehearsing = False
            self._last_output = None

    def _dispatcher(self, layer: nn.Module) -> Callable[..., object]:
        compiled = self._compiler(layer.forward)
        recurrent = [module for module in layer.modules() if isinstance(module, Recurrent)]

        def forward(*args: object, **kwargs: object) -> object:
            if self._rehearsing and layer not in self._distinct:
                return self._last_output
            graphs = self._compiler.graphs
            for module in recurrent:
                module.fetched = self._fetch(module)
                self._compiler.let_vary(module.fetched)
            output = compiled(*args, **kwargs)
            for module in recurrent:
                module.fetched = None
            # It only looked like an earlier layer: the first has no residual, for example.
            if self._compiler.graphs != graphs:
                self._distinct.add(layer)
            if self._rehearsing:
                self._last_output = output
            return output

        return forward
