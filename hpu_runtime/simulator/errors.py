"""The one error that setting up the simulator raises."""


class SimulatorError(RuntimeError):
    """The simulated device cannot start. The message says what to change."""
