"""The HPU platform. vLLM imports it while half imported itself, so keep the imports here light."""

import logging

from vllm.platforms.interface import Platform


class HPUPlatform(Platform):
    """Empty on purpose: the `platform` section of `patches.yaml` sets every member."""


def _does_not_blame_the_user(record: logging.LogRecord) -> bool:
    """When the engine validates the configuration again, it takes our mode for the user's."""
    return not str(record.msg).startswith("Inductor compilation was disabled by user settings")


# In the engine's own process, that comes before any member has been called.
logging.getLogger("vllm.config.vllm").addFilter(_does_not_blame_the_user)
