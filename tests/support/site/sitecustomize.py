"""`make test-releases` puts this folder on PYTHONPATH, so that each process starts sooner.

With Python's own threshold, a quarter of the time of importing vLLM goes to collecting garbage.
"""

import gc

gc.set_threshold(50_000)
