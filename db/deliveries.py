"""The state transitions of deliveries, and of the batches in which they are sent."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session, joinedload

from db.audit.events import Action, AuditOutcome
from db.base import get_utc_now
from db.database import Transaction, compute_joint_digest
from db.job_key import Purpose
from db.tables import LIVE_PRIORITY, AnalysisInput, Delivery, DeliveryBatch, DeliveryState, Job

UNSENT_STATES = (DeliveryState.PENDING, DeliveryState.PARKED)
REJECTION_ROLE = "rejection"
"""The role of a rejection note. A later revision does not cancel its delivery."""
_SELECT_SENDABLE = (
    select(Delivery.id)
    .join(DeliveryBatch)
    .where(Delivery.id == bindparam("id"), Delivery.state == DeliveryState.PENDING)
    .where(DeliveryBatch.attempt == bindparam("attempt"))
)


@dataclass(frozen=True)
class RetryPolicy:
    """The limits of exponential backoff: between two attempts, and until parking."""

    max_backoff: timedelta
    max_duration: timedelta


def add_deliveries(
    transaction: Transaction,
    input: AnalysisInput,
    destination: str,
    deliveries: Sequence[Delivery],
    delay: timedelta = timedelta(0),
) -> None:
    """Append `deliveries` to the batch of `input` for `destination`, due after `delay`."""
    batch = transaction.scalar(
        select(DeliveryBatch).filter_by(input_id=input.id, destination=destination)
    ) or DeliveryBatch(input=input, destination=destination)
    batch.due_at, batch.failures, batch.failing_since = get_utc_now() + delay, 0, None
    batch.priority = deliveries[0].job.priority if deliveries[0].job else LIVE_PRIORITY
    for delivery in deliveries:
        delivery.batch = batch
    transaction.add_all(deliveries)


def filter_unsent(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Return those of `deliveries` that are pending or parked."""
    return [delivery for delivery in deliveries if delivery.state in UNSENT_STATES]


def cancel_deliveries(
    transaction: Transaction, deliveries: Iterable[Delivery], include_rejections: bool = False
) -> int:
    """Supersede those of `deliveries` that are unsent, and return their number."""
    cancelled = [
        delivery
        for delivery in filter_unsent(deliveries)
        if include_rejections or delivery.role != REJECTION_ROLE
    ]
    for delivery in cancelled:
        delivery.state, delivery.reason = DeliveryState.SUPERSEDED, ""
    for batch in {delivery.batch for delivery in cancelled}:
        _reset_batch_if_empty(transaction, batch)
    return len(cancelled)


def requeue_deliveries(deliveries: Iterable[Delivery]) -> None:
    """Make `deliveries` pending and their batches due now."""
    for delivery in deliveries:
        delivery.state, delivery.reason, delivery.commitment_uid = DeliveryState.PENDING, "", None
        batch = delivery.batch
        batch.due_at, batch.failures, batch.failing_since = get_utc_now(), 0, None
        if delivery.job and delivery.role != REJECTION_ROLE:
            delivery.job.delivered_at = None


def list_pending(session: Session, batch_id: int) -> Sequence[Delivery]:
    """Return the pending deliveries of a batch in sending order, with their files loaded."""
    return session.scalars(
        select(Delivery)
        .filter_by(batch_id=batch_id, state=DeliveryState.PENDING)
        .options(joinedload(Delivery.result), joinedload(Delivery.instance))
        .order_by(Delivery.id)
    ).all()


def list_parked(session: Session) -> Sequence[Delivery]:
    """Return the parked deliveries of all batches."""
    return session.scalars(select(Delivery).filter_by(state=DeliveryState.PARKED)).all()


def park_other_purpose(transaction: Transaction, batch: DeliveryBatch, purpose: Purpose) -> None:
    """Park the deliveries that were queued for another purpose than the destination has now."""
    pending = list_pending(transaction, batch.id)
    if mismatched := [delivery for delivery in pending if delivery.purpose not in (None, purpose)]:
        reason = (
            f"Queued for a {mismatched[0].purpose} destination, but {batch.destination} is now a "
            f"{purpose} one. It is sent only to a destination of that name with "
            f"research = {str(purpose is Purpose.CLINICAL).lower()}."
        )
        park_deliveries(transaction, mismatched, reason)


def claim_batch(
    transaction: Transaction, batch: DeliveryBatch, owner: str, lease: timedelta
) -> Sequence[Delivery]:
    """Lease `batch` to `owner`, and return what to send: nothing if it is leased or not due."""
    batch.published_at = None
    if batch.attempt or batch.due_at is None or batch.due_at > get_utc_now():
        return []
    if not (deliveries := list_pending(transaction, batch.id)):
        batch.due_at = None
        return []
    batch.attempt, batch.owner, batch.lease_until = uuid.uuid4().hex, owner, get_utc_now() + lease
    if not batch.failures:
        _record_events(transaction, Action.SEND, deliveries)
    return deliveries


def should_send(session: Session, delivery_id: int, attempt: str) -> bool:
    """Return whether the delivery is still pending, and `attempt` still has its batch."""
    return session.scalar(_SELECT_SENDABLE, {"id": delivery_id, "attempt": attempt}) is not None


