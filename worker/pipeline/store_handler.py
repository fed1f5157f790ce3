"""Step 1: handles the SCP's events. Success is returned only once file and row are durable."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from db import instances
from db.audit.events import Action, AuditOutcome
from db.base import get_utc_now
from db.database import IDENTITY_FIELDS, Transaction
from db.errors import DatabaseUnavailableError
from db.health import ASSOCIATION_REJECTED
from db.tables import Instance, JobState
from dicom_node.io.pixel_decoding import compute_pixel_digest
from dicom_node.net.handler import AssociationInfo, ReceivedInstance, ScpConfig
from dicom_node.net.status import StoreRefusedError, StoreStatus
from dicom_node.series.modality_detection import detect_modality
from worker.config.routing import find_sender, get_called_ae_titles
from worker.messaging.dispatcher import TaskDispatcher
from worker.node import Node
from worker.periodic import run_periodically
from worker.pipeline.delivery import record_commitment
from worker.pipeline.indexing import (
    build_audit_fields,
    check_same_patient_and_series,
    format_peer,
    index_instance,
    is_duplicate,
    record_duplicate,
)

log = logging.getLogger(__name__)


class _Disposition(Enum):
    """Whether a received instance gets a row, or is discarded as a duplicate."""

    INDEX = auto()
    DUPLICATE = auto()


@dataclass(frozen=True)
class _PixelComparison:
    """A stored instance has the same UID and other bytes, so the pixels must be compared."""

    instance_id: int
    path: Path


def build_scp_config(node: Node) -> ScpConfig:
    """Return the address and the limits of the node's SCP."""
    settings, limits = node.settings, node.settings.limits
    return ScpConfig(
        ae_title=settings.ae_title,
        host=settings.host,
        port=settings.port,
        spool_directory=node.data_directory.spool_directory,
        tls=settings.tls.files if settings.tls else None,
        max_instance_bytes=limits.instance_mb * 10**6,
        max_pixels=limits.megapixels * 10**6,
        max_frames=limits.frames,
        max_associations=limits.associations,
        min_free_bytes=limits.free_disk_mb * 10**6,
        idle_timeout_s=settings.timing.idle_association_s,
    )


@contextmanager
def open_store_handler(node: Node) -> Iterator[StoreHandler]:
    """Yield a handler, and renew the leases of its open associations meanwhile."""
    handler = StoreHandler(node, TaskDispatcher(node))
    with run_periodically(
        "renewing associations", handler.renew_associations, node.lease_renewal_interval
    ):
        yield handler


