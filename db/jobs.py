"""The state transitions of jobs. Each is audited in the transaction that makes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from db import deliveries
from db.audit.events import NODE_ACTOR, Action, AuditOutcome
from db.base import get_utc_now
from db.database import Transaction, compute_joint_digest
from db.errors import DatabaseError
from db.job_key import JobKey, Purpose
from db.tables import (
    FETCHED_PRIORITY,
    LIVE_PRIORITY,
    AnalysisInput,
    HoldCause,
    Job,
    JobState,
    Retrieval,
)

TRANSITIONS: dict[str, set[JobState]] = {
    JobState.COLLECTING: {JobState.QUEUED, JobState.HELD, JobState.SUPERSEDED},
    JobState.QUEUED: {JobState.RUNNING, JobState.SUPERSEDED},
    JobState.RUNNING: {
        JobState.DONE,
        JobState.DECLINED,
        JobState.HELD,
        JobState.FAILED,
        JobState.QUEUED,
        JobState.SUPERSEDED,
    },
    JobState.HELD: {JobState.QUEUED, JobState.SUPERSEDED},
    JobState.FAILED: {JobState.QUEUED, JobState.SUPERSEDED},
    JobState.DONE: {JobState.SUPERSEDED},
    JobState.DECLINED: {JobState.SUPERSEDED},
    JobState.SUPERSEDED: {JobState.SUPERSEDED},  # a replaced job can still be withdrawn
}
"""The states that a job in each state may enter."""

_UNROUTED_REASON = (
    "These images could show anything. Send them to the AE title that ends in _RCM or _DMS, "
    "or add a [[rules]] entry that says what they are."
)
_FAILURE_BACKOFF = timedelta(seconds=1)
_OUTAGE_BACKOFF = timedelta(seconds=5)
_SELECT_NEWEST = (
    select(Job).where(Job.input_id == bindparam("input_id"), Job.newest).order_by(Job.id)
)


class InvalidTransitionError(DatabaseError):
    """A change of state that `TRANSITIONS` does not list."""


@dataclass(frozen=True)
class JobAttempt:
    """A task's claim on a job. It lapses when the lease expires or the job is superseded."""

    job_id: int
    directory: str


def get_job(session: Session, job_id: int) -> Job:
    """Return the job with this id. Raises DatabaseError if there is none."""
    job = session.get(Job, job_id) if 0 < job_id < 2**63 else None
    if job is None:
        raise DatabaseError(f"there is no job {job_id}")
    return job


def get_newest_jobs(session: Session, input: AnalysisInput) -> dict[JobKey, Job]:
    """Return the latest revision for each analysis and purpose of `input`."""
    return {job.key: job for job in session.scalars(_SELECT_NEWEST, {"input_id": input.id})}


def list_job_ids(session: Session, state: JobState) -> list[int]:
    """Return the ids of all jobs in `state`, in ascending order."""
    return list(session.scalars(select(Job.id).filter_by(state=state).order_by(Job.id)))


def submit_job(
    transaction: Transaction,
    input: AnalysisInput,
    key: JobKey,
    config_digest: str,
    cause: str,
    extra_inputs: Sequence[AnalysisInput] = (),
) -> Job:
    """Create the next revision for `input` and `key`, in the state COLLECTING.

    The previous revision, if any, is superseded for `cause`, and the delivered results of all
    earlier revisions become due for rejection.
    """
    if previous := get_newest_jobs(transaction, input).get(key):
        supersede_job(transaction, previous, cause)
        previous.newest = False
        for earlier in input.jobs:
            if earlier.key == key and earlier.deliveries:
                earlier.rejection_due = True
    retrieval = transaction.get(Retrieval, input.series_uid)
    job = Job(
        input=input,
        extra_inputs=list(extra_inputs),
        kind=key.analysis,
        research=key.purpose is Purpose.RESEARCH,
        revision=previous.revision + 1 if previous else 1,
        config_digest=config_digest,
        priority=FETCHED_PRIORITY if retrieval and not retrieval.completed_at else LIVE_PRIORITY,
    )
    transaction.add(job)
    transaction.flush()
    return job


def supersede_job(transaction: Transaction, job: Job, cause: str) -> None:
    """Cancel the job's remaining work. A finished job with no unsent objects keeps its state."""
    cancelled_count = deliveries.cancel_deliveries(transaction, job.deliveries)
    if cancelled_count or job.state not in (JobState.DONE, JobState.DECLINED, JobState.SUPERSEDED):
        _set_state(job, JobState.SUPERSEDED, cause)
        transaction.record_event(Action.SUPERSEDE, job, detail=cause)


