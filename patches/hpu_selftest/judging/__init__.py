"""Compares answers with those of transformers. Nothing here imports vLLM."""
