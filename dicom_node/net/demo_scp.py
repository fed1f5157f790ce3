"""A minimal PACS for the demo, which stores every instance in one directory."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dicom_node.net.handler import AssociationInfo, ReceivedInstance, ScpConfig
from dicom_node.net.peer import Peer
from dicom_node.net.scp import run_scp
from dicom_node.net.status import StoreStatus

_LOOPBACK = "127.0.0.1"


class _DirectoryHandler:
    """Accepts every association, and stores the first copy of each instance."""

    def __init__(self, directory: Path) -> None:
        self.paths: dict[str, Path] = {}
        self._directory = directory
        self._numbers = itertools.count(len(list(directory.glob("*.dcm"))) + 1)

    def store_instance(self, instance: ReceivedInstance) -> None:
        if instance.header.sop_uid not in self.paths:
            path = self._directory / f"{next(self._numbers):06}.dcm"
            self.paths[instance.header.sop_uid] = instance.path.rename(path)

    def check_association(self, association_info: AssociationInfo) -> None: ...
    def on_refused(
        self,
        association_info: AssociationInfo,
        reason: str,
        status: StoreStatus | None,
        instance: ReceivedInstance | None = None,
    ) -> None: ...
    def on_closed(self, association_info: AssociationInfo, released: bool) -> None: ...
    def on_commitment_report(
        self, transaction_uid: str, committed_uids: list[str], failed_uids: list[str]
    ) -> None: ...


@dataclass(frozen=True)
class DemoPacs:
    """A running demo PACS."""

    peer: Peer
    _handler: _DirectoryHandler

    @property
    def files(self) -> list[Path]:
        """The complete files received so far, in order of arrival."""
        return list(self._handler.paths.values())


@contextmanager
def run_demo_pacs(directory: Path, ae_title: str = "PACS", port: int = 0) -> Iterator[DemoPacs]:
    """Run a PACS on the loopback interface. Port 0 selects a free port."""
    handler = _DirectoryHandler(directory)
    with run_scp(
        ScpConfig(ae_title, _LOOPBACK, port, spool_directory=directory, min_free_bytes=0), handler
    ) as bound_port:
        yield DemoPacs(Peer(ae_title, _LOOPBACK, bound_port), handler)
