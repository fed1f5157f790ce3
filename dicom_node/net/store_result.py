"""The result of sending one file."""

from dataclasses import dataclass
from enum import StrEnum

from dicom_node.io.dicom_file import DicomFile


class StoreDisposition(StrEnum):
    """What delivery does next with a file."""

    SENT = "sent"
    RETRY = "retry"
    PARK = "park"
    """A retry cannot succeed until an operator intervenes."""


@dataclass(frozen=True)
class StoreResult:
    """The disposition of one file, with the reason if it is not plain success."""

    file: DicomFile
    disposition: StoreDisposition
    reason: str = ""
    is_unanswered: bool = False
    """The file was sent and no response arrived, so the peer may have stored it."""


STORE_STATUSES = {
    # PS3.4 B.2.3 and PS3.7 C. An x stands for any digit; any other status parks the file.
    "0000": (StoreDisposition.SENT, "success"),
    "0001": (StoreDisposition.SENT, "stored with a warning"),
    "0107": (StoreDisposition.SENT, "stored with a warning"),
    "0116": (StoreDisposition.SENT, "stored with a warning"),
    "Bxxx": (StoreDisposition.SENT, "stored with a warning"),
    "0111": (StoreDisposition.SENT, "already stored"),
    "0110": (StoreDisposition.RETRY, "processing failure"),
    "0213": (StoreDisposition.RETRY, "resource limitation"),
    "A7xx": (StoreDisposition.RETRY, "out of resources"),
    "0122": (StoreDisposition.PARK, "SOP class not supported"),
    "0124": (StoreDisposition.PARK, "not authorised"),
    "A9xx": (StoreDisposition.PARK, "data set does not match its class"),
    "Cxxx": (StoreDisposition.PARK, "cannot understand"),
}


def classify_store_status(file: DicomFile, status: int) -> StoreResult:
    """Map a C-STORE status to a result. The peer's comment may name the patient, and is omitted."""
    if status == 0:
        return StoreResult(file, StoreDisposition.SENT)
    code = f"{status:04X}"
    for pattern, (disposition, meaning) in STORE_STATUSES.items():
        if code.startswith(pattern.rstrip("x")):
            return StoreResult(file, disposition, f"status {code}: {meaning}")
    return StoreResult(file, StoreDisposition.PARK, f"status {code}")