class StoreHandler:
    """The node's implementation of `dicom_node.net.handler.ScpHandler`."""

    def __init__(self, node: Node, dispatcher: TaskDispatcher) -> None:
        self._node, self._dispatcher = node, dispatcher
        self._open_associations: set[str] = set()
        """Those that have a row and have not ended."""
        self._interrupted_associations: set[str] = set()
        """Those on which an instance was refused for lack of resources."""

    def check_association(self, association_info: AssociationInfo) -> str | None:
        """Return why the association is rejected, or None to accept it."""
        settings = self._node.settings
        if not settings.senders:
            return None  # the node then listens on loopback only
        if not find_sender(settings, association_info.calling_ae_title, association_info.address):
            return "this AE title and address are not among the allowed senders"
        titles = get_called_ae_titles(settings)
        if association_info.called_ae_title not in titles:
            return f"the called AE title is not one of {', '.join(titles)}"
        return None

    def store_instance(self, instance: ReceivedInstance) -> None:
        """Move the instance into the data directory and commit it. Raises StoreRefusedError."""
        data_directory = self._node.data_directory
        if instance.header.is_own_result:
            fields = build_audit_fields(instance, detect_modality(instance.header).reason)
            self._node.database.record_event(
                Action.IGNORE, **_get_identity_fields(instance), **fields
            )
            return
        relative_path = data_directory.store_image(instance.path)
        try:
            outcome = self._commit_instance(instance, relative_path, None)
            while isinstance(outcome, _PixelComparison):  # decoding is too slow for the write lock
                _check_same_pixels(outcome.path, data_directory / relative_path)
                outcome = self._commit_instance(instance, relative_path, outcome.instance_id)
        except DatabaseUnavailableError as outage:
            # The commit may have succeeded, so the pending marker stays for the sweeper.
            raise StoreRefusedError(str(outage)) from outage
        except StoreRefusedError:
            data_directory.delete_path(relative_path)
            raise
        if outcome is _Disposition.DUPLICATE:
            data_directory.delete_path(relative_path)
        else:
            data_directory.clear_pending_marker(relative_path)

    def on_refused(
        self,
        association_info: AssociationInfo,
        reason: str,
        status: StoreStatus | None,
        instance: ReceivedInstance | None = None,
    ) -> None:
        """Audit the refusal of an instance, or of the association if `status` is None."""
        if status == StoreStatus.OUT_OF_RESOURCES:  # senders stop at it, and release normally
            self._interrupted_associations.add(association_info.association_id)
        detail = f"{f'Status {status:04X}' if status else ASSOCIATION_REJECTED}: {reason}"
        log.warning("refused %s: %s", format_peer(association_info), detail)
        fields = {"peer": format_peer(association_info), "detail": detail}
        if instance:
            fields = _get_identity_fields(instance) | build_audit_fields(instance, detail)
        self._node.database.record_event(Action.REFUSE, outcome=AuditOutcome.FAILURE, **fields)

    def on_closed(self, association_info: AssociationInfo, released: bool) -> None:
        """Record how the association ended, if it carried any instance."""
        association_id = association_info.association_id
        if association_id in self._interrupted_associations:
            self._interrupted_associations.remove(association_id)
            released = False
        if association_id in self._open_associations:
            self._open_associations.remove(association_id)
            with self._node.database.write() as transaction:
                instances.close_association(transaction, association_id, released)

    def on_commitment_report(
        self, transaction_uid: str, committed_uids: list[str], failed_uids: list[str]
    ) -> None:
        """Record a storage commitment report that arrived on its own association."""
        record_commitment(self._node, transaction_uid, committed_uids)

    def renew_associations(self) -> None:
        """Extend the lease of every open association."""
        if self._open_associations:
            with self._node.database.write() as transaction:
                self._extend_associations(transaction, list(self._open_associations))

    def _extend_associations(self, transaction: Transaction, association_ids: list[str]) -> None:
        until = get_utc_now() + self._node.lease_duration
        instances.extend_associations(transaction, association_ids, until)

    def _commit_instance(
        self, instance: ReceivedInstance, relative_path: str, compared_id: int | None
    ) -> _Disposition | _PixelComparison:
        """Classify the instance and, unless its pixels must be compared first, commit it."""
        node, association_id = self._node, instance.association_info.association_id
        with node.database.write() as transaction:
            if not (node.data_directory / relative_path).exists():
                raise StoreRefusedError("the file was deleted as an orphan before its commit")
            if association_id not in self._open_associations:
                self._extend_associations(transaction, [association_id])
                transaction.after_commit(lambda: self._open_associations.add(association_id))
            stored = instances.find_instance(transaction, instance.header.sop_uid)
            outcome = self._classify_instance(instance, stored, compared_id)
            if isinstance(outcome, _PixelComparison):
                return outcome
            if stored and outcome is _Disposition.DUPLICATE:
                jobs = record_duplicate(node, transaction, instance, stored)
            else:
                jobs = index_instance(node, transaction, instance, relative_path, stored)
            if any(job.state == JobState.QUEUED for job in jobs):
                transaction.after_commit(self._dispatcher.notify)
            return outcome

    def _classify_instance(
        self, instance: ReceivedInstance, stored: Instance | None, compared_id: int | None
    ) -> _Disposition | _PixelComparison:
        """`compared_id` is the instance whose pixels are known to equal those of `instance`."""
        if stored is None:
            return _Disposition.INDEX
        check_same_patient_and_series(stored.input, instance.header)
        path = self._node.data_directory / (stored.path or "")
        has_file = path.is_file()
        if has_file and stored.sha256 != instance.sha256 and stored.id != compared_id:
            return _PixelComparison(stored.id, path)
        if is_duplicate(self._node.settings, stored, has_file, instance):
            return _Disposition.DUPLICATE
        return _Disposition.INDEX


def _check_same_pixels(stored_path: Path, received_path: Path) -> None:
    if compute_pixel_digest(stored_path) != compute_pixel_digest(received_path):
        message = "this instance UID is known, with other content"
        raise StoreRefusedError(message, StoreStatus.OTHER_CONTENT)


def _get_identity_fields(instance: ReceivedInstance) -> dict[str, str]:
    return {name: getattr(instance.header, name) for name in IDENTITY_FIELDS}
