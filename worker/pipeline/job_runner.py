"""Step 3: claims a job, runs it, and commits its results with their deliveries."""

import errno
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from db import jobs
from db.audit.events import NODE_ACTOR
from db.base import get_utc_now
from db.database import Transaction
from db.errors import DatabaseUnavailableError
from db.tables import HoldCause, Job, JobState, RequiredModel
from models.errors import InvalidBundleError, JobHeldError
from worker.analyses.runner import UnvalidatedModelError
from worker.config.log_setup import describe_error
from worker.config.routing import route_input
from worker.messaging.dispatcher import TaskDispatcher
from worker.node import Node, get_process_id
from worker.periodic import run_periodically
from worker.pipeline.job_analysis import (
    JobOutput,
    JobSpec,
    MissingModelError,
    RunnerCache,
    analyse_job,
)
from worker.pipeline.rejection import queue_due_rejections
from worker.pipeline.result_files import queue_deliveries
from worker.pipeline.submission import reroute_and_queue_job

log = logging.getLogger(__name__)
_OUTAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE)
_HOLD_CAUSES: dict[type[Exception], HoldCause] = {
    MissingModelError: HoldCause.MISSING_MODEL,
    UnvalidatedModelError: HoldCause.UNVALIDATED_MODEL,
    InvalidBundleError: HoldCause.INVALID_BUNDLE,
}


@dataclass(frozen=True)
class _Held:
    """The job cannot run until the settings or the active models change."""

    cause: HoldCause
    reason: str


@dataclass(frozen=True)
class _Interrupted:
    """A disk or database outage ended the attempt, which does not count towards the limit."""

    cause: str


@dataclass(frozen=True)
class _Failed:
    """An unexpected error ended the attempt, which counts towards `limits.attempts`."""

    cause: str


type _JobOutcome = JobOutput | _Held | _Interrupted | _Failed


def run_job(node: Node, runners: RunnerCache, dispatcher: TaskDispatcher, job_id: int) -> None:
    """Run one attempt of a job. Does nothing unless the job is queued."""
    attempt = jobs.JobAttempt(job_id, node.data_directory.generate_results_name(job_id))
    with node.database.write() as transaction:
        if _reroute_if_obsolete(node, transaction, job_id):
            transaction.after_commit(dispatcher.notify)
        job = jobs.claim_job(transaction, attempt, get_process_id(), node.lease_duration)
        if not job:
            return
        spec = JobSpec.from_job(node, transaction, job)
    dispatcher.notify()  # the claim has freed capacity in the analysis's queue

    renew_lease = partial(_renew_lease, node, attempt)
    with run_periodically("renewing a lease", renew_lease, node.lease_renewal_interval):
        with _enforce_timeout(node.settings.limits.task_s):
            outcome = _execute_job(node, runners, spec, attempt)
        commit = partial(_commit_outcome, node, attempt, spec)
        try:
            job = commit(outcome)
        except DatabaseUnavailableError as outage:
            job = node.database.retry_until_available(partial(commit, _Interrupted(str(outage))))
    queue_due_rejections(node, job.input_id)
    dispatcher.notify()  # the deliveries are due

    if job.directory == attempt.directory:  # this attempt's results were committed
        node.data_directory.clear_pending_marker(attempt.directory)
    else:
        node.data_directory.delete_path(attempt.directory)
    log.info("job %d is %s", job_id, job.state)


def _reroute_if_obsolete(node: Node, transaction: Transaction, job_id: int) -> bool:
    """Replace a queued job that the settings no longer ask for. Return whether it was replaced."""
    job = transaction.get(Job, job_id)
    if not job or job.state != JobState.QUEUED:
        return False
    if job.key in route_input(node.settings, job.input).job_keys:
        return False
    reroute_and_queue_job(node, transaction, job, "The settings have changed.", NODE_ACTOR)
    return True


@contextmanager
def _enforce_timeout(timeout_s: int) -> Iterator[None]:
    """An unhandled SIGALRM ends the process even inside native code; `serve` starts another."""
    signal.alarm(timeout_s)
    try:
        yield
    finally:
        signal.alarm(0)


def _execute_job(
    node: Node, runners: RunnerCache, spec: JobSpec, attempt: jobs.JobAttempt
) -> _JobOutcome:
    try:
        directory = node.data_directory.create_results_directory(attempt.directory)
        return analyse_job(node, runners, spec, directory)
    except (JobHeldError, InvalidBundleError) as error:
        return _Held(_HOLD_CAUSES.get(type(error), HoldCause.SETTINGS), str(error))
    except Exception as error:  # every attempt must end with an audit record
        log.exception("job %d", attempt.job_id)
        cause = describe_error(error)
        return _Interrupted(cause) if _is_outage(error) else _Failed(cause)


def _commit_outcome(
    node: Node, attempt: jobs.JobAttempt, spec: JobSpec, outcome: _JobOutcome
) -> Job:
    """Apply `outcome` if `attempt` still has the job, and return the job in either case."""
    with node.database.write() as transaction:
        if not (job := jobs.get_owned_job(transaction, attempt)):
            return jobs.get_job(transaction, attempt.job_id)
        match outcome:
            case JobOutput():
                _store_output(transaction, job, spec, outcome)
            case _Held(hold_cause, reason):
                jobs.hold_job(transaction, job, hold_cause, reason)
            case _Interrupted(cause):
                jobs.requeue_job(transaction, job, f"Interrupted: {cause}.")
            case _Failed(cause):
                jobs.fail_attempt(transaction, job, cause, node.settings.limits.attempts)
        return job


def _store_output(transaction: Transaction, job: Job, spec: JobSpec, output: JobOutput) -> None:
    job.findings, job.results = output.findings, output.results
    if output.cards:
        *required_cards, own_card = output.cards
        job.model_sha256, job.model_label = own_card.sha256, own_card.label
        job.required_models = [
            RequiredModel(analysis=card.kind, sha256=card.sha256, label=card.label)
            for card in required_cards
        ]
    jobs.finish_job(transaction, job, " ".join(output.decline_reasons))
    for destination in spec.destinations:
        queue_deliveries(transaction, job, destination)


def _renew_lease(node: Node, attempt: jobs.JobAttempt) -> None:
    with node.database.write() as transaction:
        if job := jobs.get_owned_job(transaction, attempt):
            job.due_at = get_utc_now() + node.lease_duration


def _is_outage(error: BaseException | None) -> bool:
    """Return whether `error`, or an error that it wraps, is a full or unavailable disk."""
    if isinstance(error, OSError) and error.errno in _OUTAGE_ERRNOS:
        return True
    return error is not None and _is_outage(error.__cause__ or error.__context__)
