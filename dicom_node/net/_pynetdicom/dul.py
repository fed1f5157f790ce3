"""pynetdicom's upper layer (PS3.8), adjusted to wait for work instead of polling for it.

As shipped it wakes every millisecond, reads 4 kB at a time, accepts any PDU length and waits for
ever in the middle of a PDU. The state machine and the PDUs are still its own. These classes
override private methods, which is why pyproject.toml pins pynetdicom's minor version.
"""

import selectors
import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pynetdicom.association import Association
from pynetdicom.dul import DULServiceProvider
from pynetdicom.fsm import InvalidEventError
from pynetdicom.pdu_primitives import A_P_ABORT
from pynetdicom.transport import T_CONNECT, AssociationSocket

MAX_PDU_BYTES = 1 << 20
"""The longest P-DATA-TF that peers are asked to send."""
POLL_INTERVAL_S = 0.5
"""How often a waiting thread checks its timers."""

FRAGMENT_HEADER = struct.Struct(">BxLLBB")
"""Of a P-DATA-TF with one value (PS3.8 9.3.5): type, length, item length, context, control."""
P_DATA_TF = 4
DATA, COMMAND, LAST = 0, 1, 2
"""The bits of a fragment's control byte (PS3.8 E.2)."""

_PDU_HEADER_BYTES = 6
_MAX_ACCEPTED_PDU_BYTES = 16 * MAX_PDU_BYTES
_QUICKACK = getattr(socket, "TCP_QUICKACK", None)  # Linux only

# PS3.8 table 9-10
_IDLE, _TRANSFERRING, _CLOSING = "Sta1", "Sta6", "Sta13"
_CONNECTED, _ACCEPTED, _CONNECTION_CLOSED = "Evt2", "Evt5", "Evt17"


class BlockingSocket(AssociationSocket):
    """An open connection. Only the upper layer's thread reads and writes, as TLS requires."""

    def __init__(self, association: Association, connection: socket.socket) -> None:
        super().__init__(association, client_socket=connection)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self.error: OSError | None = None
        self._unread_bytes = b""
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._wakeup_reader, selectors.EVENT_READ)
        if association.is_requestor:
            assert self.event_queue.get() == _ACCEPTED  # queued for any given socket
        else:
            self._selector.register(connection, selectors.EVENT_READ)

    def connect(self, primitive: T_CONNECT) -> None:
        """Confirm the connection. The caller made it, as pynetdicom only logs why one failed."""
        self._selector.register(self.connection, selectors.EVENT_READ)
        primitive.result = _CONNECTED
        self.provider_queue.put(primitive)

    def wake(self) -> None:
        """Interrupt the wait in `ready`, from any thread."""
        with suppress(OSError):  # the buffer is full, or the socket is closed
            self._wakeup_writer.send(b"!")

    @property
    def ready(self) -> bool:
        """Whether the peer has sent something. With nothing else to do, wait for that or `wake`."""
        if self.connection.fileno() < 0:
            return False
        if isinstance(self.connection, ssl.SSLSocket) and self.connection.pending():
            return True
        is_busy = self.assoc.dul.state_machine.current_state == _CLOSING or self.event_queue.qsize()
        readable = [
            key.fileobj for key, _ in self._selector.select(0 if is_busy else POLL_INTERVAL_S)
        ]
        if self._wakeup_reader in readable:
            self._wakeup_reader.recv(4096)
        return self.connection in readable and self._has_data()

    def _has_data(self) -> bool:
        """TLS 1.3 session tickets make a socket readable with nothing to read."""
        if not isinstance(self.connection, ssl.SSLSocket):
            return True
        timeout_s = self.connection.gettimeout()
        self.connection.setblocking(False)
        try:
            self._unread_bytes = self.connection.recv(1)
        except ssl.SSLWantReadError:
            return False
        except OSError as error:
            self.error = error
        finally:
            self.connection.settimeout(timeout_s)
        return True

    def recv(self, nr_bytes: int) -> bytearray:
        """Read `nr_bytes`. A shorter result tells the upper layer that the connection is lost."""
        if nr_bytes > _MAX_ACCEPTED_PDU_BYTES or self.error:
            return bytearray()
        received = bytearray(nr_bytes)
        received_count = min(len(self._unread_bytes), nr_bytes)
        received[:received_count], self._unread_bytes = (
            self._unread_bytes[:received_count],
            self._unread_bytes[received_count:],
        )
        view = memoryview(received)
        try:
            while received_count < nr_bytes:
                if _QUICKACK:
                    # DCMTK and Orthanc hold a message's end back until its start is acknowledged
                    # (Nagle), which the kernel would delay by 40 ms for every instance.
                    self.connection.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)
                count = self.connection.recv_into(view[received_count:])
                if not count:
                    return bytearray()
                received_count += count
        except OSError as error:
            self.error = error
            return bytearray()
        return received

    def unread(self, data: bytearray) -> None:
        """Push `data` back, for the next `recv`."""
        self._unread_bytes = bytes(data) + self._unread_bytes

    def send(self, bytestream: bytes) -> None:
        """Send all bytes. The timeout applies to each stall; `sendall` would limit the total."""
        unsent = memoryview(bytestream)
        try:
            while unsent and not self.error:
                unsent = unsent[self.connection.send(unsent) :]
                self.assoc.dul._idle_timer.restart()
        except OSError as error:
            self.error = error
            self.event_queue.put(_CONNECTION_CLOSED)

    def close_resources(self) -> None:
        """Close the connection, the selector and the wakeup sockets."""
        for resource in (self._selector, self._wakeup_reader, self._wakeup_writer, self.connection):
            resource.close()


