"""Bridges from older vLLM releases to the runtime, which is written for the newest.

Nothing imports these modules: ranged entries of `patches.yaml` attach each function. A module is
named for a release from which none of it is needed, and goes when its entries do.
"""
