"""/healthz, /readyz and /metrics. They hold no patient data and need no login."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from db.audit import forwarding_cursor, query
from db.base import get_utc_now
from db.errors import DatabaseUnavailableError
from db.health import get_health
from db.recovery import get_oldest_due_time
from worker.analyses.registry import ANALYSES
from worker.messaging.broker import DELIVERY_QUEUE, Broker, BrokerUnavailableError
from worker.node import Node
from worker.process_roles import list_required_roles
from worker.storage.liveness import find_missing_roles


def create_monitoring_router(node: Node) -> APIRouter:
    """Build the three endpoints for `node`."""
    router = APIRouter(default_response_class=PlainTextResponse)

    @router.get("/healthz")
    def check_liveness() -> str:
        return "ok\n"

    @router.get("/readyz")
    def check_readiness(response: Response) -> str:
        if errors := list_readiness_errors(node):
            response.status_code = HTTPStatus.SERVICE_UNAVAILABLE
        return "\n".join(errors or ["ok"]) + "\n"

    @router.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(_NodeCollector(node)), media_type=CONTENT_TYPE_LATEST)

    return router


def list_readiness_errors(node: Node) -> list[str]:
    """Check the audit key, database, broker and disk, and return a message for each failure."""
    errors = []
    try:
        if not node.database.has_key():
            errors.append("the audit key is missing or wrong")
    except DatabaseUnavailableError:
        errors.append("the database is unavailable")
    try:
        with Broker(node.settings) as broker:
            broker.get_queue_length(DELIVERY_QUEUE)
    except BrokerUnavailableError:
        errors.append("the broker is unavailable")
    if node.data_directory.get_free_bytes() < node.settings.limits.free_disk_mb * 10**6:
        errors.append("the disk is nearly full")
    return errors


class _NodeCollector:
    """A Prometheus collector that queries the database at each scrape."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def collect(self) -> Iterator[Metric]:
        node = self._node
        with node.database.read() as session:
            health = get_health(session)
            oldest_due_time = get_oldest_due_time(session)
            failure_counts = query.count_failures(session)
            audit_backlog = forwarding_cursor.count_backlog(session)
            missing_roles = find_missing_roles(session, node.data_directory.root)
        running = {role: int(role not in missing_roles) for role in list_required_roles()}
        depths = {name: health.queued.get(name, 0) for name in ANALYSES}
        zeros = {destination.name: 0.0 for destination in node.settings.destinations}
        pending, parked, failing_s = dict(zeros), dict(zeros), dict(zeros)
        for destination in health.destinations:
            pending[destination.name] = destination.pending
            parked[destination.name] = destination.parked
            if destination.failing_since:
                failing_s[destination.name] = _compute_age_s(destination.failing_since)
        for name, documentation, label, values in (
            ("role_running", "Whether any process performs the role.", "role", running),
            ("jobs", "Jobs in each state.", "state", health.jobs),
            ("queue_depth", "Jobs waiting for a worker.", "queue", depths),
            ("stage_seconds", "Median over recent jobs.", "stage", health.stage_s),
            ("deliveries_pending", "Objects waiting to be sent.", "destination", pending),
            ("deliveries_parked", "Objects that are no longer retried.", "destination", parked),
            ("failing_seconds", "How long sending has failed.", "destination", failing_s),
        ):
            gauge = GaugeMetricFamily(f"dermnode_{name}", documentation, labels=[label])
            yield _add_samples(gauge, values)
        counter = CounterMetricFamily("dermnode_failures", "Audited failures.", labels=["action"])
        yield _add_samples(counter, failure_counts)
        for name, documentation, since in (
            ("oldest_job_age", "Wait of the oldest queued job.", health.oldest_queued_at),
            ("sweep_overdue", "How long a job has waited for a sweeper.", oldest_due_time),
        ):
            age_s = _compute_age_s(since) if since else 0
            yield GaugeMetricFamily(f"dermnode_{name}_seconds", documentation, age_s)
        free_bytes = node.data_directory.get_free_bytes()
        yield GaugeMetricFamily("dermnode_disk_free_bytes", "In the data directory.", free_bytes)
        if node.settings.audit.repository:
            yield GaugeMetricFamily("dermnode_audit_backlog", "Unforwarded records.", audit_backlog)


def _compute_age_s(time: datetime) -> float:
    return (get_utc_now() - time).total_seconds()


def _add_samples(
    family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float]
) -> Metric:
    for label_value, value in values.items():
        family.add_metric([str(label_value)], value)
    return family
