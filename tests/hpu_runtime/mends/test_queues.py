"""An engine that has shut down leaves its message queues to the garbage collector."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.engine

COLLECT = """
import faulthandler, gc
from vllm.plugins import load_general_plugins
load_general_plugins()
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

cycle = [MessageQueue(1, 1)]
cycle += [MessageQueue.create_from_handle(cycle[0].export_handle(), 0), cycle]
del cycle
faulthandler.dump_traceback_later(20, exit=True)
gc.collect()
print("collected")
"""


def test_queues_in_a_cycle_are_collected():
    result = subprocess.run([sys.executable, "-c", COLLECT], capture_output=True, text=True)
    assert result.stdout.endswith("collected\n"), result.stderr
