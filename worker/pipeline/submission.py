"""Keeps the jobs of an input in line with its routing: one for each analysis and purpose."""

from collections.abc import Sequence

from db import instances, jobs
from db.database import Transaction
from db.job_key import JobKey
from db.tables import AnalysisInput, Job, JobState
from worker.config.policies import build_completion_timeouts
from worker.config.routing import compute_config_digest, route_input
from worker.node import Node


def ensure_collecting_jobs(
    node: Node, transaction: Transaction, input: AnalysisInput, keys: Sequence[JobKey], cause: str
) -> list[Job]:
    """Return a collecting job for each of `keys`, after the instances of `input` have changed.

    A job in a later state gets a new revision. Jobs with other keys are invalidated.
    """
    newest_jobs = _assign_unrouted_jobs(transaction, input, keys)
    for key, job in newest_jobs.items():
        if key not in keys:
            jobs.invalidate_job(transaction, job, cause)
    for key in keys:
        if key not in newest_jobs or newest_jobs[key].state != JobState.COLLECTING:
            config_digest = compute_config_digest(node.settings, node.models)
            newest_jobs[key] = jobs.submit_job(transaction, input, key, config_digest, cause)
    return [newest_jobs[key] for key in keys]


def reroute_and_queue_job(
    node: Node, transaction: Transaction, job: Job, cause: str, actor: str
) -> list[Job]:
    """Queue a collecting, held or failed job under the current settings.

    It is superseded if they no longer route its input to its analysis and purpose. Jobs that the
    input lacks are submitted. Return the jobs that remain or were submitted.
    """
    input, routing = job.input, route_input(node.settings, job.input)
    keys = routing.job_keys
    input.ignore_reason = routing.ignore_reason
    job.config_digest = compute_config_digest(node.settings, node.models)
    newest_jobs = _assign_unrouted_jobs(transaction, input, keys)
    if job.key not in keys:
        reason = routing.ignore_reason or "Its analyses or destinations have changed."
        jobs.supersede_job(transaction, job, reason)
    routed_jobs = []
    for key in keys:
        newest_job = newest_jobs.get(key)
        if newest_job is job:
            routed_jobs.append(job)
        elif not newest_job or (
            newest_job.state == JobState.SUPERSEDED and not newest_job.withdrawn_at
        ):
            routed_jobs.append(jobs.submit_job(transaction, input, key, job.config_digest, cause))
    for routed_job in routed_jobs:
        if routed_job.state == JobState.COLLECTING:
            instances.queue_if_complete(
                transaction, routed_job, build_completion_timeouts(node.settings)
            )
        else:
            jobs.queue_job(transaction, routed_job, cause, actor)
    return routed_jobs


def _assign_unrouted_jobs(
    transaction: Transaction, input: AnalysisInput, keys: Sequence[JobKey]
) -> dict[JobKey, Job]:
    """Give each job without an analysis the first of `keys` that it fits; return the newest."""
    newest_jobs = jobs.get_newest_jobs(transaction, input)
    for key in keys:
        if key not in newest_jobs and (
            unrouted_job := newest_jobs.pop(JobKey(None, key.purpose), None)
        ):
            unrouted_job.kind = key.analysis
            newest_jobs[key] = unrouted_job
    return newest_jobs
