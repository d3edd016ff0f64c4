"""Ends a worker whose step has failed.

vLLM would log the error and go on. The rank would then be a step behind the others, which wait for
it until they time out, or on cards compute garbage. Its end makes vLLM stop the whole engine.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from vllm.config import VllmConfig
from vllm.logger import init_logger

from hpu_runtime import last_words

logger = init_logger("vllm.hpu")


@contextmanager
def ends_engine(config: VllmConfig, rank: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # These executors run the worker in the engine's own process, where the error ends it.
        if config.parallel_config.distributed_executor_backend in ("uni", "external_launcher"):
            raise
        cause = f"The worker of rank {rank} has failed: {type(error).__name__}: {error}"
        last_words.leave(config.instance_id, cause)
        logger.exception("The worker of rank %d has failed, so the engine stops.", rank)
        logging.shutdown()
        sys.stdout.flush()
        os._exit(1)  # An orderly exit would wait for the other ranks, or for a broken card.
