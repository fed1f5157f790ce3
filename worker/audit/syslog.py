"""Sending audit messages as RFC 5424 syslog over TLS (RFC 5425), as IHE ATNA requires."""

import os
import socket
import ssl
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from db.base import get_utc_now
from dicom_node.net.peer import Tls
from dicom_node.net.tls import create_client_context

_PRIORITY = 85  # facility authpriv, severity notice


@dataclass(frozen=True)
class Repository:
    """An ATNA Audit Record Repository."""

    address: str
    """HOST:PORT."""
    tls: Tls
    timeout_s: float

    def send_messages(self, messages: Iterable[str]) -> None:
        """Send `messages`. Raises OSError unless the repository has read them all.

        Syslog has no acknowledgement. But a peer that closes with anything unread resets the
        connection, so each batch uses its own connection, which must close cleanly.
        """
        host, _, port = self.address.rpartition(":")
        host = host.strip("[]")
        context = create_client_context(self.tls)
        started_at = time.monotonic()
        with (
            socket.create_connection((host, int(port)), self.timeout_s) as tcp_socket,
            context.wrap_socket(tcp_socket, server_hostname=host) as connection,
        ):
            handshake_s = time.monotonic() - started_at
            connection.sendall(b"".join(map(_build_frame, messages)))
            with suppress(ssl.SSLEOFError):  # the peer closed without close_notify
                connection.unwrap()
            # A peer that rejects our certificate closes first, and resets as our data arrives.
            time.sleep(handshake_s)
            if error := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(error, os.strerror(error))


def _build_frame(message: str) -> bytes:
    timestamp = get_utc_now().isoformat(timespec="milliseconds")
    header = (
        f"<{_PRIORITY}>1 {timestamp} {socket.gethostname()} dermnode {os.getpid()} IHE+RFC-3881 -"
    )
    line = f'{header} \ufeff<?xml version="1.0" encoding="UTF-8"?>{message}'.encode()
    return b"%d %b" % (len(line), line)
