"""Moves KV blocks off the card and back, under vLLM's connectors."""
