"""The C-STORE SCP of one association: spools and checks each instance, then calls the handler."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydicom.dataset import Dataset
from pynetdicom.dimse_primitives import C_STORE

from dicom_node.errors import LimitExceededError, MissingUidError, UnreadableFileError
from dicom_node.io.attributes import get_text
from dicom_node.io.header import Header, read_header
from dicom_node.net._pynetdicom.association import StreamingAssociation
from dicom_node.net.handler import AssociationInfo, ReceivedInstance, ScpConfig, ScpHandler
from dicom_node.net.spool import SpoolFile
from dicom_node.net.status import StoreRefusedError, StoreStatus

log = logging.getLogger(__name__)


class StoreService:
    """Installs itself on `association`, and handles its C-STORE requests."""

    def __init__(
        self,
        association: StreamingAssociation,
        association_info: AssociationInfo,
        config: ScpConfig,
        handler: ScpHandler,
    ) -> None:
        self.refusals: list[str] = []
        """The reason for the latest refusal, if any."""
        self._association, self._association_info = association, association_info
        self._config, self._handler = config, handler
        self._open_files: set[SpoolFile] = set()
        association.dimse.create_sink = self._create_spool_file
        association.store_handler = self._handle_request

    def close(self) -> None:
        """Discard incomplete files and notify the handler. Call it after the association ends."""
        self._association.dul.join()
        for spool_file in self._open_files:
            spool_file.discard()
        with suppress(StoreRefusedError), convert_errors_to_refusals():
            self._handler.on_closed(self._association_info, self._association.is_released)

    def _create_spool_file(self, command: Dataset, syntax: str) -> SpoolFile:
        sop_class, sop_uid = (
            _unquote_uid(get_text(command, f"AffectedSOP{name}UID"))
            for name in ("Class", "Instance")
        )
        spool_file = SpoolFile(self._config, sop_class, sop_uid, syntax)
        self._open_files.add(spool_file)
        return spool_file

    def _handle_request(self, request: C_STORE) -> tuple[int, str]:
        """Return the status and the error comment of the C-STORE response."""
        instance = None
        try:
            with convert_errors_to_refusals(), self._receive_instance(request) as instance:
                self._handler.store_instance(instance)
        except StoreRefusedError as refusal:
            reason = str(refusal)
            self.refusals[:] = [reason]
            report_refusal(self._handler, self._association_info, reason, refusal.status, instance)
            return refusal.status, reason
        return StoreStatus.SUCCESS, ""

    @contextmanager
    def _receive_instance(self, request: C_STORE) -> Iterator[ReceivedInstance]:
        """Yield the checked instance, then remove its file unless the handler has moved it."""
        spool_file = request.DataSet
        if not isinstance(spool_file, SpoolFile):
            raise StoreRefusedError("the command came without a data set", StoreStatus.UNREADABLE)
        try:
            sha256 = spool_file.finish()
            header = _read_spooled_header(spool_file)
            _check_header(header, request, self._config)
            yield ReceivedInstance(
                self._association_info, spool_file.path, header, sha256, spool_file.size
            )
        finally:
            spool_file.discard()
            self._open_files.discard(spool_file)


def report_refusal(
    handler: ScpHandler,
    association_info: AssociationInfo,
    reason: str,
    status: StoreStatus | None,
    instance: ReceivedInstance | None = None,
) -> None:
    """Pass a refusal to the handler. If that fails, as in a database outage, log it instead."""
    try:
        with convert_errors_to_refusals():
            handler.on_refused(association_info, reason, status, instance)
    except StoreRefusedError:
        log.warning("A refusal of %r could not be recorded: %s", association_info.address, reason)


@contextmanager
def convert_errors_to_refusals() -> Iterator[None]:
    """Convert an internal error to Out of Resources, so that the sender retries.

    pynetdicom would answer C211, on which senders discard the instance. The error's text is not
    logged, since it may quote a header.
    """
    try:
        yield
    except StoreRefusedError:
        raise
    except Exception as error:
        stack_trace = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s while receiving\n%s", type(error).__name__, stack_trace)
        raise StoreRefusedError(f"internal error ({type(error).__name__})") from error


def _read_spooled_header(spool_file: SpoolFile) -> Header:
    try:
        return read_header(spool_file.path)
    except MissingUidError as error:
        raise StoreRefusedError(str(error), StoreStatus.IDENTITY_MISMATCH) from error
    except LimitExceededError as error:
        raise StoreRefusedError(str(error), StoreStatus.OUT_OF_RESOURCES) from error
    except UnreadableFileError as error:
        raise StoreRefusedError(str(error), StoreStatus.UNREADABLE) from error


def _unquote_uid(value: str | None) -> str:
    """Some converters leave quotes around a UID, and an archive repeats them in its command."""
    return (value or "").strip('" ')


def _check_header(header: Header, request: C_STORE, limits: ScpConfig) -> None:
    if header.sop_uid != _unquote_uid(request.AffectedSOPInstanceUID):
        raise StoreRefusedError(
            "the SOP Instance UID differs from the command's", StoreStatus.IDENTITY_MISMATCH
        )
    if header.sop_class_uid != _unquote_uid(request.AffectedSOPClassUID):
        raise StoreRefusedError(
            "the SOP Class UID differs from the command's", StoreStatus.IDENTITY_MISMATCH
        )
    if header.frame_count > limits.max_frames:
        raise StoreRefusedError(
            f"{header.frame_count:,} frames; the limit is {limits.max_frames:,}"
        )
    pixel_count = header.rows * header.columns * header.frame_count
    if pixel_count > limits.max_pixels:
        raise StoreRefusedError(f"{pixel_count:,} pixels; the limit is {limits.max_pixels:,}")
