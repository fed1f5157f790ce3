"""Selects the work to publish to the broker. SQL is the queue; few messages are outstanding."""

from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from db.base import UtcTime, get_utc_now
from db.tables import FETCHED_PRIORITY, LIVE_PRIORITY, DeliveryBatch, Job, JobState

MAX_OUTSTANDING_MESSAGES = 2
"""Published jobs for each analysis, and published or leased batches for each destination."""

# Without these two, SQLite would sort the whole queue, and scan every row to find those not NULL.
_DUE_AT_UNINDEXED = func.coalesce(Job.due_at, Job.due_at)
_MIN_TIME = datetime(2000, 1, 1, tzinfo=UTC)

_NOW = bindparam("now", type_=UtcTime)
_SELECT_DUE_JOBS = (
    select(Job)
    .where(Job.state == JobState.QUEUED, Job.kind == bindparam("kind"))
    .where(Job.published_at.is_(None), _NOW >= _DUE_AT_UNINDEXED)
    .order_by(Job.priority, Job.id)
    .limit(MAX_OUTSTANDING_MESSAGES)
)
_SELECT_DUE_BATCHES = (
    select(DeliveryBatch)
    .where(DeliveryBatch.destination == bindparam("destination"))
    .where(
        DeliveryBatch.priority.in_((LIVE_PRIORITY, FETCHED_PRIORITY)), DeliveryBatch.due_at <= _NOW
    )
    .where(DeliveryBatch.published_at.is_(None), DeliveryBatch.attempt.is_(None))
    .order_by(DeliveryBatch.priority, DeliveryBatch.due_at)
    .limit(MAX_OUTSTANDING_MESSAGES)
)
_SELECT_PUBLISHED_JOBS = select(Job).where(Job.published_at > _MIN_TIME)
_SELECT_PUBLISHED_BATCHES = select(DeliveryBatch).where(DeliveryBatch.published_at > _MIN_TIME)
_SELECT_LEASED_BATCHES = select(DeliveryBatch).where(DeliveryBatch.lease_until > _MIN_TIME)


def list_jobs_to_publish(session: Session, analysis_name: str) -> Sequence[Job]:
    """Return the jobs of one analysis to publish now, by priority and then by age."""
    parameters = {"kind": analysis_name, "now": get_utc_now()}
    if not (due := session.scalars(_SELECT_DUE_JOBS, parameters).all()):
        return due
    outstanding_count = len(list_published_jobs(session, analysis_name))
    return due[: max(0, MAX_OUTSTANDING_MESSAGES - outstanding_count)]


def list_batches_to_publish(session: Session, destination: str) -> Sequence[DeliveryBatch]:
    """Return the batches for one destination to publish now, by priority and then by due time."""
    parameters = {"destination": destination, "now": get_utc_now()}
    if not (due := session.scalars(_SELECT_DUE_BATCHES, parameters).all()):
        return due
    outstanding = (*list_published_batches(session), *list_leased_batches(session))
    outstanding_count = sum(batch.destination == destination for batch in outstanding)
    return due[: max(0, MAX_OUTSTANDING_MESSAGES - outstanding_count)]


def list_published_jobs(session: Session, analysis_name: str) -> Sequence[Job]:
    """Return the jobs of one analysis that have a message in the broker."""
    return [job for job in session.scalars(_SELECT_PUBLISHED_JOBS) if job.kind == analysis_name]


def list_published_batches(session: Session) -> Sequence[DeliveryBatch]:
    """Return the batches that have a message in the broker."""
    return session.scalars(_SELECT_PUBLISHED_BATCHES).all()


def list_leased_batches(session: Session) -> Sequence[DeliveryBatch]:
    """Return the batches that a process has claimed, including those whose lease has expired."""
    return session.scalars(_SELECT_LEASED_BATCHES).all()
