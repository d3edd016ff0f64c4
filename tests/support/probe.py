"""A worker extension that lets a test look inside a worker in another process."""

import gc
import os

EXTENSION = f"{__name__}.Probe"


class Probe:
    def probe(self):
        import torch

        gc.collect()
        return {
            "pid": os.getpid(),
            "requests": len(self.runner.requests.live),
            "bytes": torch.hpu.memory_allocated(),
            "graphs": self.runner.compiler.graphs,
            "visible": os.environ.get("HABANA_VISIBLE_MODULES"),
            "module": os.environ.get("HLS_MODULE_ID"),
        }
