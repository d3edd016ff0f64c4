"""Declare a vLLM plugin's patches in one manifest, apply them, and verify them."""
