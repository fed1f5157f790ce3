"""Study Root query/retrieve (PS3.4 C)."""

import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from functools import partial

from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import build_context
from pynetdicom.status import code_to_category

from dicom_node.io.attributes import get_code_string, get_positive_int, get_text
from dicom_node.io.dicom_file import RESULT_MARKER
from dicom_node.io.transfer_syntaxes import TRANSFER_SYNTAXES
from dicom_node.net._pynetdicom.association import StreamingAssociation, open_association
from dicom_node.net.handler import AssociationInfo, ScpConfig, ScpHandler
from dicom_node.net.peer import Peer
from dicom_node.net.presentation_contexts import (
    FIND,
    GET,
    MOVE,
    UNCOMPRESSED_SYNTAXES,
    build_uncompressed_context,
)
from dicom_node.net.spool import clear_spool
from dicom_node.net.status import PeerError
from dicom_node.net.store_scp import StoreService
from dicom_node.net.study_search import StudySearch, build_identifier
from dicom_node.series.modality_detection import (
    ANALYSED_CLASSES,
    GENERIC_CLASSES,
)
from models.errors import DermnodeError

TIMEOUT_S = 300.0
"""An archive may be silent for long while it brings a series back from slow storage."""

_UNKNOWN_DESTINATION = 0xA801
_GET_CLASSES = (*ANALYSED_CLASSES, *GENERIC_CLASSES)
# An association has room for 128 contexts, so the archive must convert the rarest syntaxes.
_SYNTAXES_WITHOUT_OWN_CONTEXT = (
    *UNCOMPRESSED_SYNTAXES,
    uid.HTJ2K,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)

Responses = Iterable[tuple[Dataset, Dataset | None]]


class IncompleteRetrievalError(PeerError):
    """The archive answered, but did not send the whole series."""


class _NothingSentError(IncompleteRetrievalError):
    """Every sub-operation failed at the archive."""


class TruncatedResponseError(PeerError):
    """The archive limits its C-FIND responses, so the series found may not be all."""


class AmbiguousPatientError(DermnodeError):
    """The patient ID belongs to several issuers, and none was chosen."""


@dataclass(frozen=True)
class SeriesMatch:
    """A series in a C-FIND response. `instances` is None if the archive omits the count."""

    study_uid: str
    series_uid: str
    modality: str
    instance_count: int | None
    is_own_result: bool = False
    """One of dermnode's own results, if the archive tells."""


def find_series(
    peer: Peer,
    calling_ae_title: str,
    *,
    accession: str | None = None,
    patient_id: str | None = None,
    issuer: str | None = None,
    modalities: Collection[str] = (),
    since: date | None = None,
    until: date | None = None,
    timeout_s: float = TIMEOUT_S,
) -> Iterator[SeriesMatch]:
    """Yield the series of `modalities`, or of any, in the studies that meet all conditions.

    Raises PeerError or AmbiguousPatientError, and TruncatedResponseError after the last series.
    """
    keys = {"AccessionNumber": accession or "", "PatientID": patient_id or ""}

    def connect() -> AbstractContextManager[StreamingAssociation]:
        return open_association(
            peer, calling_ae_title, [build_uncompressed_context(FIND)], timeout_s
        )

    with connect() as association:
        search = StudySearch(association, connect)
        studies = search.find_studies(keys, modalities, since, until)
        for study in _select_studies(studies.values(), keys, issuer):
            for series_uid, match in search.find_series(study, modalities).items():
                if not modalities or get_code_string(match, "Modality") in modalities:
                    yield SeriesMatch(
                        get_text(study, "StudyInstanceUID"),
                        series_uid,
                        get_code_string(match, "Modality"),
                        get_positive_int(match, "NumberOfSeriesRelatedInstances") or None,
                        RESULT_MARKER in get_text(match, "ManufacturerModelName").lower(),
                    )
    if limit := search.find_unresolved_limit():
        raise TruncatedResponseError(
            f"series may be missing: the archive appears to limit its responses to {limit}"
            " matches, and one query could not be narrowed further"
        )


def move_series(
    peer: Peer,
    calling_ae_title: str,
    series: SeriesMatch,
    destination_ae_title: str,
    timeout_s: float = TIMEOUT_S,
) -> None:
    """Send a series to `destination_ae_title` with C-MOVE. Raises PeerError."""
    with open_association(
        peer, calling_ae_title, [build_uncompressed_context(MOVE)], timeout_s
    ) as association:
        _await_final_response(
            association,
            association.send_c_move(_build_series_identifier(series), destination_ae_title, MOVE),
            [],
        )


