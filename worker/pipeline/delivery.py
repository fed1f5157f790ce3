"""Step 5: sends the pending objects of a batch to their destination, in order."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from pydicom.uid import generate_uid

from db import deliveries
from db.base import get_utc_now
from db.database import Transaction
from db.tables import Delivery, DeliveryBatch, DeliveryState
from dicom_node.io.dicom_file import DicomFile
from dicom_node.net.peer import Peer
from dicom_node.net.status import PeerError
from dicom_node.net.storage_commitment import request_commitment
from dicom_node.net.store_result import StoreDisposition, StoreResult
from dicom_node.net.store_scu import send_files
from worker.config.log_setup import describe_error
from worker.config.policies import build_retry_policy
from worker.config.schema import Destination
from worker.messaging.dispatcher import TaskDispatcher
from worker.node import Node, get_process_id
from worker.periodic import run_periodically
from worker.pipeline.rejection import queue_due_rejections
from worker.pipeline.result_files import build_dicom_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _DeliveryAttempt:
    """A snapshot of a claimed batch."""

    batch_id: int
    input_id: int
    token: str
    """The value of `DeliveryBatch.attempt` while this attempt has the lease."""
    destination: Destination
    files: dict[int, DicomFile]
    """By delivery id, in sending order."""


def run_delivery(node: Node, dispatcher: TaskDispatcher, batch_id: int) -> None:
    """Run one delivery attempt. Does nothing unless the batch is due and its destination active."""
    if not (attempt := _claim_batch(node, batch_id)):
        return
    commitment_uid = generate_uid(prefix=None) if attempt.destination.commitment else None
    renew_lease = partial(_renew_lease, node, attempt)
    with run_periodically("renewing a lease", renew_lease, node.lease_renewal_interval):
        store_results = _send_batch(node, attempt)

        def commit_results() -> None:
            with node.database.write() as transaction:
                _record_store_results(node, transaction, attempt, store_results, commitment_uid)

        node.database.retry_until_available(commit_results)
    queue_due_rejections(node, attempt.input_id)  # these wait for the end of an attempt
    dispatcher.notify()
    stored = [
        store_result.file
        for store_result in store_results.values()
        if store_result.disposition is StoreDisposition.SENT
    ]
    log.info(
        "%d of %d objects sent to %s", len(stored), len(attempt.files), attempt.destination.name
    )
    if commitment_uid and stored:
        _request_commitment(node, attempt.destination, stored, commitment_uid)


def record_commitment(
    node: Node,
    commitment_uid: str,
    committed_uids: Collection[str],
    reason: str = "Storage commitment was refused.",
) -> None:
    """Mark the deliveries of a commitment that are in `committed_uids` as sent; retry the rest."""
    with node.database.write() as transaction:
        waiting = deliveries.list_awaiting_commitment(transaction, commitment_uid)
        deliveries.mark_sent(
            transaction,
            [delivery for delivery in waiting if delivery.file.sop_uid in committed_uids],
        )
        if refused := [delivery for delivery in waiting if delivery.state == DeliveryState.PENDING]:
            deliveries.schedule_retry(
                transaction, refused, reason, build_retry_policy(node.settings)
            )


def _claim_batch(node: Node, batch_id: int) -> _DeliveryAttempt | None:
    with node.database.write() as transaction:
        batch = transaction.get(DeliveryBatch, batch_id)
        destination = batch and node.settings.get_destination(batch.destination)
        if not batch or not destination or destination.paused:
            return None
        deliveries.park_other_purpose(transaction, batch, destination.purpose)
        pending = deliveries.claim_batch(transaction, batch, get_process_id(), node.lease_duration)
        if not pending:
            return None
        files = {delivery.id: build_dicom_file(node, delivery.file) for delivery in pending}
        return _DeliveryAttempt(batch.id, batch.input_id, str(batch.attempt), destination, files)


def _send_batch(node: Node, attempt: _DeliveryAttempt) -> dict[int, StoreResult]:
    """Return each delivery's result. Stops early if the rest is cancelled or the lease is lost."""
    settings, store_results = node.settings, {}
    files, timeout_s = list(attempt.files.values()), settings.timing.peer_timeout_s
    delivery_ids = list(attempt.files)

    def should_send(index: int) -> bool:
        with node.database.read() as session:
            return deliveries.should_send(session, delivery_ids[index], attempt.token)

    try:
        results = send_files(
            files, attempt.destination.peer, settings.ae_title, timeout_s, should_send
        )
        for index, store_result in enumerate(results):
            store_results[delivery_ids[index]] = store_result
    except Exception as error:  # the objects sent so far must be recorded in any case
        log.exception("sending to %s", attempt.destination.name)
        for delivery_id, file in attempt.files.items():
            store_results.setdefault(
                delivery_id, StoreResult(file, StoreDisposition.RETRY, describe_error(error))
            )
    return store_results


def _record_store_results(
    node: Node,
    transaction: Transaction,
    attempt: _DeliveryAttempt,
    store_results: dict[int, StoreResult],
    commitment_uid: str | None,
) -> None:
    batch = transaction.get_one(DeliveryBatch, attempt.batch_id)
    has_lease = batch.attempt == attempt.token
    stored: list[Delivery] = []
    failed: dict[tuple[StoreDisposition, str], list[Delivery]] = defaultdict(list)
    for delivery in batch.deliveries:
        if not (store_result := store_results.get(delivery.id)):
            continue
        delivery.possibly_delivered |= store_result.is_unanswered
        if store_result.disposition is StoreDisposition.SENT:
            stored.append(delivery)
        elif has_lease and delivery.state == DeliveryState.PENDING:
            failed[store_result.disposition, store_result.reason].append(delivery)

    if commitment_uid and stored:
        timeout = timedelta(seconds=node.settings.timing.commitment_s)
        deliveries.await_commitment(
            transaction, stored, commitment_uid, timeout, build_retry_policy(node.settings)
        )
    else:
        deliveries.mark_sent(transaction, stored)
    for (disposition, reason), group in failed.items():
        log.warning("%s did not accept %d objects: %s", batch.destination, len(group), reason)
        if disposition is StoreDisposition.PARK:
            deliveries.park_deliveries(transaction, group, reason)
        else:
            deliveries.schedule_retry(transaction, group, reason, build_retry_policy(node.settings))
    if has_lease:
        deliveries.release_batch(transaction, batch)


def _request_commitment(
    node: Node, destination: Destination, files: Sequence[DicomFile], commitment_uid: str
) -> None:
    settings, peer = node.settings, destination.peer
    assert isinstance(peer, Peer)
    timeout_s = settings.timing.peer_timeout_s
    try:
        report = request_commitment(files, peer, settings.ae_title, timeout_s, commitment_uid)
    except PeerError as error:
        record_commitment(node, commitment_uid, (), f"No storage commitment: {error}")
    else:
        if report:  # otherwise it arrives at the receiver
            record_commitment(node, commitment_uid, report.committed_uids)


def _renew_lease(node: Node, attempt: _DeliveryAttempt) -> None:
    with node.database.write() as transaction:
        batch = transaction.get_one(DeliveryBatch, attempt.batch_id)
        if batch.attempt == attempt.token:
            batch.lease_until = get_utc_now() + node.lease_duration
