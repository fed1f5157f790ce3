"""Which presentation contexts are proposed and accepted."""

from collections.abc import Sequence

from pydicom import uid
from pydicom.uid import UID
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.service_class import (
    NonPatientObjectStorageServiceClass,
    ServiceClass,
    StorageServiceClass,
)
from pynetdicom.sop_class import (  # type: ignore[attr-defined]  # generated at import
    StorageCommitmentPushModel,
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelGet,
    StudyRootQueryRetrieveInformationModelMove,
    Verification,
    uid_to_service_class,
)

from dicom_node.io.dicom_file import ObjectType
from dicom_node.io.transfer_syntaxes import DECODED_SYNTAXES

VERIFICATION: UID = Verification
STORAGE_COMMITMENT: UID = StorageCommitmentPushModel
FIND: UID = StudyRootQueryRetrieveInformationModelFind
MOVE: UID = StudyRootQueryRetrieveInformationModelMove
GET: UID = StudyRootQueryRetrieveInformationModelGet
UNCOMPRESSED_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
RESULT_CLASSES = {
    ObjectType.COPY: uid.SecondaryCaptureImageStorage,
    ObjectType.SEG: uid.SegmentationStorage,
    ObjectType.SR: uid.ComprehensiveSRStorage,
    ObjectType.SUMMARY: uid.SecondaryCaptureImageStorage,
    ObjectType.REJECTION: uid.KeyObjectSelectionDocumentStorage,
}

ACCEPTED_SYNTAXES = frozenset([*DECODED_SYNTAXES, *uid.MPEGTransferSyntaxes])
"""Video is never analysed, but a PACS that forwards whole studies cannot convert it."""

# pynetdicom gives the bare ServiceClass for private classes and for those newer than itself.
_STORAGE_SERVICES = (StorageServiceClass, NonPatientObjectStorageServiceClass, ServiceClass)


def build_uncompressed_context(sop_class: str) -> PresentationContext:
    """Return a context with Explicit and Implicit VR Little Endian."""
    return build_context(sop_class, list(UNCOMPRESSED_SYNTAXES))


def select_supported_contexts(proposed: Sequence[PresentationContext]) -> list[PresentationContext]:
    """Return the contexts to support on one association, so that no list of classes is needed.

    Each proposal is narrowed to the first of its syntaxes that we take. Senders put first the one
    that their file is in, whereas pynetdicom would choose in the acceptor's order.
    """
    supported: dict[UID, PresentationContext] = {}
    for proposal in proposed:
        sop_class = proposal.abstract_syntax
        if not sop_class or not _is_supported_class(sop_class):
            continue
        if sop_class not in supported:
            supported[sop_class] = build_context(sop_class, [uid.ImplicitVRLittleEndian])
        usable = [syntax for syntax in proposal.transfer_syntax if syntax in ACCEPTED_SYNTAXES]
        if usable:
            proposal.transfer_syntax[:] = usable[:1]
            supported[sop_class].transfer_syntax.append(usable[0])
    if commitment := supported.get(STORAGE_COMMITMENT):
        # An archive that calls back with its report stays the provider (PS3.4 J.3.3.1.3).
        commitment.scu_role = commitment.scp_role = True
    return list(supported.values())


def _is_supported_class(sop_class: UID) -> bool:
    return (
        sop_class in (VERIFICATION, STORAGE_COMMITMENT)
        or uid_to_service_class(sop_class) in _STORAGE_SERVICES
    )
