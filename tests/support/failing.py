"""A worker extension with which the second rank runs out of memory, once."""

import torch

CAUSE = "PT_DEVMEM Allocation failed"


class Failing:
    def fail_soon(self, where):
        if self.rank != 1:
            return
        # After the step's collectives, or while the first rank waits in one.
        places = {
            "sampler": (self.runner.head._sampler, "sample"),
            "layer": (self.get_model().model.layers[1], "forward"),
        }
        owner, name = places[where]
        original, calls = getattr(owner, name), iter(range(10**6))

        def failing(*args, **kwargs):
            if next(calls) == 3:
                raise torch.OutOfMemoryError(CAUSE)
            return original(*args, **kwargs)

        setattr(owner, name, failing)
