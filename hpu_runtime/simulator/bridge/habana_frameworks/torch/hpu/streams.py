"""Streams and events: torch's own, with Habana's signatures. csrc/streams.cpp runs them."""

import contextlib
import time
from collections.abc import Iterator

import torch

from ._device import Device


class Event(torch.Event):
    _timed: bool
    _recorded_at: float | None = None

    def __new__(cls, enable_timing: bool = False) -> "Event":
        event = super().__new__(cls, "hpu", enable_timing=enable_timing)
        event._timed = enable_timing
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        super().record(stream or current_stream())
        self._recorded_at = time.perf_counter()

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(stream or current_stream())

    def elapsed_time(self, end_event: "Event") -> float:  # type: ignore[override]
        """Milliseconds from this event to `end_event`."""
        if not (self._timed and end_event._timed):
            raise RuntimeError("Both events must be created with enable_timing=True")
        if self._recorded_at is None or end_event._recorded_at is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time")
        return (end_event._recorded_at - self._recorded_at) * 1000


class Stream(torch.Stream):
    priority = 0

    def __new__(cls, device: Device = None, priority: int = 0) -> "Stream":
        stream = super().__new__(cls, "hpu")
        stream.priority = priority
        return stream

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = event or Event()
        event.record(self)
        return event


def _with_id(stream_id: int) -> Stream:
    device_type = torch.accelerator.current_stream().device_type
    return torch.Stream.__new__(
        Stream, stream_id=stream_id, device_index=0, device_type=device_type
    )


def default_stream(device: Device = None) -> Stream:
    return _with_id(0)


def current_stream(device: Device = None) -> Stream:
    return _with_id(torch.accelerator.current_stream().stream_id)


def set_stream(stream: torch.Stream) -> None:
    torch.accelerator.set_stream(stream)


@contextlib.contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    previous = current_stream()
    set_stream(stream or previous)
    try:
        yield
    finally:
        set_stream(previous)
