"""Recovers the jobs and batches of processes that have stopped or crashed."""

from datetime import datetime

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from db import deliveries, dispatch, jobs
from db.base import get_utc_now
from db.database import Transaction
from db.tables import DeliveryBatch, Job, JobState

_SELECT_DUE = (
    select(Job).where(Job.state == bindparam("state"), Job.due_at <= bindparam("now")).limit(200)
)


def list_due_jobs(session: Session, state: JobState) -> list[Job]:
    """Return up to 200 jobs in `state` whose `due_at` has passed."""
    return list(session.scalars(_SELECT_DUE, {"state": state, "now": get_utc_now()}))


def get_oldest_due_time(session: Session) -> datetime | None:
    """Return when the job that has waited longest for a sweeper became due."""
    swept = Job.state.in_((JobState.COLLECTING, JobState.RUNNING))
    return session.scalar(select(func.min(Job.due_at)).where(swept, Job.due_at <= get_utc_now()))


def list_expired_leases(session: Session) -> list[Job | DeliveryBatch]:
    """Return the running jobs and the claimed batches whose leases have expired."""
    leased = dispatch.list_leased_batches(session)
    expired = [
        batch for batch in leased if batch.lease_until and batch.lease_until <= get_utc_now()
    ]
    return [*list_due_jobs(session, JobState.RUNNING), *expired]


def list_leased_work(session: Session, owner: str) -> list[Job | DeliveryBatch]:
    """Return the jobs and batches that the process `owner` has claimed."""
    running = session.scalars(select(Job).filter_by(state=JobState.RUNNING, owner=owner))
    return [
        *running,
        *(batch for batch in dispatch.list_leased_batches(session) if batch.owner == owner),
    ]


def recover_after_stop(transaction: Transaction, work: Job | DeliveryBatch) -> None:
    """Release `work` after an orderly shutdown, without counting the attempt."""
    if isinstance(work, DeliveryBatch):
        deliveries.release_batch(transaction, work, crashed=True)
    else:
        jobs.requeue_job(transaction, work, "Interrupted: the node was stopped.")


def recover_after_crash(
    transaction: Transaction,
    work: Job | DeliveryBatch,
    cause: str,
    max_attempts: int,
    policy: deliveries.RetryPolicy,
) -> None:
    """Release `work` and count the attempt, since the work may have caused the crash."""
    if isinstance(work, DeliveryBatch):
        deliveries.release_batch(transaction, work, crashed=True)
        if unsent := deliveries.list_pending(transaction, work.id):
            deliveries.schedule_retry(
                transaction, unsent, f"Sending was cut short: {cause}.", policy
            )
    else:
        jobs.fail_attempt(transaction, work, cause, max_attempts)
