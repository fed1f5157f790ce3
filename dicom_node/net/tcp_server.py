"""A threaded TCP server in which idle connections do not block others."""

import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable

from dicom_node.net._pynetdicom.dul import POLL_INTERVAL_S, shutdown_socket

MAX_PENDING_CONNECTIONS = 100
"""Connections that have not yet requested an association. One more closes the oldest."""

log = logging.getLogger(__name__)


class TcpServer:
    """Serves each connection on a thread of its own, from the TLS handshake on."""

    def __init__(self, host: str, port: int, serve: Callable[[socket.socket], None]) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server(
            (host, port), family=family, backlog=2 * MAX_PENDING_CONNECTIONS
        )
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._serve = serve
        self._lock = threading.Lock()
        # Each thread's duplicate of its socket, which stays valid when TLS takes over the original.
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._pending_threads: list[threading.Thread] = []
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._accept_thread = threading.Thread(
            target=self._accept_connections, name="dicom-listener", daemon=True
        )

    def open(self) -> None:
        """Start accepting connections on a background thread."""
        self._accept_thread.start()

    def mark_established(self) -> None:
        """Exempt the calling thread's connection from the limit on pending connections."""
        with self._lock:
            if threading.current_thread() in self._pending_threads:
                self._pending_threads.remove(threading.current_thread())

    def close(self, grace_s: float) -> None:
        """Stop listening, and end whatever connections outlast the grace period."""
        self._stop_writer.close()
        self._accept_thread.join()
        self._stop_reader.close()
        self._socket.close()
        with self._lock:
            threads = list(self._connections)
            for thread in self._pending_threads:
                shutdown_socket(self._connections[thread])
        deadline = time.monotonic() + grace_s
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        with self._lock:
            for connection in self._connections.values():
                shutdown_socket(connection)
        for thread in threads:
            thread.join()

    def _accept_connections(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            while all(key.fileobj is self._socket for key, _ in selector.select()):
                try:
                    self._start_connection_thread(self._socket.accept()[0])
                except BlockingIOError, ConnectionError:
                    continue  # the client has disconnected
                except OSError as error:
                    log.warning("Cannot accept a connection: %s", error.strerror)
                    time.sleep(POLL_INTERVAL_S)

    def _start_connection_thread(self, connection: socket.socket) -> None:
        thread = threading.Thread(target=self._run_connection, args=[connection], daemon=True)
        with self._lock:
            self._connections[thread] = connection.dup()
            self._pending_threads.append(thread)
            if len(self._pending_threads) > MAX_PENDING_CONNECTIONS:
                shutdown_socket(self._connections[self._pending_threads.pop(0)])
        thread.start()

    def _run_connection(self, connection: socket.socket) -> None:
        try:
            with connection:
                self._serve(connection)
        finally:
            self.mark_established()  # a closed connection is not pending either
            with self._lock:
                self._connections.pop(threading.current_thread()).close()
