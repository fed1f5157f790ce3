"""Celery's filesystem transport, with atomic writes and without polling.

Each queue is a directory of messages, beside a named pipe that wakes its idle workers.
"""

import os
import select
import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps, loads

_WAIT_TIMEOUT_S = 1


class Channel(filesystem.Channel):
    """Stores each message as a JSON file. Nothing is synced: SQL republishes lost ones."""

    # Messages go straight to named queues, so no routing table need be shared on disk.
    supports_fanout = False
    get_table = virtual.Channel.get_table
    do_restore = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
        self._pipes: dict[str, int] = {}

    def close(self) -> None:
        super().close()  # type: ignore[no-untyped-call]
        while self._pipes:
            os.close(self._pipes.popitem()[1])

    def _put(self, queue: str, message: dict[str, Any], **_: Any) -> None:  # type: ignore[override]
        pipe = self._open_pipe(queue)
        temporary_path = self._get_directory(queue) / f"{time.time_ns()}-{uuid.uuid4().hex}.tmp"
        try:
            temporary_path.write_text(dumps(message))
            temporary_path.rename(temporary_path.with_suffix(".json"))
        finally:
            temporary_path.unlink(missing_ok=True)
        with suppress(BlockingIOError):
            os.write(pipe, b"!")

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in self._list_messages(queue):
            # Only one competing worker can unlink it. A power failure may have left it empty.
            with suppress(FileNotFoundError, ValueError):
                content = path.read_bytes()
                path.unlink()
                return loads(content)
        raise Empty

    def _get_many(self, queues: list[str], timeout: float | None = None) -> None:
        pipes = [self._open_pipe(queue) for queue in queues]
        if not any(map(self._size, queues)):
            for pipe in select.select(pipes, [], [], _WAIT_TIMEOUT_S)[0]:
                with suppress(BlockingIOError):
                    os.read(pipe, 4096)
        self.cycle.get(self.connection._deliver)

    def _size(self, queue: str) -> int:
        return len(self._list_messages(queue))

    def _queue_bind(self, *_: Any) -> None:
        pass

    def _list_messages(self, queue: str) -> list[Path]:
        return sorted(self._get_directory(queue).glob("*.json"))

    def _get_directory(self, queue: str) -> Path:
        return Path(self.transport_options["directory"], queue)

    def _open_pipe(self, queue: str) -> int:
        if queue not in self._pipes:
            self._get_directory(queue).mkdir(parents=True, exist_ok=True)
            path = self._get_directory(queue).with_suffix(".pipe")
            with suppress(FileExistsError):
                os.mkfifo(path)
            self._pipes[queue] = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        return self._pipes[queue]


class Transport(filesystem.Transport):
    """The class that `broker_transport` names."""

    Channel = Channel
    polling_interval = 0.001
