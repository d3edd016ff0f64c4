"""`make test-releases` puts this folder on PYTHONPATH, so that each process wastes less time."""

import gc
import os
import time

# With Python's own threshold, a quarter of the time of importing vLLM goes to collecting garbage.
gc.set_threshold(50_000)
# vLLM's idle workers spin on this call, and would take a core from those that have work.
os.sched_yield = lambda: time.sleep(2e-4)
