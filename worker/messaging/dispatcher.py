"""Publishing due jobs and delivery batches to the broker, without blocking the caller."""

import logging
import threading
from collections.abc import Sequence
from datetime import timedelta

from db import dispatch
from db.base import get_utc_now
from db.database import Database
from db.session import Session
from db.tables import DeliveryBatch, Job
from worker.analyses.registry import ANALYSES
from worker.messaging.broker import DELIVERY_QUEUE, Broker
from worker.node import Node
from worker.periodic import log_and_suppress_errors

log = logging.getLogger(__name__)
_CLAIM_TIMEOUT = timedelta(seconds=3)


class TaskDispatcher:
    """A thread that, when notified, publishes the ID of each due row to that row's queue."""

    def __init__(self, node: Node) -> None:
        self._database = node.database
        self._destination_names = [
            destination.name for destination in node.settings.destinations if not destination.paused
        ]
        self._broker = Broker(node.settings)
        self._broker.warm_up()
        self._notified = threading.Event()
        threading.Thread(target=self._run_loop, daemon=True, name="dispatcher").start()

    def notify(self) -> None:
        """Wake the thread. Call after a commit that made a row due, or freed queue capacity."""
        self._notified.set()

    def _run_loop(self) -> None:
        while self._notified.wait():
            self._notified.clear()
            with log_and_suppress_errors("publishing tasks"):
                self._publish_due_tasks()

    def _publish_due_tasks(self) -> None:
        with self._database.read() as session:
            if not self._list_due_tasks(session):
                return
        with self._database.write() as transaction:
            tasks = self._list_due_tasks(transaction)
            for _, row in tasks:
                row.published_at = get_utc_now()
        for queue, row in tasks:
            self._broker.publish_task(queue, row.id)

    def _list_due_tasks(self, session: Session) -> list[tuple[str, Job | DeliveryBatch]]:
        tasks: list[tuple[str, Job | DeliveryBatch]] = []
        for name in self._destination_names:
            tasks += [
                (DELIVERY_QUEUE, batch) for batch in dispatch.list_batches_to_publish(session, name)
            ]
        for name in ANALYSES:
            tasks += [(name, job) for job in dispatch.list_jobs_to_publish(session, name)]
        return tasks


def reset_lost_publications(database: Database, broker: Broker) -> None:
    """Mark unclaimed rows as unpublished if their queue has fewer messages than SQL expects."""
    for queue in (*ANALYSES, DELIVERY_QUEUE):
        with database.read() as session:
            rows = _list_published_rows(session, queue)
        if any(map(_is_overdue, rows)) and broker.get_queue_length(queue) < len(rows):
            log.info("the %s queue has lost messages; publishing its tasks again", queue)
            with database.write() as transaction:
                for row in filter(_is_overdue, _list_published_rows(transaction, queue)):
                    row.published_at = None


def _list_published_rows(session: Session, queue: str) -> Sequence[Job | DeliveryBatch]:
    if queue == DELIVERY_QUEUE:
        return dispatch.list_published_batches(session)
    return dispatch.list_published_jobs(session, queue)


def _is_overdue(row: Job | DeliveryBatch) -> bool:
    return row.published_at is not None and row.published_at < get_utc_now() - _CLAIM_TIMEOUT
