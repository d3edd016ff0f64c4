"""Streams and events. Every op has finished when it returns, so nothing ever waits."""

import contextlib
import threading
import time
from collections.abc import Iterator

import torch


class Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._enable_timing = enable_timing
        self._recorded_at: float | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self._recorded_at = time.perf_counter()

    def wait(self, stream: "Stream | None" = None) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end_event: "Event") -> float:
        """Milliseconds from this event to `end_event`."""
        if not (self._enable_timing and end_event._enable_timing):
            raise RuntimeError("Both events must be created with enable_timing=True")
        if self._recorded_at is None or end_event._recorded_at is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time")
        return (end_event._recorded_at - self._recorded_at) * 1000


class Stream:
    def __init__(self, device: torch.device | str | int | None = None, priority: int = 0) -> None:
        self.device = torch.device("hpu", 0)
        self.priority = priority

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass


_default = Stream()
_thread = threading.local()


def default_stream(device: torch.device | str | int | None = None) -> Stream:
    return _default


def current_stream(device: torch.device | str | int | None = None) -> Stream:
    return getattr(_thread, "stream", _default)


def set_stream(stream: Stream) -> None:
    _thread.stream = stream


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    previous = current_stream()
    set_stream(stream or previous)
    try:
        yield
    finally:
        set_stream(previous)
