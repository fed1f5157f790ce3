"""pynetdicom's association, adapted to an open socket and to streamed data sets."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from pydicom.dataset import Dataset
from pydicom.uid import UID
from pynetdicom import AE, build_role
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation

from dicom_node.io.command_encoding import (
    IMPLEMENTATION_CLASS_UID,
    IMPLEMENTATION_VERSION,
    encode_store_request,
    encode_store_response,
)
from dicom_node.net._pynetdicom.dimse import StreamingDimseProvider
from dicom_node.net._pynetdicom.dul import MAX_PDU_BYTES, BlockingDulProvider
from dicom_node.net.peer import Peer
from dicom_node.net.status import NoResponseError, PeerError, PermanentRejectionError
from dicom_node.net.tls import (
    InvalidCertificateError,
    create_client_context,
    describe_connection_error,
)

MAX_CONTEXTS = 128
PERMANENT, TRANSIENT = 1, 2
"""The results of an A-ASSOCIATE-RJ (PS3.8 9.3.4)."""
_CLASS_NOT_SUPPORTED = 0x0122


class StreamingAssociation(Association):
    """An association on an open connection, driven by the thread that made it."""

    dul: BlockingDulProvider
    dimse: StreamingDimseProvider

    def __init__(self, mode: str, connection: socket.socket, timeout_s: float) -> None:
        super().__init__(AE(), mode)
        self.dul = BlockingDulProvider(self, connection)
        self.dimse = StreamingDimseProvider(self)
        self.store_handler: Callable[[C_STORE], tuple[int, str]] = lambda _: (
            _CLASS_NOT_SUPPORTED,
            "",
        )
        """Answers a C-STORE with a status and a comment."""
        self.request_served = threading.Event()
        """Set once a request of the peer's has been answered."""
        connection.settimeout(timeout_s)
        self.acse_timeout = self.dimse_timeout = self.network_timeout = timeout_s
        local, remote = (
            (self.requestor, self.acceptor)
            if self.is_requestor
            else (self.acceptor, self.requestor)
        )
        local.maximum_length = MAX_PDU_BYTES
        local.implementation_class_uid = UID(IMPLEMENTATION_CLASS_UID)
        local.implementation_version_name = IMPLEMENTATION_VERSION
        local.address_info = AddressInformation.from_tuple(connection.getsockname())
        remote.address_info = AddressInformation.from_tuple(connection.getpeername())

    @property
    def _is_paused(self) -> bool:
        """No second thread competes for messages, so a request never has to wait for one."""
        return True

    @_is_paused.setter
    def _is_paused(self, _: bool) -> None:
        pass

    def _serve_request(self, msg: Any, context_id: int) -> None:
        if isinstance(msg, C_STORE):  # whether or not pynetdicom knows its class
            self._c_store_scp(msg)
        else:
            super()._serve_request(msg, context_id)
        self.request_served.set()

    def _c_store_scp(self, req: C_STORE) -> None:
        """Roles are not checked: in a C-GET, Orthanc grants none for classes it does not know."""
        status, comment = self.store_handler(req)
        names = (req.AffectedSOPClassUID or "", req.AffectedSOPInstanceUID or "")
        command = encode_store_response(req.MessageID or 0, *names, status, comment)
        self.dimse.send_encoded(req._context_id or 0, command)

    def send_encoded_c_store(
        self, context: PresentationContext, sop_class_uid: str, sop_uid: str, data_set: BinaryIO
    ) -> int:
        """Stream the rest of `data_set` and return the response's status.

        Raises NoResponseError.
        """
        command = encode_store_request(1, sop_class_uid, sop_uid)
        self.dimse.send_encoded(context.context_id or 0, command, data_set)
        _, response = self.dimse.get_msg(block=True)
        if not (isinstance(response, C_STORE) and response.Status is not None):
            self._handle_no_response()
            raise NoResponseError(str(self.build_no_response_error()))
        return response.Status

    def get_status(self, response: Dataset) -> int:
        """Return the status in the result of a `send_` method. Raises PeerError if it is empty."""
        if "Status" not in response:
            raise self.build_no_response_error()
        return int(response.Status)

    def build_no_response_error(self) -> PeerError:
        """Return an error that says why no response arrived."""
        error = self.dul.transport.error
        if isinstance(error, TimeoutError) or self._sent_abort:
            return PeerError(f"no answer within {self.network_timeout:g} s")
        return PeerError(
            describe_connection_error(error) if error else "the peer broke off the association"
        )


@contextmanager
def open_association(
    peer: Peer,
    calling_ae_title: str,
    contexts: Sequence[PresentationContext],
    timeout_s: float,
    *,
    as_scp: Sequence[str] = (),
) -> Iterator[StreamingAssociation]:
    """Yield an established association, and release it on exit. Raises PeerError.

    `as_scp` names the classes that the peer is to send to us, as in a C-GET.
    """
    connection = _connect(peer, timeout_s)
    try:
        association = StreamingAssociation("requestor", connection, timeout_s)
    except OSError as error:
        connection.close()
        raise PeerError(describe_connection_error(error)) from error
    association.requestor.ae_title, association.acceptor.ae_title = calling_ae_title, peer.ae_title
    for number, context in enumerate(contexts):
        context.context_id = 2 * number + 1
    association.requestor.requested_contexts = list(contexts)
    for sop_class in as_scp:
        association.requestor.add_negotiation_item(build_role(sop_class, scp_role=True))
    association.request()
    if not association.is_established:
        raise _build_rejection_error(association)
    try:
        yield association
    except KeyboardInterrupt:
        association.abort()
        raise
    finally:
        association.release()


def _connect(peer: Peer, timeout_s: float) -> socket.socket:
    try:
        context = create_client_context(peer.tls) if peer.tls else None
        connection = socket.create_connection((peer.host, peer.port), timeout_s)
        return context.wrap_socket(connection, server_hostname=peer.host) if context else connection
    except InvalidCertificateError as error:
        raise PeerError(str(error)) from error
    except (OSError, UnicodeError) as error:
        raise PeerError(f"cannot connect: {describe_connection_error(error)}") from error


def _build_rejection_error(association: StreamingAssociation) -> PeerError:
    response = association.acceptor.primitive
    if response is None:
        return association.build_no_response_error()
    if association.is_rejected:
        error_class = PermanentRejectionError if response.result == PERMANENT else PeerError
        return error_class(f"the association was rejected: {response.reason_str}")
    names = dict.fromkeys(
        UID(context.abstract_syntax or "").name for context in association.rejected_contexts
    )
    return PermanentRejectionError(f"the peer does not accept {', '.join(list(names)[:5])}")
