"""Work in forked processes, whose failure must never hang or lose a result."""

import os
import signal
from functools import partial

import pytest

from hpu_patches.analysis import workers

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def results(tasks):
    with workers.running(tasks, 2) as done:
        return list(done)


def test_results_come_in_order_from_other_processes():
    found = results([partial(lambda n: (n, os.getpid(), "x" * 100_000), n) for n in range(20)])
    assert [number for number, _, _ in found] == list(range(20))
    assert os.getpid() not in {pid for _, pid, _ in found}


def test_the_work_of_a_process_that_is_killed_is_done_here():
    here = os.getpid()

    def task(number):
        if number == 3 and os.getpid() != here:
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    assert results([partial(task, n) for n in range(9)]) == list(range(9))


def test_a_task_s_error_is_raised_here():
    def task():
        raise MemoryError

    with pytest.raises(MemoryError):
        results([int, task, int])