class BlockingDulProvider(DULServiceProvider):
    """An upper layer that blocks on its socket, and streams P-DATA in both directions."""

    def __init__(self, association: Association, connection: socket.socket) -> None:
        super().__init__(association)
        self.daemon = True
        self._run_loop_delay = 0  # the waiting is done by BlockingSocket.ready
        self.stop_requested = threading.Event()
        """Once set, the association is ended as soon as it is between requests."""
        association.dul = self
        self.socket = self.transport = BlockingSocket(association, connection)

    def send_pdu(self, primitive: Any) -> None:
        """Queue a primitive, or an iterator of encoded P-DATA-TF PDUs that is consumed lazily."""
        super().send_pdu(primitive)
        self.transport.wake()

    def _process_recv_primitive(self) -> bool:
        pending = self.to_provider_queue.queue
        if not pending or not self.event_queue.empty():
            return False
        if not isinstance(pending[0], Iterator):
            return super()._process_recv_primitive()
        pdus: Any = self.to_provider_queue.get()
        if self.state_machine.current_state == _TRANSFERRING:  # where P-DATA changes no state
            for encoded in pdus:
                self.transport.send(encoded)
                if self.transport.error:
                    break
        return True

    def _is_transport_event(self) -> bool:
        return self.event_queue.empty() and super()._is_transport_event()

    def _read_pdu_data(self) -> None:
        """An instance's fragments, all but the last, go straight to where it is being written.

        They change no state, and decoding each as a PDU would copy it six times.
        """
        dimse: Any = self.assoc.dimse
        is_streaming = dimse.is_streaming and self.state_machine.current_state == _TRANSFERRING
        while is_streaming and (size := self._read_fragment_header()):
            if not (fragment := self.transport.recv(size)):
                self.event_queue.put(_CONNECTION_CLOSED)
                return
            dimse.message.data_set.write(fragment)
            self._idle_timer.restart()
            if not self.to_provider_queue.empty():  # such as an abort
                return
        super()._read_pdu_data()

    def _read_fragment_header(self) -> int:
        """Consume the header of a non-final data fragment and return its size; otherwise 0."""
        header = self.transport.recv(_PDU_HEADER_BYTES)
        if header and header[0] == P_DATA_TF and int.from_bytes(header[2:]) > _PDU_HEADER_BYTES:
            header += self.transport.recv(FRAGMENT_HEADER.size - _PDU_HEADER_BYTES)
        if len(header) == FRAGMENT_HEADER.size:
            _, length, item_length, _, control = FRAGMENT_HEADER.unpack(header)
            if length == item_length + 4 and control == DATA:
                return int(item_length) - 2
        self.transport.unread(header)
        return 0

    def run_reactor(self) -> None:
        """Run until the connection ends, then unblock every thread that waits for the peer."""
        try:
            with suppress(InvalidEventError):  # as when an answer is due to a peer that has left
                super().run_reactor()
        finally:
            self.transport.close_resources()
            # An acceptor takes whatever comes first for the request, but None for a timeout.
            final_item: Any = A_P_ABORT() if self.assoc.is_requestor else None
            self.to_user_queue.put(final_item)
            self.assoc.dimse.msg_queue.put((None, None))

    def idle_timer_expired(self) -> bool:
        """Return whether the association is idle for too long, or idle during a shutdown."""
        dimse = self.assoc.dimse
        between_requests = dimse.message is None and dimse.msg_queue.empty()
        return super().idle_timer_expired() or (self.stop_requested.is_set() and between_requests)

    def stop_dul(self) -> bool:
        """Stop the thread if no connection remains, and return whether it has ended."""
        if self.state_machine.current_state == _IDLE:
            self.kill_dul()
            self.transport.wake()
        self.join(POLL_INTERVAL_S)
        return not self.is_alive()


def shutdown_socket(connection: socket.socket) -> None:
    """End a connection that another thread may be blocked on, leaving its TLS state alone."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
