"""The SCP: C-ECHO, C-STORE, and the storage commitment reports that archives call back with."""

import os
import socket
import ssl
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pynetdicom import evt

from dicom_node.net._pynetdicom.association import PERMANENT, TRANSIENT, StreamingAssociation
from dicom_node.net.handler import AssociationInfo, ScpConfig, ScpHandler
from dicom_node.net.presentation_contexts import select_supported_contexts
from dicom_node.net.spool import clear_spool
from dicom_node.net.status import StoreRefusedError, StoreStatus
from dicom_node.net.storage_commitment import read_report
from dicom_node.net.store_scp import StoreService, convert_errors_to_refusals, report_refusal
from dicom_node.net.tcp_server import TcpServer
from dicom_node.net.tls import create_server_context, describe_connection_error
from models.errors import DermnodeError

REQUEST_TIMEOUT_S = 15
"""For each step of a new connection, up to its A-ASSOCIATE-RQ."""
SHUTDOWN_GRACE_S = 10

# Result, source and reason of an A-ASSOCIATE-RJ (PS3.8 9.3.4).
_NOT_ALLOWED = (PERMANENT, 1, 1)
_CONGESTED = (TRANSIENT, 3, 1)
_LIMIT_EXCEEDED = (TRANSIENT, 3, 2)


class ListenError(DermnodeError):
    """The port is in use, or the address is not local."""


@contextmanager
def run_scp(config: ScpConfig, handler: ScpHandler) -> Iterator[int]:
    """Serve on background threads and yield the bound port. Exit waits for running stores."""
    clear_spool(config.spool_directory)
    scp = _Scp(config, handler)
    scp.server.open()
    try:
        yield scp.server.port
    finally:
        scp.stopping.set()
        scp.server.close(SHUTDOWN_GRACE_S)


class _Scp:
    def __init__(self, config: ScpConfig, handler: ScpHandler) -> None:
        self.stopping = threading.Event()
        self._config, self._handler = config, handler
        self._tls = create_server_context(config.tls) if config.tls else None
        self._slots = threading.Semaphore(config.max_associations)
        try:
            self.server = TcpServer(config.host, config.port, self._serve_connection)
        except OSError as error:
            address = f"{config.host}:{config.port}"
            cause = describe_connection_error(error)
            if error.errno and error.errno > 0:  # create_server appends the address to strerror
                cause = os.strerror(error.errno).lower()
            raise ListenError(f"cannot listen on {address}: {cause}") from error

    def _serve_connection(self, connection: socket.socket) -> None:
        with ExitStack() as cleanup:
            try:
                address = connection.getpeername()[0]
                connection.settimeout(REQUEST_TIMEOUT_S)
                if not connection.recv(1, socket.MSG_PEEK):
                    return  # a health check
                if self._tls:
                    connection = self._tls.wrap_socket(connection, server_side=True)
                    cleanup.enter_context(connection)
                association = StreamingAssociation(
                    "acceptor", connection, self._config.idle_timeout_s
                )
            except ssl.SSLError as error:
                unknown_peer = AssociationInfo(uuid.uuid4().hex, "", "", address)
                report_refusal(self._handler, unknown_peer, describe_connection_error(error), None)
                return
            except OSError:
                return  # timed out, or disconnected
            association.acse_timeout = REQUEST_TIMEOUT_S
            association.dul.stop_requested = self.stopping
            association.acceptor.ae_title = self._config.ae_title
            association.bind(evt.EVT_REQUESTED, self._on_requested, [association, address, cleanup])
            association.bind(evt.EVT_N_EVENT_REPORT, self._on_event_report)
            association.run_reactor()

    def _on_requested(
        self, _: evt.Event, association: StreamingAssociation, address: str, cleanup: ExitStack
    ) -> None:
        """Reject a requested association, or prepare it to be accepted."""
        request = association.requestor.primitive
        assert request is not None
        association_info = AssociationInfo(
            uuid.uuid4().hex, request.calling_ae_title, request.called_ae_title, address
        )
        if rejection := self._check_request(association_info, cleanup):
            reason, codes = rejection
            report_refusal(self._handler, association_info, reason, None)
            association.acse.send_reject(*codes)
            association.kill()
            return
        self.server.mark_established()
        store_service = StoreService(association, association_info, self._config, self._handler)
        cleanup.callback(store_service.close)
        proposed = request.presentation_context_definition_list
        association.acceptor.supported_contexts = select_supported_contexts(proposed)

    def _check_request(
        self, association_info: AssociationInfo, cleanup: ExitStack
    ) -> tuple[str, tuple[int, int, int]] | None:
        """Return the reason and the A-ASSOCIATE-RJ codes of a rejection, or None to accept."""
        if not self._slots.acquire(blocking=False):
            return f"{self._config.max_associations} associations are open already", _LIMIT_EXCEEDED
        cleanup.callback(self._slots.release)
        try:
            with convert_errors_to_refusals():
                reason = self._handler.check_association(association_info)
        except StoreRefusedError as error:
            return str(error), _CONGESTED
        return None if reason is None else (reason, _NOT_ALLOWED)

    def _on_event_report(self, event: evt.Event) -> tuple[int, None]:
        """Handle a commitment report. If this raises, pynetdicom answers "processing failure"."""
        transaction_uid, report = read_report(event.event_information)
        with convert_errors_to_refusals():
            self._handler.on_commitment_report(
                transaction_uid, report.committed_uids, report.failed_uids
            )
        return int(StoreStatus.SUCCESS), None
