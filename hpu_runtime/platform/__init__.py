"""The HPU platform. vLLM imports it while half imported itself, so keep the imports here light."""

from vllm.platforms.interface import Platform


class HPUPlatform(Platform):
    """Empty on purpose: the `platform` section of `patches.yaml` sets every member."""
