"""The sweeper role: timeouts, expired leases and retention. Any number of sweepers may run."""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from functools import partial

from db import instances, recovery
from db.audit.events import NODE_ACTOR
from db.sweeping import list_stale_held_jobs
from db.tables import JobState
from worker.admin.retention import apply_retention, delete_orphaned_files
from worker.audit.forwarder import run_forwarder
from worker.config.policies import build_completion_timeouts, build_retry_policy
from worker.config.routing import compute_config_digest
from worker.messaging.broker import Broker
from worker.messaging.dispatcher import TaskDispatcher, reset_lost_publications
from worker.node import Node
from worker.periodic import log_and_suppress_errors, run_periodically
from worker.pipeline.backfill import backfill_clinical_context
from worker.pipeline.rejection import queue_due_rejections
from worker.pipeline.submission import reroute_and_queue_job


class _GracePeriod:
    """The time that workers get to renew their leases after a database outage."""

    def __init__(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._started_at = self._last_checked_at = time.monotonic()

    def has_elapsed(self) -> bool:
        """Call after every successful query. A long gap between calls restarts the period."""
        now = time.monotonic()
        if now - self._last_checked_at > self._duration_s:
            self._started_at = now
        self._last_checked_at = now
        return now - self._started_at > self._duration_s


def run_sweeper(node: Node, stop: threading.Event, on_ready: Callable[[], None]) -> None:
    """Run all periodic maintenance until `stop` is set."""
    timing, dispatcher = node.settings.timing, TaskDispatcher(node)
    interval = timedelta(seconds=min(1, timing.quiet_s / 2))
    cleanup_interval = timedelta(seconds=min(600, timing.leftovers_s))
    # Separate threads, so that an unresponsive broker or a slow disk blocks nothing else.
    with (
        run_forwarder(node) if node.settings.audit.repository else nullcontext(),
        Broker(node.settings) as broker,
        run_periodically(
            "checking queues", partial(reset_lost_publications, node.database, broker), interval * 2
        ),
        run_periodically(
            "writing rejection notes", partial(queue_due_rejections, node), interval * 2
        ),
        run_periodically(
            "deleting orphans", partial(delete_orphaned_files, node), cleanup_interval
        ),
        run_periodically("applying retention", partial(apply_retention, node), cleanup_interval),
        run_periodically(
            "backfilling clinical context",
            partial(backfill_clinical_context, node),
            cleanup_interval,
            run_at_start=True,
        ),
    ):
        on_ready()
        grace_period = _GracePeriod(timing.lease_s / 2)
        while not stop.is_set():
            with log_and_suppress_errors("sweeping"):
                queue_ready_jobs(node)
                if grace_period.has_elapsed():
                    recover_expired_leases(node)
            dispatcher.notify()
            stop.wait(interval.total_seconds())


def queue_ready_jobs(node: Node) -> None:
    """Queue jobs whose series is complete, and held jobs whose configuration has changed."""
    digest = compute_config_digest(node.settings, node.models)
    with node.database.read() as session:
        due_jobs = recovery.list_due_jobs(session, JobState.COLLECTING)
        if not due_jobs and not list_stale_held_jobs(session, digest):
            return
    with node.database.write() as transaction:
        for job in recovery.list_due_jobs(transaction, JobState.COLLECTING):
            instances.queue_if_complete(transaction, job, build_completion_timeouts(node.settings))
        for job in list_stale_held_jobs(transaction, digest):
            reroute_and_queue_job(
                node, transaction, job, "The settings or a model changed.", NODE_ACTOR
            )


def recover_expired_leases(node: Node) -> None:
    """Count a failed attempt for each job or delivery batch whose lease has expired."""
    with node.database.read() as session:
        if not recovery.list_expired_leases(session):
            return
    cause, max_attempts = "its worker stopped answering", node.settings.limits.attempts
    retry_policy = build_retry_policy(node.settings)
    with node.database.write() as transaction:
        for row in recovery.list_expired_leases(transaction):
            recovery.recover_after_crash(transaction, row, cause, max_attempts, retry_policy)
