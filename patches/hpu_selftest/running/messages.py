"""What the supervisor, the launcher and an engine's process say to each other."""

import pickle
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple


class Job(NamedTuple):
    """Work for a new process. Whatever `work` yields is sent to the supervisor."""

    work: Callable[[], Iterator[object]]
    log: Path
    #: The seconds allowed until the first message, and between later ones.
    patience: tuple[float, float]


class Ended(NamedTuple):
    """The last message of every job."""

    #: How its process died or hung, if it did.
    fault: str | None


def send(connection: Connection, message: object) -> None:
    # The connection's own pickler would pass tensors through shared memory, which dies with a job.
    connection.send_bytes(pickle.dumps(message))


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())
