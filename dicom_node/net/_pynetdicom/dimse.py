"""pynetdicom's message layer (PS3.7), adjusted to stream instances in both directions."""

import queue
import threading
from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import chain
from typing import Any, BinaryIO

from pydicom.dataset import Dataset
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.pdu_primitives import P_DATA

from dicom_node.io.attributes import MALFORMED_VALUE_ERRORS
from dicom_node.net._pynetdicom.dul import (
    COMMAND,
    DATA,
    FRAGMENT_HEADER,
    LAST,
    MAX_PDU_BYTES,
    P_DATA_TF,
    POLL_INTERVAL_S,
)

SinkFactory = Callable[[Dataset, str], BytesIO]
"""Given a C-STORE's command and transfer syntax, where to write its data set."""

MAX_MESSAGE_BYTES = 16 << 20
"""For a message that is held in memory: any but an instance."""
_MAX_OUTSTANDING_REQUESTS = 64
_INVALID_PDU = "Evt19"
_UNUSED_STORE_KEYWORDS = (
    "Priority",
    "MoveOriginatorApplicationEntityTitle",
    "MoveOriginatorMessageID",
)


class _NotifyingQueue(queue.Queue[Any]):
    def __init__(self, item_added: threading.Event) -> None:
        super().__init__()
        self._item_added = item_added

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(item, block, timeout)
        self._item_added.set()


class StreamingDimseProvider(DIMSEServiceProvider):
    """Writes C-STORE data sets to a sink, and sends them from a file."""

    def __init__(self, association: Association) -> None:
        super().__init__(association)
        self.create_sink: SinkFactory | None = None
        self._streamed_message: object = None
        self._item_added = threading.Event()
        self.msg_queue = _NotifyingQueue(self._item_added)
        association.dul.to_user_queue = _NotifyingQueue(self._item_added)

    @property
    def is_streaming(self) -> bool:
        """Whether the message under way is an instance that goes to the sink."""
        return self.message is not None and self.message is self._streamed_message

    def get_msg(self, block: bool = False) -> Any:
        """Return the next message. The timeout counts idle time, not the whole transfer."""
        if block:
            self.dul._idle_timer.restart()
        while True:
            self._item_added.clear()
            if not self.msg_queue.empty():
                return self.msg_queue.get()
            if not block:  # the acceptor's loop, which also serves releases and aborts
                if self.dul.to_user_queue.empty():
                    self._item_added.wait(POLL_INTERVAL_S)
                return super().get_msg()
            if self.dul.idle_timer_expired() or not self.dul.is_alive():
                return super().get_msg()
            self._item_added.wait(POLL_INTERVAL_S)

    def receive_primitive(self, primitive: P_DATA) -> None:
        # One value at a time: a PDU may hold both a command and the start of its data set.
        """Decode a P-DATA primitive. Invalid content aborts the association."""
        try:
            for value in primitive.presentation_data_value_list:
                single_value = P_DATA()
                single_value.presentation_data_value_list.append(value)
                super().receive_primitive(single_value)
                self._redirect_data_set()
        except MALFORMED_VALUE_ERRORS:
            self.dul.event_queue.put(_INVALID_PDU)

    def _redirect_data_set(self) -> None:
        """Redirect an instance's data set to the sink, and enforce the limits on other messages."""
        message = self.message
        if self.msg_queue.qsize() > _MAX_OUTSTANDING_REQUESTS and self.assoc.is_acceptor:
            raise ValueError(f"over {_MAX_OUTSTANDING_REQUESTS} DIMSE requests are outstanding")
        if message is None or message.data_set is None:
            return
        if message.encoded_command_set.tell() + message.data_set.tell() > MAX_MESSAGE_BYTES:
            raise ValueError(f"the DIMSE message exceeds {MAX_MESSAGE_BYTES} bytes")
        if self.create_sink and isinstance(message, C_STORE_RQ) and not self.is_streaming:
            context = self.assoc._accepted_cx[message.context_id or 0]
            message.data_set = self.create_sink(message.command_set, context.transfer_syntax[0])
            self._streamed_message = message
            for keyword in _UNUSED_STORE_KEYWORDS:  # an invalid value would abort the association
                message.command_set.pop(keyword, None)

    def send_encoded(self, context_id: int, command: bytes, data: BinaryIO | None = None) -> None:
        """Send a message whose data set, if it has one, is the rest of an open file.

        Archives commonly ask for 16 kB PDUs. Passing each through the state machine costs several
        times what sending it does, and would queue the whole file in memory.
        """
        fragment_bytes = max(2, min(self.maximum_pdu_size or MAX_PDU_BYTES, MAX_PDU_BYTES) - 6) & ~1
        pdus: Any = chain(
            _encode_pdus(BytesIO(command), context_id, COMMAND, fragment_bytes),
            _encode_pdus(data, context_id, DATA, fragment_bytes) if data else (),
        )
        self.dul.send_pdu(pdus)


def _encode_pdus(
    source: BinaryIO, context_id: int, control_flags: int, fragment_bytes: int
) -> Iterator[bytes]:
    """Yield the PDUs of a command or a data set, in blocks of about 256 kB."""
    block_bytes = max(fragment_bytes, (256 << 10) // fragment_bytes * fragment_bytes)
    block = source.read(block_bytes)
    while True:
        next_block = source.read(block_bytes)
        parts: list[bytes | memoryview] = []
        for offset in range(0, len(block) or 1, fragment_bytes):
            fragment = memoryview(block)[offset : offset + fragment_bytes]
            control = (
                control_flags
                if next_block or offset + fragment_bytes < len(block)
                else control_flags | LAST
            )
            size = len(fragment)
            parts += (
                FRAGMENT_HEADER.pack(P_DATA_TF, size + 6, size + 2, context_id, control),
                fragment,
            )
        yield b"".join(parts)
        if not next_block:
            return
        block = next_block