def release_batch(transaction: Transaction, batch: DeliveryBatch, crashed: bool = False) -> None:
    """End the batch's lease. If the attempt `crashed`, any of its objects may have arrived."""
    batch.attempt = batch.owner = batch.lease_until = None
    if crashed:
        for delivery in batch.deliveries:
            delivery.possibly_delivered = True
    _reset_batch_if_empty(transaction, batch)


def mark_sent(transaction: Transaction, deliveries: Sequence[Delivery]) -> None:
    """Mark deliveries of one batch as sent, and each job with none left as delivered."""
    if not deliveries:
        return
    now = get_utc_now()
    for delivery in deliveries:
        delivery.state, delivery.reason, delivery.commitment_uid = DeliveryState.SENT, "", None
        delivery.sent_at, delivery.possibly_delivered = now, True
    for job in {delivery.job for delivery in deliveries if delivery.role != REJECTION_ROLE}:
        if job and all(delivery.state == DeliveryState.SENT for delivery in job.deliveries):
            job.delivered_at = now
    _record_events(transaction, Action.DELIVER, deliveries)
    batch = deliveries[0].batch
    was_failing = batch.failures > 0
    if _reset_batch_if_empty(transaction, batch) and was_failing:
        # The destination has recovered, so end the backoff of its other batches.
        failing = update(DeliveryBatch).where(DeliveryBatch.failing_since.is_not(None))
        transaction.execute(failing.filter_by(destination=batch.destination).values(due_at=now))


def park_deliveries(transaction: Transaction, deliveries: Sequence[Delivery], reason: str) -> None:
    """Stop retrying deliveries of one batch until an administrator requeues them."""
    for delivery in deliveries:
        delivery.state, delivery.reason = DeliveryState.PARKED, reason
    _record_events(transaction, Action.PARK, deliveries, reason, AuditOutcome.FAILURE)
    _reset_batch_if_empty(transaction, deliveries[0].batch)


def schedule_retry(
    transaction: Transaction, deliveries: Sequence[Delivery], reason: str, policy: RetryPolicy
) -> None:
    """Back off the batch of `deliveries`, or park them after `policy.max_duration`."""
    batch, now = deliveries[0].batch, get_utc_now()
    batch.failures += 1
    batch.failing_since = batch.failing_since or now
    if now - batch.failing_since >= policy.max_duration:
        park_deliveries(transaction, deliveries, f"Gave up after {batch.failures} tries: {reason}")
        return
    for delivery in deliveries:
        delivery.reason = reason
    backoff = timedelta(seconds=2 ** min(batch.failures - 1, 20))
    batch.due_at = now + min(backoff, policy.max_backoff)
    _record_events(transaction, Action.DELIVER, deliveries, reason, AuditOutcome.FAILURE)


def await_commitment(
    transaction: Transaction,
    deliveries: Sequence[Delivery],
    commitment_uid: str,
    timeout: timedelta,
    policy: RetryPolicy,
) -> None:
    """Keep stored deliveries pending until the destination commits to them.

    They are sent again after `timeout`, and parked once `policy.max_duration` has passed.
    """
    batch, now = deliveries[0].batch, get_utc_now()
    reason = "Stored; waiting for storage commitment."
    for delivery in deliveries:
        delivery.possibly_delivered = True
    _record_events(transaction, Action.SEND, deliveries, reason)
    waiting = [delivery for delivery in deliveries if delivery.state == DeliveryState.PENDING]
    if not waiting:
        return
    waiting_since = batch.failing_since or waiting[0].created_at
    if waiting[0].commitment_uid and now - waiting_since >= policy.max_duration:
        park_deliveries(transaction, waiting, "Stored, but no storage commitment came.")
        return
    for delivery in waiting:
        delivery.commitment_uid, delivery.reason = commitment_uid, reason
    if len(list_pending(transaction, batch.id)) == len(waiting):
        batch.due_at = now + timeout


def list_awaiting_commitment(session: Session, commitment_uid: str) -> Sequence[Delivery]:
    """Return the pending deliveries of one storage commitment transaction."""
    return session.scalars(
        select(Delivery).filter_by(commitment_uid=commitment_uid, state=DeliveryState.PENDING)
    ).all()


def _reset_batch_if_empty(session: Session, batch: DeliveryBatch) -> bool:
    """Clear the schedule of `batch` if nothing is pending, and return whether that was so."""
    pending = select(Delivery.id).filter_by(batch_id=batch.id, state=DeliveryState.PENDING)
    if session.scalar(pending.limit(1)):
        return False
    batch.due_at = batch.published_at = batch.failing_since = None
    batch.failures = 0
    return True


def _record_events(
    transaction: Transaction,
    action: Action,
    deliveries: Sequence[Delivery],
    reason: str = "",
    outcome: AuditOutcome = AuditOutcome.SUCCESS,
) -> None:
    """Write one audit record for each job, and one for a device's originals."""
    groups: dict[Job | None, list[Delivery]] = defaultdict(list)
    for delivery in deliveries:
        groups[delivery.job].append(delivery)
    for job, group in groups.items():
        batch, role_counts = group[0].batch, Counter(delivery.role for delivery in group)
        roles = ", ".join(f"{count} {role}" for role, count in role_counts.items())
        digest = compute_joint_digest(delivery.file.sha256 for delivery in group)
        transaction.record_event(
            action,
            job or batch.input,
            peer=batch.destination,
            outcome=outcome,
            detail=f"{roles}. {reason}".strip(),
            **{"result_sha256" if job else "input_sha256": digest},
        )
