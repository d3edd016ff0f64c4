"""What peft imports whenever Neural Compressor is installed."""


class PatchedLinear:  # hpu-patches: ignore[orphan] peft imports it
    """No layer is one, since nothing can be quantized."""
