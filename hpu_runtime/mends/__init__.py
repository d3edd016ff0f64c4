"""Mends for vLLM's own code, outside the worker. Each is attached by an entry that says why."""
