"""The bridge's count of the ops that it left to the host."""

import torch


def _get_fallback_op_count() -> dict[str, int]:
    counts = torch.ops.hpu_simulator.fallbacks.default()
    return {**counts, "total": sum(counts.values())} if counts else {}