def invalidate_job(transaction: Transaction, job: Job, cause: str) -> None:
    """Supersede a job that gets no successor, and make its results due for rejection."""
    if job.state != JobState.SUPERSEDED:
        deliveries.cancel_deliveries(transaction, job.deliveries)
        _set_state(job, JobState.SUPERSEDED, cause)
        job.rejection_due = True
        transaction.record_event(Action.SUPERSEDE, job, detail=cause)


def withdraw_job(transaction: Transaction, job: Job) -> None:
    """Mark the job as withdrawn and its results as due for rejection. The caller audits this."""
    deliveries.cancel_deliveries(transaction, job.deliveries)
    _set_state(job, JobState.SUPERSEDED, "Withdrawn.")
    job.withdrawn_at, job.rejection_due = get_utc_now(), True


def queue_job(transaction: Transaction, job: Job, cause: str, actor: str = NODE_ACTOR) -> None:
    """Queue the job with a new allowance of attempts, or hold it if it has no analysis."""
    if job.kind is not None:
        _set_state(job, JobState.QUEUED)
        job.attempts, job.queued_at, job.finished_at = 0, get_utc_now(), None
        detail = job.incomplete_reason or cause
        transaction.record_event(Action.QUEUE, job, actor=actor, detail=detail)
    elif job.state != JobState.HELD:
        hold_job(transaction, job, HoldCause.UNROUTED, _UNROUTED_REASON)


def claim_job(
    transaction: Transaction, attempt: JobAttempt, owner: str, lease: timedelta
) -> Job | None:
    """Lease the job to `owner`. Return None if it is not queued, as after a repeated message."""
    job = transaction.get(Job, attempt.job_id)
    if job is None or job.state != JobState.QUEUED:
        return None
    _set_state(job, JobState.RUNNING)
    job.owner, job.directory, job.started_at = owner, attempt.directory, get_utc_now()
    job.due_at = job.started_at + lease
    transaction.record_event(Action.CLAIM, job, detail=f"attempt {job.attempts + 1} by {owner}")
    return job


def get_owned_job(session: Session, attempt: JobAttempt) -> Job | None:
    """Return the job if `attempt` is still its current one."""
    job = session.get_one(Job, attempt.job_id)
    return job if job.state == JobState.RUNNING and job.directory == attempt.directory else None


def finish_job(transaction: Transaction, job: Job, decline_reason: str) -> None:
    """End a job whose models, findings and results are set: done if it has any findings.

    Each model gets an audit record, so that a search for any of them finds the job.
    """
    directory = job.directory
    _set_state(job, JobState.DONE if job.findings else JobState.DECLINED, decline_reason)
    job.directory, job.finished_at = directory, get_utc_now()
    models = [(model.sha256, model.label) for model in job.required_models]
    for sha256, label in [*models, (job.model_sha256 or "", job.model_label)]:
        transaction.record_event(
            Action.ANALYSE if job.findings else Action.DECLINE,
            job,
            model_sha256=sha256,
            input_sha256=compute_joint_digest(image.sha256 for image in job.input.images),
            result_sha256=compute_joint_digest(result.sha256 for result in job.results),
            detail=" ".join(filter(None, [f"Revision {job.revision}.", label, decline_reason])),
        )


def hold_job(transaction: Transaction, job: Job, cause: HoldCause, reason: str) -> None:
    """Hold the job until the settings or the active models change."""
    _set_state(job, JobState.HELD, reason)
    job.hold_cause = cause
    transaction.record_event(Action.HOLD, job, detail=reason)


def requeue_job(transaction: Transaction, job: Job, cause: str) -> None:
    """Queue a running job again after an outage or a shutdown, without counting the attempt."""
    _set_state(job, JobState.QUEUED, cause)
    job.due_at += _OUTAGE_BACKOFF
    transaction.record_event(Action.QUEUE, job, outcome=AuditOutcome.FAILURE, detail=cause)


def fail_attempt(transaction: Transaction, job: Job, cause: str, max_attempts: int) -> None:
    """Count a failed attempt of a running job. Queue it again, or fail it at `max_attempts`."""
    job.attempts += 1
    reason = f"Attempt {job.attempts} of {max_attempts} failed: {cause}."
    is_last = job.attempts >= max_attempts
    _set_state(job, JobState.FAILED if is_last else JobState.QUEUED, reason)
    job.due_at += _FAILURE_BACKOFF
    action = Action.FAIL if is_last else Action.QUEUE
    transaction.record_event(action, job, outcome=AuditOutcome.FAILURE, detail=reason)


def _set_state(job: Job, state: JobState, reason: str = "") -> None:
    if state not in TRANSITIONS[job.state]:
        raise InvalidTransitionError(f"job {job.id} is {job.state}, and cannot become {state}")
    if job.state == JobState.RUNNING:
        job.directory = None
    job.state, job.reason, job.due_at = state, reason, get_utc_now()
    job.published_at = job.owner = job.hold_cause = None
