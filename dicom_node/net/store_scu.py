"""Sends files to a peer by C-STORE or STOW-RS, with a result for each."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import BinaryIO

from pydicom.errors import InvalidDicomError
from pydicom.uid import UID
from pynetdicom import build_context
from pynetdicom.dsutils import split_dataset
from pynetdicom.presentation import PresentationContext

from dicom_node.io.dicom_file import DicomFile
from dicom_node.io.transcoding import TranscodingError, transcode_file
from dicom_node.net._pynetdicom.association import (
    MAX_CONTEXTS,
    StreamingAssociation,
    open_association,
)
from dicom_node.net.peer import Peer, WebPeer
from dicom_node.net.presentation_contexts import (
    UNCOMPRESSED_SYNTAXES,
    VERIFICATION,
    build_uncompressed_context,
)
from dicom_node.net.status import NoResponseError, PeerError, PermanentRejectionError
from dicom_node.net.store_result import StoreDisposition, StoreResult, classify_store_status

StoreFunction = Callable[[DicomFile], StoreResult]


def send_files(
    files: Sequence[DicomFile],
    peer: Peer | WebPeer,
    calling_ae_title: str,
    timeout_s: float,
    should_send: Callable[[int], bool] = lambda _: True,
) -> Generator[StoreResult]:
    """Send `files` lazily and in order, yielding one result for each.

    After a RETRY nothing more is sent, since images must arrive before the objects that reference
    them. `timeout_s` is an idle timeout. `should_send` receives each file's index immediately
    before it is sent, and stops the generator by returning False.
    """
    if not files:
        return
    result_count = 0
    try:
        with _open_session(files, peer, calling_ae_title, timeout_s) as store:
            for file in files:
                if not should_send(result_count):
                    return
                result = _store_file(store, file)
                if result.disposition is StoreDisposition.RETRY:
                    raise PeerError(result.reason)
                result_count += 1
                yield result
    except PeerError as error:
        disposition = (
            StoreDisposition.PARK
            if isinstance(error, PermanentRejectionError)
            else StoreDisposition.RETRY
        )
        for index, file in enumerate(files[result_count:]):
            is_unanswered = index == 0 and isinstance(error, NoResponseError)
            yield StoreResult(file, disposition, str(error), is_unanswered)


def send_all_files(
    files: Sequence[DicomFile], peer: Peer | WebPeer, calling_ae_title: str, timeout_s: float
) -> None:
    """Send `files` without retrying. Raises PeerError unless every file is stored."""
    results = send_files(files, peer, calling_ae_title, timeout_s)
    if failures := [
        result for result in results if result.disposition is not StoreDisposition.SENT
    ]:
        raise PeerError(f"{len(failures)} of {len(files)} were not stored: {failures[0].reason}")


def send_echo(peer: Peer | WebPeer, calling_ae_title: str, timeout_s: float) -> None:
    """Verify the connection to `peer`. Raises PeerError with the cause."""
    if isinstance(peer, WebPeer):
        from dicom_node.net.stow import send_web_echo

        send_web_echo(peer, timeout_s)
        return
    context = build_uncompressed_context(VERIFICATION)
    with open_association(peer, calling_ae_title, [context], timeout_s) as association:
        if status := association.get_status(association.send_c_echo()):
            raise PeerError(f"C-ECHO was answered with status {status:04X}")


def find_unaccepted_classes(
    peer: Peer, calling_ae_title: str, sop_classes: Sequence[str], timeout_s: float
) -> list[str]:
    """Return those of `sop_classes` that the peer does not accept. Raises PeerError."""
    contexts = [build_uncompressed_context(sop_class) for sop_class in (VERIFICATION, *sop_classes)]
    with open_association(peer, calling_ae_title, contexts, timeout_s) as association:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
    return [sop_class for sop_class in sop_classes if sop_class not in accepted]


def _store_file(store: StoreFunction, file: DicomFile) -> StoreResult:
    try:
        return store(file)
    except FileNotFoundError, InvalidDicomError:
        return StoreResult(file, StoreDisposition.PARK, "the file is missing or damaged")
    except OSError as error:
        return StoreResult(
            file, StoreDisposition.RETRY, f"the file cannot be read: {error.strerror}"
        )
    except TranscodingError as error:
        return StoreResult(
            file, StoreDisposition.PARK, f"the peer needs the file uncompressed, and {error}"
        )


def _open_session(
    files: Sequence[DicomFile], peer: Peer | WebPeer, calling_ae_title: str, timeout_s: float
) -> AbstractContextManager[StoreFunction]:
    if isinstance(peer, WebPeer):
        from dicom_node.net.stow import open_stow_session  # slow to import, and rarely used

        return open_stow_session(peer, timeout_s)
    return _open_store_association(files, peer, calling_ae_title, timeout_s)


@contextmanager
def _open_store_association(
    files: Sequence[DicomFile], peer: Peer, calling_ae_title: str, timeout_s: float
) -> Iterator[StoreFunction]:
    """Propose each class in its files' own syntaxes, and in the uncompressed ones as a fallback."""
    classes = dict.fromkeys(file.sop_class_uid for file in files)
    class_syntax_pairs = dict.fromkeys((file.sop_class_uid, file.transfer_syntax) for file in files)
    contexts = [build_context(sop_class, syntax) for sop_class, syntax in class_syntax_pairs]
    contexts += [build_uncompressed_context(sop_class) for sop_class in classes]
    with open_association(
        peer, calling_ae_title, contexts[:MAX_CONTEXTS], timeout_s
    ) as association:
        yield partial(_send_c_store, association)


def _send_c_store(association: StreamingAssociation, file: DicomFile) -> StoreResult:
    context = _select_context(association, file)
    if context is None:
        return StoreResult(
            file, StoreDisposition.PARK, f"the peer does not accept {UID(file.sop_class_uid).name}"
        )
    with _open_data_set(file, context.transfer_syntax[0]) as data_set:
        status = association.send_encoded_c_store(
            context, file.sop_class_uid, file.sop_uid, data_set
        )
    return classify_store_status(file, status)


def _select_context(
    association: StreamingAssociation, file: DicomFile
) -> PresentationContext | None:
    accepted = {
        str(context.transfer_syntax[0]): context
        for context in association.accepted_contexts
        if context.abstract_syntax == file.sop_class_uid
    }
    usable = [
        syntax for syntax in (file.transfer_syntax, *UNCOMPRESSED_SYNTAXES) if syntax in accepted
    ]
    return accepted[usable[0]] if usable else None


def _open_data_set(file: DicomFile, syntax: UID) -> BinaryIO:
    if syntax != file.transfer_syntax:
        return transcode_file(file.path, syntax)
    _, offset = split_dataset(file.path)
    stream = file.path.open("rb")
    stream.seek(offset)
    return stream
