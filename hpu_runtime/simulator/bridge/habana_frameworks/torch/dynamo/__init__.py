"""`hpu_runtime.simulator.backend` has `hpu_backend` itself."""
