"""Do work on all cores, in forked processes that inherit whatever has been parsed."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")
# Each process parses again what it needs of vLLM, so more of them cost more than they save.
_MAX_PROCESSES = 8
_tasks: Sequence[Callable[[], Any]] = ()


def processes() -> int:
    """How many processes to use. Forking is safe only on Linux, and with a single thread."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    return min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)


@contextmanager
def running(tasks: Sequence[Callable[[], Result]], count: int) -> Iterator[Iterator[Result]]:
    """Start tasks in `count` other processes. The block gets their results, in order.

    With no other process, or where none can be started, a task runs when its result is asked for.
    """
    global _tasks
    if count < 1 or not tasks:
        yield (task() for task in tasks)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    _tasks = tasks
    try:
        pool = ProcessPoolExecutor(min(count, len(tasks)), multiprocessing.get_context("fork"))
        results = pool.map(_run, range(len(tasks)))
    except (OSError, NotImplementedError):  # A sandbox without semaphores, or a limit on processes.
        yield (task() for task in tasks)
        return
    finally:
        _tasks = ()
    try:
        yield results
    finally:
        pool.shutdown(cancel_futures=True)


def _run(number: int) -> Any:
    return _tasks[number]()
