"""Quantized weights on Habana's ops."""
