"""Runs beside vLLM's scheduler, and keeps its caches from outliving what they were computed from.

The events are those of `batch/keepers.py`, which has the worker's side of them.
"""
