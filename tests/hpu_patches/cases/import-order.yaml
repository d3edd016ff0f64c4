- id: pin-memory-resolves-platform-at-import
  change: torch_utils now resolves the platform while it is being imported, so a platform entry point
    that imports from it finds it half initialised.
  since: 0.23.0
  vllm: 0.24.0
  names: torch_utils
  plugin: |
    # Entry point module of the vllm.platform_plugins group.
    from vllm.utils.torch_utils import direct_register_custom_op
    from accel.ops import fused_norm

    def register():
        return "accel.platform.AccelPlatform"

    def register_ops():
        direct_register_custom_op("accel_fused_norm", fused_norm)
