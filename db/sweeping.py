"""Queries for work that has stalled: held jobs, and deliveries that a restore brought back."""

from collections.abc import Sequence

from sqlalchemy import BindParameter, bindparam, or_, select, update
from sqlalchemy.orm import Session

from db import deliveries
from db.database import Transaction
from db.tables import Delivery, DeliveryBatch, Job, JobState

_DIGEST: BindParameter[str] = bindparam("digest")
_STALE_HELD_JOBS = (
    select(Job)
    # Two ranges can use the index, and `!=` cannot.
    .where(
        Job.state == JobState.HELD, or_(Job.config_digest < _DIGEST, Job.config_digest > _DIGEST)
    )
    .limit(100)
)


def list_stale_held_jobs(session: Session, config_digest: str) -> Sequence[Job]:
    """Return up to 100 jobs that were held under a configuration other than `config_digest`."""
    return session.scalars(_STALE_HELD_JOBS, {"digest": config_digest}).all()


def mark_unsent_possibly_delivered(transaction: Transaction) -> None:
    """Record that every pending or parked delivery may have been sent since the backup."""
    unsent = update(Delivery).where(Delivery.state.in_(deliveries.UNSENT_STATES))
    transaction.execute(unsent.values(possibly_delivered=True))


def park_all_pending_deliveries(transaction: Transaction, reason: str) -> None:
    """Park every pending delivery, to every destination."""
    batch_ids = select(DeliveryBatch.id).where(DeliveryBatch.due_at.is_not(None))
    for batch_id in transaction.scalars(batch_ids).all():
        if pending := deliveries.list_pending(transaction, batch_id):
            deliveries.park_deliveries(transaction, pending, reason)
