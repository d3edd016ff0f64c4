"""Runs each job in a process of its own, and pays for vLLM's import only once."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, NoReturn

import torch

from hpu_selftest.running.messages import Ended, Job, receive, send

# What nearly every engine imports. A release may lack some, and then its engines import their own.
_COMMON = (
    "vllm.v1.engine.core",
    "vllm.v1.executor.uniproc_executor",
    "vllm.model_executor.model_loader",
    "vllm.model_executor.models.qwen3",
    "vllm.model_executor.models.deepseek_v2",
)


class Launcher:
    """The supervisor's end. Make it before torch has computed anything, since it forks."""

    def __init__(self, log: Path, patience: float) -> None:
        # A forked process cannot open a device that its parent has, and some plugins open it as
        # they are imported. Then less is imported ahead, and each job imports the rest.
        for preload in (_import_with_plugins, _import_front_end, None):
            if self._start(log, preload, patience):
                return
            self.close()

    def _start(self, log: Path, preload: Callable[[], None] | None, patience: float) -> bool:
        self._connection, theirs = Pipe()
        self._pid = _fork(lambda: _serve(theirs, preload), log, closing=self._connection)
        theirs.close()
        # If an import fails or hangs, a job will meet the same fault, and report it.
        if preload is not None and not self._connection.poll(patience):
            os.kill(self._pid, signal.SIGKILL)
        try:
            return receive(self._connection)
        except EOFError:
            return False

    def run(self, job: Job) -> Iterator[Any]:
        """The job's messages, of which the last is an `Ended`. Read them all."""
        send(self._connection, job)
        while not isinstance(message := receive(self._connection), Ended):
            yield message
        yield message

    def close(self) -> None:
        self._connection.close()
        os.waitpid(self._pid, 0)


def _fork(work: Callable[[], object], log: Path, closing: Connection) -> int:
    """Runs `work` in a child that leads a process group, and writes to `log`."""
    sys.stdout.flush()
    sys.stderr.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setsid()
        closing.close()
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _leave(status)


def _leave(status: int) -> NoReturn:
    """Without Python's clean-up, in which a device's driver can hang after a fork."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _serve(supervisor: Connection, preload: Callable[[], None] | None) -> None:
    if preload is not None:
        preload()
    send(supervisor, preload is None or not _device_is_open())
    gc.freeze()  # vLLM collects garbage several times for each engine.
    with contextlib.suppress(EOFError, BrokenPipeError):  # The supervisor has gone.
        while True:
            send(supervisor, Ended(_watch(receive(supervisor), supervisor)))


def _import_front_end() -> None:
    importlib.import_module("vllm.entrypoints.llm")


def _import_with_plugins() -> None:
    _import_front_end()
    importlib.import_module("vllm.plugins").load_general_plugins()
    for name in _COMMON:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def _device_is_open() -> bool:
    from vllm.platforms import current_platform

    device: Any = getattr(torch, current_platform.device_type or "cpu", None)
    return hasattr(device, "is_initialized") and device.is_initialized()


def _watch(job: Job, supervisor: Connection) -> str | None:
    """Passes the job's messages on. Returns how it died or hung, if it did."""
    ours, theirs = Pipe(duplex=False)

    def work() -> None:
        supervisor.close()
        for message in job.work():
            send(theirs, message)

    pid = _fork(work, job.log, closing=ours)
    theirs.close()
    try:
        return _relay(pid, ours, supervisor, *job.patience)
    finally:
        ours.close()
        # vLLM's workers are in the job's group, and one that was left would keep its device.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _relay(
    pid: int, job: Connection, supervisor: Connection, first: float, later: float
) -> str | None:
    patience, since, sources = first, time.monotonic(), [job, supervisor]
    while True:
        # A job's workers may hold its pipe open after its death, so look at the process too.
        exit_ = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ready = wait(sources, timeout=0 if exit_ else 0.5 if job in sources else 0.01)
        if supervisor in ready:
            raise EOFError
        if job in ready:
            try:
                message = job.recv_bytes()
            except (EOFError, OSError):
                sources.remove(job)
                continue
            supervisor.send_bytes(message)
            patience, since = later, time.monotonic()
        elif exit_ is not None:
            return _cause_of(exit_)
        elif time.monotonic() - since > patience:
            return f"It hung, and was ended after {patience:g} seconds."


def _cause_of(exit_: os.waitid_result) -> str | None:
    if exit_.si_code != os.CLD_EXITED:
        return f"Its process was killed: {signal.strsignal(exit_.si_status)}."
    return f"Its process exited with status {exit_.si_status}." if exit_.si_status else None
