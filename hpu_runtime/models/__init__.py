"""Runs vLLM's models on static shapes, compiled layer by layer."""
