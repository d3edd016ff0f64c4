"""MiniMax-M3's text model, which vLLM has only in kernels for GPUs."""
