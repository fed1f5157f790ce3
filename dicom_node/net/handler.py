"""The SCP's configuration and its callback protocol."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dicom_node.io.header import Header
from dicom_node.net.peer import Tls
from dicom_node.net.scp_limits import ScpLimits
from dicom_node.net.status import StoreStatus


@dataclass(frozen=True)
class ScpConfig(ScpLimits):
    """The AE title, address, spool directory and limits of the SCP."""

    ae_title: str
    host: str
    port: int
    spool_directory: Path
    """Holds incoming instances, on the file system of their final location."""
    tls: Tls | None = None


@dataclass(frozen=True)
class AssociationInfo:
    """The calling and called parties of one association."""

    association_id: str
    """Unique to one association."""
    calling_ae_title: str
    called_ae_title: str
    address: str
    """The IP address of the calling party."""


@dataclass(frozen=True)
class ReceivedInstance:
    """An instance that has passed the SCP's checks. `size` is in bytes."""

    association_info: AssociationInfo
    path: Path
    """A complete Part 10 file in the spool, flushed to disk."""
    header: Header
    sha256: str
    size: int


class ScpHandler(Protocol):
    """Callbacks, run on one thread per association. Each may raise StoreRefusedError."""

    def check_association(self, association_info: AssociationInfo) -> str | None:
        """Return the reason to reject the association permanently, or None to accept it."""

    def store_instance(self, instance: ReceivedInstance) -> None:
        """Move the file out of the spool. The sender receives Success when this returns."""

    def on_refused(
        self,
        association_info: AssociationInfo,
        reason: str,
        status: StoreStatus | None,
        instance: ReceivedInstance | None = None,
    ) -> None:
        """Record a refusal by the SCP or the handler. `status` is None for an association.

        `instance` is set if `store_instance` refused it. Its file has been removed.
        """

    def on_closed(self, association_info: AssociationInfo, released: bool) -> None:
        """Record the end of an accepted association. `released` is False after an abort."""

    def on_commitment_report(
        self, transaction_uid: str, committed_uids: list[str], failed_uids: list[str]
    ) -> None:
        """Record which SOP Instance UIDs an archive has committed, and which failed."""
