"""vLLM's layers on Habana's fused kernels. The `kernels` section registers each."""
