"""Share work with forked processes, which inherit whatever has been parsed.

The standard pools are not used: they run on threads, and wait for ever once one of those has run
out of memory. They would also leave this process idle, with one more copy of the syntax trees.
"""

import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

Result = TypeVar("Result")
# Each process parses again most of what the others need of vLLM. For a large plugin, every further
# one takes about 250 MB, and a third would take a run past 1 GB.
_MAX_PROCESSES = 2


def helpers() -> int:
    """How many processes may work beside this one. Forking is safe only on Linux, in one thread."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 0
    return min(len(os.sched_getaffinity(0)), _MAX_PROCESSES) - 1


@contextmanager
def running(tasks: Sequence[Callable[[], Result]], count: int) -> Iterator[Iterator[Result]]:
    """Start tasks in `count` other processes. The block gets their results, in order.

    When it asks for the first, this process joins in. A task must be safe to run twice.
    """
    if not (count and tasks):
        yield (task() for task in tasks)
        return
    with ExitStack() as stack:
        # A byte for each task says that it is taken. A lock would outlive a process that is killed.
        taken = stack.enter_context(mmap.mmap(-1, len(tasks)))
        receivers = []
        with suppress(OSError):  # A limit on processes.
            for _ in range(min(count, len(tasks))):
                receivers.append(_start(tasks, taken, stack))
        yield _in_order(tasks, taken, receivers)


def _start(tasks: Sequence[Callable[[], Any]], taken: mmap.mmap, stack: ExitStack) -> Any:
    """Returns the pipe on which the new process answers. Leaving `stack` ends it."""
    import multiprocessing

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    stack.callback(receiver.close)
    with sender:
        process = context.Process(target=_work, args=(tasks, taken, receiver, sender, os.getpid()))
        process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
    return receiver


def _claimed(taken: mmap.mmap) -> Iterator[int]:
    """The number of each task that nobody has taken yet."""
    while (number := taken.find(b"\0", 0)) >= 0:
        taken[number] = 1
        yield number


def _work(
    tasks: Sequence[Callable[[], Any]], taken: mmap.mmap, receiver: Any, sender: Any, parent: int
) -> None:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        receiver.close()  # So that sending fails once the parent has gone.
        # The results go all at once, since the parent does not read while it works.
        sender.send({n: tasks[n]() for n in _claimed(taken) if os.getppid() == parent})
    finally:
        os._exit(0)


def _in_order(
    tasks: Sequence[Callable[[], Result]], taken: mmap.mmap, receivers: list[Any]
) -> Iterator[Result]:
    """If a process fails, this one does its share, and so meets any error for itself."""
    results = {number: tasks[number]() for number in _claimed(taken)}
    for receiver in receivers:
        with suppress(EOFError, OSError):
            results |= receiver.recv()
    for number, task in enumerate(tasks):
        yield results.pop(number) if number in results else task()
