"""Work in forked processes, whose failure must never hang or lose a result."""

import multiprocessing
import os
import signal
from functools import partial

import pytest

from hpu_patches.analysis import workers

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def results(tasks):
    with workers.running(tasks, 2) as done:
        return list(done)


def test_results_come_in_order_from_this_process_and_others():
    here, has_begun = os.getpid(), [multiprocessing.Event(), multiprocessing.Event()]

    def task(number):
        is_here = os.getpid() == here
        has_begun[is_here].set()
        has_begun[not is_here].wait(60)
        return number, is_here, "x" * 100_000

    found = results([partial(task, n) for n in range(20)])
    assert [number for number, _, _ in found] == list(range(20))
    assert {is_here for _, is_here, _ in found} == {True, False}


def test_the_work_of_a_process_that_is_killed_is_done_here():
    here, has_begun = os.getpid(), multiprocessing.Event()

    def task(number):
        if os.getpid() != here:
            has_begun.set()
            os.kill(os.getpid(), signal.SIGKILL)
        has_begun.wait(60)
        return number

    assert results([partial(task, n) for n in range(9)]) == list(range(9))


def test_a_task_s_error_is_raised_here():
    def task():
        raise MemoryError

    with pytest.raises(MemoryError):
        results([int, task, int])
