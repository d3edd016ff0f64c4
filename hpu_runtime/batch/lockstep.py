"""Keeps data-parallel ranks in step, since each expert layer exchanges tokens between them."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch
import torch.distributed
from vllm.distributed import get_dp_group

from hpu_runtime.batch.buckets import Shape
from hpu_runtime.batch.passes import Pass

# One exchange carries this many shapes, which is enough for most steps.
_AT_ONCE = 8


def agree(passes: list[Pass]) -> list[Pass]:
    """This rank's passes, padded and with empty ones between them, so that all ranks' are alike."""
    group = get_dp_group()
    own = iter(passes)
    return [
        Pass(shape, next(own).chunks if group.rank_in_group in ranks else [])
        for shape, ranks in common(_exchange([batch.shape for batch in passes]))
    ]


def _exchange(shapes: list[Shape]) -> list[list[Shape]]:
    group, room = get_dp_group(), _AT_ONCE
    while True:
        table = torch.zeros(group.world_size, 1 + room, len(Shape._fields), dtype=torch.int32)
        rows = [(len(shapes), 0, 0, 0), *shapes[:room]]
        table[group.rank_in_group, : len(rows)] = torch.tensor(rows)
        torch.distributed.all_reduce(table, group=group.cpu_group)
        if (needed := int(table[:, 0, 0].max())) <= room:
            return [
                [Shape(bool(decode), *sizes) for decode, *sizes in listed[: count[0]]]
                for count, *listed in table.tolist()
            ]
        room = needed


def common(by_rank: Sequence[Sequence[Shape]]) -> Iterator[tuple[Shape, set[int]]]:
    """The shapes that all ranks run, each with the ranks whose next pass it holds."""
    queues = [deque(shapes) for shapes in by_rank]
    while any(queues):
        forms = {rank: _form(queue[0]) for rank, queue in enumerate(queues) if queue}
        ranks = {rank for rank, form in forms.items() if form == max(forms.values())}
        yield Shape(*map(max, zip(*(queues[rank].popleft() for rank in ranks), strict=True))), ranks


def _form(shape: Shape) -> tuple[bool, int, bool]:
    """Shapes of one form can be padded to the largest of their sizes. Decodes sort last."""
    return shape.decode, 0 if shape.decode else shape.batch, shape.blocks > 0
