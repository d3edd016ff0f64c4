"""Do work on all cores, in forked processes that inherit whatever has been parsed.

The standard pools are not used: they run on threads, and wait for ever once one of those has run
out of memory.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")
# Each process parses again what it needs of vLLM, so more of them cost more than they save.
_MAX_PROCESSES = 8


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
    with ExitStack() as stack:
        try:
            workers = _start(tasks, min(count, len(tasks)), stack)
        except (OSError, ImportError):  # A sandbox without semaphores, or a limit on processes.
            stack.close()
            workers = {}
        yield _in_order(tasks, workers) if workers else (task() for task in tasks)


def _start(tasks: Sequence[Callable[[], Any]], count: int, stack: ExitStack) -> dict[Any, Any]:
    """Each process, by the pipe on which it answers. Leaving `stack` ends them."""
    if count < 1:
        return {}
    import multiprocessing

    context, workers = multiprocessing.get_context("fork"), {}
    taken = context.Value("i", 0)
    for _ in range(count):
        receiver, sender = context.Pipe(duplex=False)
        stack.callback(receiver.close)
        with sender:
            process = context.Process(target=_work, args=(tasks, taken, receiver, sender))
            process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        workers[receiver] = process
    return workers


def _work(tasks: Sequence[Callable[[], Any]], taken: Any, receiver: Any, sender: Any) -> None:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        receiver.close()  # So that sending fails once the parent has gone.
        while True:
            with taken.get_lock():
                number, taken.value = taken.value, taken.value + 1
            if number >= len(tasks):
                os._exit(0)
            sender.send((number, tasks[number]()))
    finally:
        os._exit(1)


def _in_order(tasks: Sequence[Callable[[], Result]], workers: dict[Any, Any]) -> Iterator[Result]:
    """If a process fails, this one does the rest, and so meets any error for itself."""
    from multiprocessing.connection import wait

    results: dict[int, Result] = {}
    for number, task in enumerate(tasks):
        while workers and number not in results:
            receiver: Any = wait(list(workers))[0]
            try:
                results.update([receiver.recv()])
            except (EOFError, OSError):
                (ended := workers.pop(receiver)).join()
                while ended.exitcode and workers:
                    workers.popitem()[1].kill()
        yield results.pop(number) if number in results else task()
