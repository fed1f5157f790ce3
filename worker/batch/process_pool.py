"""A process pool in which an item that crashes or hangs its process fails alone."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from time import monotonic
from typing import Any

from models.errors import DermnodeError
from worker.config.log_setup import configure_libraries, describe_error


class WorkerCrashedError(DermnodeError):
    """An item timed out, killed its process or raised an unexpected exception."""


def imap_unordered[T, R](
    function: Callable[[T], R], items: Sequence[T], process_count: int, timeout_s: float
) -> Iterator[tuple[int, R | DermnodeError]]:
    """Yield each item's index with its result or its error, in order of completion.

    Each process gets one copy of `function`, which may cache what it loads. `timeout_s` applies to
    each item. A single item runs in this process, with no timeout, which saves starting another.
    """
    if len(items) == 1:
        yield 0, _call_safely(function, items[0])
        return
    pending_items = list(enumerate(items))[::-1]
    workers: list[_WorkerProcess] = []
    try:
        while pending_items or workers:
            while pending_items and len(workers) < process_count:
                workers.append(_WorkerProcess())
                workers[-1].submit(*pending_items.pop(), function, timeout_s)
            next_deadline = min(worker.deadline for worker in workers)
            wait([worker.pipe for worker in workers], max(next_deadline - monotonic(), 0))
            for worker in [worker for worker in workers if worker.is_finished]:
                index, result = worker.index, worker.receive_result(timeout_s)
                if pending_items and not isinstance(result, WorkerCrashedError):
                    worker.submit(*pending_items.pop(), None, timeout_s)
                else:
                    workers.remove(worker)
                    worker.close()
                yield index, result
    finally:
        for worker in workers:
            worker.close()


class _WorkerProcess:
    """One process, and its current item."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_run_worker, args=(child_pipe,), daemon=True)
        self._process.start()
        child_pipe.close()

    def submit(self, index: int, item: object, function: object, timeout_s: float) -> None:
        self.index, self.deadline = index, monotonic() + timeout_s
        with suppress(ConnectionError):  # receive_result() reports a process that has died
            self.pipe.send((function, item))

    @property
    def is_finished(self) -> bool:
        return self.pipe.poll() or monotonic() > self.deadline

    def receive_result(self, timeout_s: float) -> Any:
        if not self.pipe.poll():
            return WorkerCrashedError(
                f"It took longer than {timeout_s:g} s (the setting limits.task_s)."
            )
        try:
            return self.pipe.recv()
        except EOFError, OSError:
            return WorkerCrashedError("Its process died, perhaps for lack of memory.")

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _run_worker(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Before the first message, whose unpickling imports NumPy.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    configure_libraries()
    with suppress(EOFError, ConnectionError):
        function, item = pipe.recv()
        while True:
            pipe.send(_call_safely(function, item))
            _, item = pipe.recv()


def _call_safely[T, R](function: Callable[[T], R], item: T) -> R | DermnodeError:
    try:
        return function(item)
    except DermnodeError as error:
        return error
    except OSError as error:
        return DermnodeError(f"A file could not be read or written: {describe_error(error)}.")
    except Exception as error:  # noqa: BLE001 (one item must not stop the others)
        return WorkerCrashedError(f"An unexpected error: {describe_error(error)}.")
