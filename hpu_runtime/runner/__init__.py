"""One engine step: from the scheduler's output, through static shapes, to sampled tokens."""
