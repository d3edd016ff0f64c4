"""Choosing a rank's card. `hpu_runtime.simulator.hccl` has the backend itself."""

import os


def initialize_distributed_hpu(
    world_size: int | None = None, rank: int | None = None, local_rank: int | None = None
) -> tuple[int, int, int]:
    """Names this rank's card in `HLS_MODULE_ID`. What is not given comes from the environment."""
    if world_size is None or rank is None or local_rank is None:
        world_size = int(os.environ.get("WORLD_SIZE", 1))
        rank = int(os.environ.get("RANK", -1))
        local_rank = int(os.environ.get("LOCAL_RANK", -1))
    if world_size > 1 and local_rank >= 0 and "HLS_MODULE_ID" not in os.environ:
        visible = os.environ.get("HABANA_VISIBLE_MODULES")
        modules = visible.split(",") if visible else [str(module) for module in range(8)]
        if local_rank >= len(modules):
            raise AssertionError(
                f"Local rank {local_rank} has no card in HABANA_VISIBLE_MODULES={','.join(modules)}"
            )
        os.environ["HLS_MODULE_ID"] = modules[local_rank]
    return world_size, rank, local_rank