def get_series(
    peer: Peer,
    calling_ae_title: str,
    series: SeriesMatch,
    config: ScpConfig,
    handler: ScpHandler,
    timeout_s: float = TIMEOUT_S,
) -> None:
    """Retrieve a series with C-GET, passing each instance to `handler`. Raises PeerError.

    `handler.check_association` is not called, since this end requests the association.
    """
    request = partial(_request_get, peer, calling_ae_title, series, config, handler, timeout_s)
    try:
        request(_GET_CLASSES)
    except _NothingSentError as error:
        # Some converters leave quotes around the SOP Class UID, and Orthanc then needs a context
        # with exactly that text. It is invalid, so it is proposed only on a second association.
        try:
            request([f'"{class_uid}"' for class_uid in _GET_CLASSES])
        except PeerError:
            raise error from None


def _request_get(
    peer: Peer,
    calling_ae_title: str,
    series: SeriesMatch,
    config: ScpConfig,
    handler: ScpHandler,
    timeout_s: float,
    class_uids: Sequence[str],
) -> None:
    contexts = [build_uncompressed_context(GET)]
    for class_uid in class_uids:
        contexts.append(build_uncompressed_context(class_uid))
        contexts += [
            build_context(class_uid, syntax)
            for syntax in TRANSFER_SYNTAXES
            if syntax not in _SYNTAXES_WITHOUT_OWN_CONTEXT
        ]
    clear_spool(config.spool_directory)
    store_service = None
    try:
        with open_association(
            peer, calling_ae_title, contexts, timeout_s, as_scp=class_uids
        ) as association:
            if all(context.abstract_syntax != GET for context in association.accepted_contexts):
                raise PeerError("the peer does not offer C-GET")
            association_info = AssociationInfo(
                uuid.uuid4().hex, peer.ae_title, config.ae_title, association.acceptor.address
            )
            store_service = StoreService(association, association_info, config, handler)
            try:
                _await_final_response(
                    association,
                    association.send_c_get(_build_series_identifier(series), GET),
                    store_service.refusals,
                )
            except PeerError:
                # A release would mark a stack without a declared count as complete.
                association.abort()
                raise
    finally:
        if store_service:
            store_service.close()


def _select_studies(
    studies: Iterable[Dataset], keys: dict[str, str], issuer: str | None
) -> list[Dataset]:
    """Keep exact matches only: archives read * and ? as wildcards, and may ignore letter case."""
    selected = [
        study
        for study in studies
        if all(get_text(study, key) == value.strip() for key, value in keys.items() if value)
        and issuer in (None, get_text(study, "IssuerOfPatientID"))
    ]
    issuers = sorted({get_text(study, "IssuerOfPatientID") for study in selected})
    if keys["PatientID"] and len(issuers) > 1:
        raise AmbiguousPatientError(f"patients of several issuers have this ID: {issuers}")
    return selected


def _await_final_response(
    association: StreamingAssociation, responses: Responses, refusals: list[str]
) -> None:
    *_, (final_response, _) = responses
    status = association.get_status(final_response)
    if status == _UNKNOWN_DESTINATION:
        raise PeerError("the archive does not know the AE title that it is to send to")
    failed_count = get_positive_int(final_response, "NumberOfFailedSuboperations")
    if failed_count or code_to_category(status) not in ("Success", "Warning"):
        summary = (
            f"{failed_count} instances were not sent" if failed_count else "the series was not sent"
        )
        sent_count = get_positive_int(final_response, "NumberOfCompletedSuboperations")
        is_unsent = failed_count and not (sent_count or refusals)
        error_class = _NothingSentError if is_unsent else IncompleteRetrievalError
        raise error_class("; ".join([f"{summary} (status {status:04X})", *refusals]))
    if final_response.get("NumberOfCompletedSuboperations") == 0 and not status:
        raise IncompleteRetrievalError("the archive sent nothing")


def _build_series_identifier(series: SeriesMatch) -> Dataset:
    return build_identifier(
        "SERIES", StudyInstanceUID=series.study_uid, SeriesInstanceUID=series.series_uid
    )
