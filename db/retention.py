"""Selects the inputs whose files may be deleted, and updates their rows."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from db import deliveries, jobs, rejections
from db.annotations import remove_annotations
from db.audit.events import Action
from db.base import get_utc_now
from db.database import Transaction, compute_joint_digest
from db.instances import SERIES_KEY
from db.tables import AnalysisInput, Instance, Job, JobState, ResultInstance

_PAGE_SIZE = 100


def list_inputs_older_than(
    session: Session, cutoff: datetime, after_id: int
) -> Sequence[AnalysisInput]:
    """Return the next page of inputs that were received before `cutoff` and still have files."""
    expired = select(AnalysisInput).where(
        AnalysisInput.removed_at.is_(None), AnalysisInput.received_at < cutoff
    )
    return session.scalars(
        expired.where(AnalysisInput.id > after_id).order_by(AnalysisInput.id).limit(_PAGE_SIZE)
    ).all()


def list_removable_series(
    session: Session, input: AnalysisInput, cutoff: datetime
) -> Sequence[AnalysisInput]:
    """Return all inputs of the series of `input`, or none if any must be retained."""
    key = {name: getattr(input, name) for name in SERIES_KEY}
    series = session.scalars(select(AnalysisInput).filter_by(**key, removed_at=None)).all()
    return series if all(_is_removable(member, cutoff) for member in series) else []


def list_input_files(input: AnalysisInput) -> list[str]:
    """Return the relative paths of the input's images and result directories."""
    paths = [instance.path for instance in input.instances] + [job.directory for job in input.jobs]
    return [path for path in paths if path]


def remove_input(transaction: Transaction, input: AnalysisInput, cause: str, actor: str) -> None:
    """Clear the input's file references. Jobs, measurements and audit records stay.

    Unsent rejection notes lose their files too, and become due to be written again.
    """
    rejections.reissue_unsent_notes(transaction, input)
    for job in input.jobs:
        jobs.supersede_job(transaction, job, cause)
        job.directory = None
        for result in job.results:
            result.path = None
    for batch in input.delivery_batches:
        deliveries.cancel_deliveries(transaction, batch.deliveries)
    for instance in input.instances:
        instance.path = None
    input.removed_at, input.retain_for_training = get_utc_now(), False
    remove_annotations(transaction, input)
    transaction.record_event(
        Action.REMOVE,
        input.jobs[-1] if input.jobs else input,
        actor=actor,
        input_sha256=compute_joint_digest(image.sha256 for image in input.images),
        detail=f"{len(input.images)} images. {cause}",
    )


def purge_input(transaction: Transaction, input: AnalysisInput, cause: str, actor: str) -> None:
    """Like `remove_input`, but the same instances are accepted again, not as duplicates."""
    remove_input(transaction, input, cause, actor)
    for instance in input.instances:
        instance.replaced = True


def list_patient_inputs(
    session: Session, patient_id: str, issuer: str | None
) -> Sequence[AnalysisInput]:
    """Return the patient's inputs that still have files. An `issuer` of None matches any."""
    query = (
        select(AnalysisInput)
        .filter_by(patient_id=patient_id, removed_at=None)
        .order_by(AnalysisInput.id)
    )
    return session.scalars(query if issuer is None else query.filter_by(issuer=issuer)).all()


def count_unsent(input: AnalysisInput) -> int:
    """Return the number of the input's pending and parked deliveries."""
    return sum(len(deliveries.filter_unsent(batch.deliveries)) for batch in input.delivery_batches)


def is_referenced(session: Session, path: str) -> bool:
    """Return whether a row references the file or directory at the relative `path`."""
    queries = (
        select(Instance.id).filter_by(path=path),
        select(Job.id).filter_by(directory=path),
        select(ResultInstance.id).filter_by(path=path),
    )
    return any(session.scalar(query.limit(1)) for query in queries)


def is_being_written(session: Session, path: str) -> bool:
    """Return whether `path` is the output directory of a running job."""
    return bool(session.scalar(select(Job.id).filter_by(directory=path, state=JobState.RUNNING)))


def _is_removable(input: AnalysisInput, cutoff: datetime) -> bool:
    if input.retain_for_training or input.needs_backfill:
        return False
    if input.received_at >= cutoff or count_unsent(input):
        return False
    return bool(input.ignore_reason) or all(
        job.delivered_at or (job.kind is None and job.state == JobState.HELD)
        for job in input.jobs
        if job.newest and (job.state != JobState.SUPERSEDED or job.withdrawn_at)
    )
