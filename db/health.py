"""The node's health, from SQL alone, so that it is the same on every host."""

from dataclasses import dataclass
from datetime import datetime
from statistics import median

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session, aliased

from db.audit.events import Action
from db.audit.tables import AuditRecord
from db.deliveries import UNSENT_STATES
from db.tables import Delivery, DeliveryBatch, DeliveryState, Job, JobState

RECENT_JOBS = 200
ASSOCIATION_REJECTED = "Association rejected"
"""The released prefix of the audit detail of a rejected association. Never reword it."""


@dataclass(frozen=True)
class DestinationHealth:
    """The unsent deliveries of one destination."""

    name: str
    pending: int
    parked: int
    failing_since: datetime | None


@dataclass(frozen=True)
class Health:
    """A snapshot of the queues and deliveries."""

    jobs: dict[JobState, int]
    queued: dict[str, int]
    """By analysis."""
    oldest_queued_at: datetime | None
    destinations: list[DestinationHealth]
    """Those with anything pending or parked."""
    stage_s: dict[str, float]
    """The median time that recent jobs spent collecting, queued, running and being delivered."""


def get_health(session: Session) -> Health:
    """Return the current job counts, backlogs and stage times."""
    counts = dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())
    queues = session.execute(
        select(Job.kind, func.count(), func.min(Job.queued_at))
        .filter_by(state=JobState.QUEUED)
        .group_by(Job.kind)
    ).all()
    return Health(
        jobs={state: counts.get(state, 0) for state in JobState},
        queued={str(analysis_name): count for analysis_name, count, _ in queues},
        oldest_queued_at=min((oldest for *_, oldest in queues if oldest), default=None),
        destinations=_list_destination_health(session),
        stage_s=_compute_stage_times(session),
    )


def find_refusals(session: Session, since: datetime, limit: int) -> list[tuple[AuditRecord, int]]:
    """Return each sender's latest refusal and its number of refusals, newest first.

    Rejected associations are omitted once the sender has been admitted. Refused instances are
    not, since a sender that continues with the next instance has still lost those.
    """
    later = aliased(AuditRecord)
    was_admitted = (
        select(later.id)
        .where(later.peer == AuditRecord.peer, later.time > AuditRecord.time)
        .where(later.action.in_((Action.RECEIVE, Action.DUPLICATE, Action.IGNORE)))
        .exists()
    )
    latest = (
        select(func.max(AuditRecord.id).label("id"), func.count().label("refusal_count"))
        .where(AuditRecord.action == Action.REFUSE, AuditRecord.time >= since)
        .where(or_(~AuditRecord.detail.startswith(ASSOCIATION_REJECTED), ~was_admitted))
        .group_by(AuditRecord.peer)
        .subquery()
    )
    query = select(AuditRecord, latest.c.refusal_count).join(latest, latest.c.id == AuditRecord.id)
    rows = session.execute(query.order_by(AuditRecord.id.desc()).limit(limit))
    return [(record, refusal_count) for record, refusal_count in rows]


def _list_destination_health(session: Session) -> list[DestinationHealth]:
    rows = session.execute(
        select(
            DeliveryBatch.destination,
            func.count().filter(Delivery.state == DeliveryState.PENDING),
            func.count().filter(Delivery.state == DeliveryState.PARKED),
            func.min(DeliveryBatch.failing_since),
        )
        .join_from(Delivery, DeliveryBatch)
        .where(Delivery.state.in_(UNSENT_STATES))
        .group_by(DeliveryBatch.destination)
    )
    return [DestinationHealth(*row) for row in rows]


def _compute_stage_times(session: Session) -> dict[str, float]:
    timestamps = Job.created_at, Job.queued_at, Job.started_at, Job.finished_at, Job.delivered_at
    recent = session.execute(select(*timestamps).order_by(Job.id.desc()).limit(RECENT_JOBS)).all()
    medians = {}
    for index, stage in enumerate(("collecting", "queued", "running", "delivering")):
        spans = [(row[index], row[index + 1]) for row in recent]
        seconds = [(end - start).total_seconds() for start, end in spans if start and end]
        if seconds := [span for span in seconds if span >= 0]:
            medians[stage] = median(seconds)
    return medians
