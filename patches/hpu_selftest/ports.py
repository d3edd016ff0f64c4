"""Ports on the loopback device, for servers that start a while after their port is chosen."""

import random
import socket
from contextlib import suppress

# Below those that Linux gives to outgoing connections, any of which could take one meanwhile.
_QUIET = range(20_000, 32_000)


def free_port() -> int:
    for port in random.SystemRandom().sample(_QUIET, 100):
        with socket.socket() as trial, suppress(OSError):
            trial.bind(("127.0.0.1", port))
            return port
    raise OSError(f"No port from {_QUIET.start} to {_QUIET.stop} is free on 127.0.0.1.")
