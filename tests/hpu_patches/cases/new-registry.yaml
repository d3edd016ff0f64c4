- id: fp8-block-kernel-registry
  change: Block-scaled FP8 layers now index a new per-platform table that has no OOT key.
  since: 0.19.1
  vllm: 0.20.0
  names: _POSSIBLE_FP8_BLOCK_KERNELS
  plugin: |
    from vllm.model_executor.kernels.linear import _POSSIBLE_FP8_KERNELS
    from vllm.platforms import PlatformEnum
    from accel.kernels import AccelFP8Kernel

    _POSSIBLE_FP8_KERNELS[PlatformEnum.OOT] = [AccelFP8Kernel]
