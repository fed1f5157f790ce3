"""Runs a web application with uvicorn until a stop event is set."""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from models.errors import DermnodeError

_SHUTDOWN_TIMEOUT_S = 5


def bind_socket(host: str, port: int, setting_name: str) -> socket.socket:
    """Open a listening socket. Raises DermnodeError, which names `setting_name`, on failure."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        # `strerror` repeats the address. A negative errno is from getaddrinfo, not from the OS.
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        message = f"cannot listen on {host}:{port}: {cause.lower()}; change {setting_name}"
        raise DermnodeError(message) from error
    # Connections inherit it. Without it, a keep-alive response can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(
    app: FastAPI,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    stop: threading.Event,
    on_ready: Callable[[], None],
) -> None:
    """Serve `app` until `stop` is set, then close `listener`. Calls `on_ready` at the start."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )
    config.load()
    config.ssl = tls
    with listener:
        _EventDrivenServer(config, stop, on_ready).run([listener])


class _EventDrivenServer(uvicorn.Server):
    """Blocks on an event instead of polling, and installs no signal handlers."""

    def __init__(
        self, config: uvicorn.Config, stop: threading.Event, on_ready: Callable[[], None]
    ) -> None:
        super().__init__(config)
        self._stop = stop
        self._on_ready = on_ready

    async def main_loop(self) -> None:
        try:
            self._on_ready()
            await asyncio.to_thread(self._stop.wait)
        finally:
            self._stop.set()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
