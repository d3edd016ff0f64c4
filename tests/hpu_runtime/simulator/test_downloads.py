"""In strict mode, a non-blocking copy to the host arrives only when something waits for it."""

import threading

import pytest
import torch

VALUES = [1, 2, 3]


def download(dtype=torch.int64, pinned=True):
    host = torch.empty(len(VALUES), dtype=dtype, pin_memory=pinned)
    return host.copy_(torch.tensor(VALUES, device="hpu").to(dtype), non_blocking=True)


def recorded(event_class):
    event = event_class()
    event.record()
    return event


def through_another_stream():
    other = torch.hpu.Stream()
    other.wait_stream(torch.hpu.current_stream())
    other.synchronize()


def on_another_thread():
    thread = threading.Thread(target=recorded(torch.hpu.Event).synchronize)
    thread.start()
    thread.join()


WAITS = {
    "device": lambda: torch.hpu.synchronize(),
    "stream": lambda: torch.hpu.current_stream().synchronize(),
    "torchs_stream": lambda: torch.accelerator.current_stream().synchronize(),
    "event": lambda: recorded(torch.hpu.Event).synchronize(),
    "torchs_event": lambda: recorded(torch.Event).synchronize(),
    "polling": lambda: recorded(torch.hpu.Event).query(),
    "a_blocking_read": lambda: torch.ones(1, device="hpu").item(),
    "another_stream": through_another_stream,
    "another_thread": on_another_thread,
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_each_kind_of_wait_delivers(strict, wait):
    with torch.hpu.stream(torch.hpu.Stream()):
        with torch.inference_mode():
            host = download()
        assert not set(host.tolist()) & set(VALUES)
        wait()
    assert host.tolist() == VALUES


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.uint8, torch.bool])
def test_no_element_is_right_before_the_wait(strict, dtype):
    host, expected = download(dtype), torch.tensor(VALUES).to(dtype).float()
    assert (host.float() != expected).all()
    torch.hpu.synchronize()
    assert torch.equal(host.float(), expected)


@pytest.mark.parametrize(
    "unpinned",
    [
        lambda: download(pinned=False),
        lambda: torch.tensor(VALUES, device="hpu").to("cpu", non_blocking=True),
    ],
    ids=["copy", "to"],
)
def test_an_event_does_not_cover_unpinned_memory(strict, unpinned):
    host = unpinned()
    recorded(torch.hpu.Event).synchronize()
    assert not set(host.tolist()) & set(VALUES)
    torch.hpu.current_stream().synchronize()
    assert host.tolist() == VALUES


def test_waiting_for_something_else_does_not_deliver(strict):
    side = torch.hpu.Stream()
    with torch.hpu.stream(side):
        too_early = recorded(torch.hpu.Event)
        host = download()
    too_early.synchronize()
    torch.hpu.current_stream().synchronize()
    torch.hpu.current_stream().wait_stream(side)  # This makes the device wait, not the host.
    assert host.tolist() != VALUES
    side.synchronize()
    assert host.tolist() == VALUES


def test_the_copy_has_the_values_of_its_own_time(strict):
    source, host = torch.ones(2, device="hpu"), torch.zeros(2, 2)
    host[:, 0].copy_(source, non_blocking=True)
    source.add_(1)
    torch.hpu.synchronize()
    assert host.tolist() == [[1, 0], [1, 0]]


def test_by_default_it_arrives_at_once(lenient):
    assert download().tolist() == VALUES
