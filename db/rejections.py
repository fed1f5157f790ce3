"""Which results of a withdrawn or replaced job a destination may hold, and their rejection notes.

A transaction only sets `Job.rejection_due`. The notes are written afterwards, outside the write
lock, and are delivered as results of the job that they reject.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from db import deliveries
from db.database import Transaction
from db.tables import (
    AnalysisInput,
    Delivery,
    DeliveryBatch,
    DeliveryState,
    Job,
    JobState,
    ResultInstance,
)

_IN_PROGRESS = (JobState.COLLECTING, JobState.QUEUED, JobState.RUNNING)
_SELECT_DUE = select(Job).where(Job.rejection_due == true()).order_by(Job.id)


@dataclass(frozen=True)
class Exposure:
    """The obsolete results of one job at one destination."""

    batch: DeliveryBatch
    results: list[ResultInstance]
    """Those that the destination holds, or may hold."""
    in_transfer: bool
    """Whether a delivery attempt that is still running may add to `results`."""
    note: Delivery | None
    """The delivery of their rejection note, unless there is none or it was cancelled."""


def find_exposures(job: Job) -> list[Exposure]:
    """Return one exposure for each destination that may hold results of `job`.

    An object whose SOP Instance UID a current job also uses is not obsolete, and is left out.
    """
    current_uids = {
        result.sop_uid
        for other in job.input.jobs
        if other is not job and other.is_current
        for result in other.results
    }
    obsolete: dict[DeliveryBatch, list[Delivery]] = defaultdict(list)
    notes: dict[DeliveryBatch, Delivery] = {}
    for delivery in job.deliveries:
        if delivery.role != deliveries.REJECTION_ROLE:
            if delivery.file.sop_uid not in current_uids:
                obsolete[delivery.batch].append(delivery)
        elif delivery.state != DeliveryState.SUPERSEDED:
            notes[delivery.batch] = delivery
    exposures = []
    for batch, group in obsolete.items():
        results = [
            delivery.result for delivery in group if delivery.result and delivery.possibly_delivered
        ]
        in_transfer = batch.attempt is not None and len(results) < len(group)
        if results or in_transfer:
            exposures.append(Exposure(batch, results, in_transfer, notes.get(batch)))
    return exposures


def find_due_jobs(session: Session, input_id: int | None = None) -> Sequence[Job]:
    """Return the jobs whose notes can be written now; with `input_id`, only that input's.

    A replaced job waits until its successor has ended, so that the notes follow the new results.
    """
    query = _SELECT_DUE if input_id is None else _SELECT_DUE.where(Job.input_id == input_id)
    return [
        job
        for job in session.scalars(query).all()
        if job.withdrawn_at
        or not any(other.key == job.key and other.state in _IN_PROGRESS for other in job.input.jobs)
    ]


def reissue_unsent_notes(transaction: Transaction, input: AnalysisInput) -> None:
    """Cancel the unsent notes of `input`, and make their jobs due for new ones."""
    for job in input.jobs:
        notes = [
            delivery for delivery in job.deliveries if delivery.role == deliveries.REJECTION_ROLE
        ]
        if deliveries.cancel_deliveries(transaction, notes, include_rejections=True):
            job.rejection_due = True
