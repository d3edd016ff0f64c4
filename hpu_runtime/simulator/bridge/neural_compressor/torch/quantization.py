"""Refuses Intel Neural Compressor, whose Gaudi path needs the real bridge."""

raise ImportError(
    "Intel Neural Compressor is not simulated. Unset QUANT_CONFIG, and use a checkpoint that is "
    "already quantized.",
    name=__name__,
)
