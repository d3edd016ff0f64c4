"""What differs between vLLM's releases, as small functions from vLLM's objects to plain values.

Each function is written for the newest release. Its older forms stand beside it, named for the
release from which they are no longer needed, and a ranged entry of `patches.yaml` puts one in its
place. No entry targets any other part of the runtime.
"""
