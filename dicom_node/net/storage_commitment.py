"""Storage Commitment Push Model SCU (PS3.4 J)."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydicom.dataset import Dataset
from pynetdicom import evt
from pynetdicom.sop_class import StorageCommitmentPushModelInstance

from dicom_node.io.dicom_file import DicomFile
from dicom_node.net._pynetdicom.association import open_association
from dicom_node.net.peer import Peer
from dicom_node.net.presentation_contexts import STORAGE_COMMITMENT, build_uncompressed_context
from dicom_node.net.status import PeerError, StoreStatus

REPORT_WAIT_S = 1.0
"""How long the association is kept open for archives that report on it instead of calling back."""

_REQUEST_ACTION = 1


@dataclass(frozen=True)
class CommitmentReport:
    """The SOP Instance UIDs that an archive has committed, and those that failed."""

    committed_uids: list[str]
    failed_uids: list[str]


def request_commitment(
    files: Sequence[DicomFile],
    peer: Peer,
    calling_ae_title: str,
    timeout_s: float,
    transaction_uid: str,
) -> CommitmentReport | None:
    """Request commitment of `files`, and return the report if it arrives on this association.

    Otherwise return None: the SCP receives the report, possibly before this returns.
    Raises PeerError.
    """
    request = Dataset()
    request.TransactionUID = transaction_uid
    request.ReferencedSOPSequence = [_build_reference(file) for file in files]
    reports: list[CommitmentReport] = []

    def on_report(event: evt.Event) -> tuple[int, None]:
        reported_uid, report = read_report(event.event_information)
        if reported_uid != transaction_uid:
            raise PeerError("a report on another transaction")  # answered as a failure
        reports.append(report)
        return int(StoreStatus.SUCCESS), None

    context = build_uncompressed_context(STORAGE_COMMITMENT)
    with open_association(peer, calling_ae_title, [context], timeout_s) as association:
        association.bind(evt.EVT_N_EVENT_REPORT, on_report)
        response, _ = association.send_n_action(
            request, _REQUEST_ACTION, STORAGE_COMMITMENT, StorageCommitmentPushModelInstance
        )
        if status := association.get_status(response):
            raise PeerError(f"storage commitment was refused with status {status:04X}")
        association.request_served.wait(REPORT_WAIT_S)
    return reports[0] if reports else None


def read_report(information: Dataset) -> tuple[str, CommitmentReport]:
    """Return the transaction UID and the report in an N-EVENT-REPORT."""
    committed_uids, failed_uids = (
        [str(item.ReferencedSOPInstanceUID) for item in information.get(sequence, [])]
        for sequence in ("ReferencedSOPSequence", "FailedSOPSequence")
    )
    return str(information.TransactionUID), CommitmentReport(committed_uids, failed_uids)


def _build_reference(file: DicomFile) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = file.sop_class_uid
    item.ReferencedSOPInstanceUID = file.sop_uid
    return item
