"""Lets the garbage collector take vLLM's message queues without hanging.

pyzmq waits for a context's sockets to close, and knows them only by weak references, which the
collector clears first. So a queue's members are kept out of its cycle, and then go one by one.
"""

import weakref
from collections.abc import Callable


def _outlive(queue: object) -> None:
    weakref.finalize(queue, dict(vars(queue)).clear).atexit = False


def writer(original: Callable[..., None], queue: object, *args: object, **kwargs: object) -> None:
    """Wraps `MessageQueue.__init__`."""
    original(queue, *args, **kwargs)
    _outlive(queue)


def reader(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Wraps `MessageQueue.create_from_handle`."""
    queue = original(*args, **kwargs)
    _outlive(queue)
    return queue
