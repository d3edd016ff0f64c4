"""Runs attention layers on their own, as the runner would in one pass."""

from contextlib import contextmanager

import torch


def caches_for(layers, blocks, block_size, dtype=torch.float32):
    from hpu_runtime.cache import layout
    from hpu_runtime.compiler import Compiler

    layers = {each.layer_name: each for each in layers}
    return layout.allocate(
        layers,
        layout.one_table(layers, block_size),
        blocks,
        block_size,
        layout.Traits(dtype),
        Compiler(False),
    )


def chunk(table, start, end):
    from hpu_runtime.batch.passes import Chunk
    from hpu_runtime.batch.requests import Request, block_table

    request = Request("test", None, end, [0] * end, [block_table(table)], start)
    return Chunk(request, start, [0] * (end - start), [0] * (end - start))


@contextmanager
def running(config, caches, chunks, *, decode=False, batch=None, query=None, blocks=0):
    """Gives the pass's metadata. By default the pass has no padding, and no cached context."""
    from vllm.forward_context import set_forward_context

    from hpu_runtime.batch.buckets import Shape
    from hpu_runtime.batch.passes import Pass

    shape = Shape(decode, batch or len(chunks), query or len(chunks[0].tokens), blocks)
    with caches.serving(Pass(shape, chunks)) as by_name, set_forward_context(by_name, config):
        yield next(iter(by_name.values()))
