"""The conditions that the overview reports to an operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from db.audit import query
from db.audit.events import Action, AuditOutcome
from db.base import get_utc_now
from db.daily_statistics import count_held_jobs
from db.health import Health, find_refusals
from db.session import Session
from db.tables import HoldCause, JobState
from worker.analyses.registry import ANALYSES
from worker.console.routes.annotations import ANNOTATED_ANALYSIS
from worker.console.routes.monitoring import list_readiness_errors
from worker.console.templating import format_duration, format_sentence
from worker.node import Node
from worker.process_roles import ProcessRole
from worker.storage.liveness import find_missing_roles
from worker.text.number_formatting import format_count

_MAX_ALERTS_PER_TYPE = 5
_MAX_QUEUE_WAIT = timedelta(minutes=15)
_REFUSAL_WINDOW = timedelta(hours=24)
_DOCTOR_ADVICE = "Run “dermnode doctor” where the node runs."
_MISSING_ROLE_EFFECTS: dict[str, tuple[str, str]] = {
    ProcessRole.RECEIVER: ("receiver", "Senders cannot connect."),
    ProcessRole.DELIVERY: ("delivery worker", "Results are not sent."),
    ProcessRole.SWEEPER: ("sweeper", "Stacks are not queued, and failures are not retried."),
}


@dataclass(frozen=True)
class Alert:
    """One condition that needs attention."""

    heading: str
    advice: str
    jobs_url: str = ""
    """The list of the affected jobs."""
    is_error: bool = True
    """False for a warning."""
    needs_annotations: bool = False


def list_alerts(
    node: Node,
    session: Session,
    health: Health,
    echo_errors: Mapping[str, str],
    alarms_since: datetime,
) -> list[Alert]:
    """Return all current alerts. `echo_errors` is by the name of the destination."""
    return [
        *_find_audit_alerts(session, alarms_since),
        *_find_role_alerts(node, session),
        *(
            Alert(f"{name} is unreachable", f"{format_sentence(error)} {_DOCTOR_ADVICE}")
            for name, error in echo_errors.items()
        ),
        *(Alert(error.capitalize(), _DOCTOR_ADVICE) for error in list_readiness_errors(node)),
        *_find_delivery_alerts(node, health),
        *_find_job_alerts(session, health),
    ]


def _find_audit_alerts(session: Session, alarms_since: datetime) -> Iterator[Alert]:
    """Yield the latest alarm, the refused senders, and the latest backup if it failed."""
    alarm_filter = query.AuditFilter(action=Action.ALARM, since=alarms_since)
    for record in query.get_page(session, alarm_filter, size=1).records:
        heading = f"The audit trail raised an alarm on {record.time:%Y-%m-%d}"
        yield Alert(heading, f"{format_sentence(record.detail)} Run “dermnode audit verify”.")
    refusals = find_refusals(session, get_utc_now() - _REFUSAL_WINDOW, _MAX_ALERTS_PER_TYPE)
    for record, count in refusals:
        yield Alert(
            f"Sender {record.peer} was refused {format_count(count, 'time')} in the last 24 hours",
            f"{format_sentence(record.detail)} See “dermnode audit list --action refuse”.",
        )
    for record in query.get_page(session, query.AuditFilter(action=Action.BACKUP), size=1).records:
        if record.outcome == AuditOutcome.FAILURE:
            heading = f"The backup of {record.time:%Y-%m-%d} reported an error"
            yield Alert(heading, format_sentence(f"Backup {record.detail}"))


def _find_role_alerts(node: Node, session: Session) -> Iterator[Alert]:
    for role in find_missing_roles(session, node.data_directory.root):
        if analysis := ANALYSES.get(role):
            name = f"{role} worker"
            effect = f"{analysis.modality.plural_noun.capitalize()} are not analysed."
        else:
            name, effect = _MISSING_ROLE_EFFECTS[role]
        yield Alert(f"No {name} is running", f"{effect} Run “dermnode serve --role {role}”.")


def _find_delivery_alerts(node: Node, health: Health) -> Iterator[Alert]:
    for backlog in health.destinations:
        name = backlog.name
        if backlog.failing_since:
            duration = format_duration(get_utc_now() - backlog.failing_since)
            heading = f"Sending to {name} has failed for {duration}"
            advice = "Nothing is lost, and the node keeps trying."
            yield Alert(heading, advice, "/jobs?delivery=pending")
        if backlog.parked:
            heading = f"{format_count(backlog.parked, 'object')} could not be delivered to {name}"
            advice = "Remove the cause that the job's page gives, then retry."
            yield Alert(heading, advice, "/jobs?delivery=parked")
        destination = node.settings.get_destination(name)
        if backlog.pending and (destination is None or destination.paused):
            heading = f"{format_count(backlog.pending, 'object')} waiting for {name}"
            advice = f"It is {'paused' if destination else 'no longer'} in the settings."
            yield Alert(heading, advice, "/jobs?delivery=pending", is_error=False)


def _find_job_alerts(session: Session, health: Health) -> Iterator[Alert]:
    now = get_utc_now()
    if (queue_wait := now - (health.oldest_queued_at or now)) > _MAX_QUEUE_WAIT:
        heading = f"A job has waited for {format_duration(queue_wait)}"
        yield Alert(heading, "The workers are behind, or none is running.", "/jobs?state=queued")
    if failed_count := health.jobs[JobState.FAILED]:
        advice = "Each job's page gives the cause, and lets an admin analyse it again."
        yield Alert(f"{format_count(failed_count, 'job')} failed", advice, "/jobs?state=failed")
    for group in count_held_jobs(session, _MAX_ALERTS_PER_TYPE):
        yield Alert(
            f"{format_count(group.job_count, 'job')} held",
            group.reason,
            "/jobs?state=held",
            is_error=False,
            needs_annotations=(
                group.hold_cause == HoldCause.UNVALIDATED_MODEL and group.kind == ANNOTATED_ANALYSIS
            ),
        )
