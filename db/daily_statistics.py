"""Daily volume and turnaround, and the causes of held jobs, for the console's overview."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.base import get_utc_now
from db.health import RECENT_JOBS
from db.tables import Job, JobState


@dataclass(frozen=True)
class DailyStatistics:
    """The jobs created on one UTC day."""

    start: datetime
    jobs: int
    turnaround_s: float | None
    """From first image to delivery: the median of those delivered among the day's latest jobs."""


def get_daily_statistics(session: Session, day_count: int) -> list[DailyStatistics]:
    """Return the statistics of the last `day_count` UTC days, ending with today."""
    today = get_utc_now().replace(hour=0, minute=0, second=0, microsecond=0)
    return [
        _compute_day_statistics(session, today - timedelta(days=age))
        for age in reversed(range(day_count))
    ]


class HeldJobs(NamedTuple):
    """The held jobs of one analysis that share a reason."""

    reason: str
    hold_cause: str | None
    kind: str | None
    job_count: int


def count_held_jobs(session: Session, limit: int) -> list[HeldJobs]:
    """Return the `limit` largest groups of held jobs, largest first."""
    columns = Job.reason, Job.hold_cause, Job.kind
    groups = select(*columns, func.count()).filter_by(state=JobState.HELD).group_by(*columns)
    rows = session.execute(groups.order_by(func.count().desc()).limit(limit))
    return [HeldJobs(*row) for row in rows]


def _compute_day_statistics(session: Session, start: datetime) -> DailyStatistics:
    is_within_day = Job.created_at >= start, Job.created_at < start + timedelta(days=1)
    jobs = session.execute(select(func.count()).where(*is_within_day)).scalar_one()
    latest = (
        select(Job.created_at, Job.delivered_at)
        .where(*is_within_day)
        .order_by(Job.created_at.desc())
    )
    spans = session.execute(latest.limit(RECENT_JOBS))
    seconds = [(end - begin).total_seconds() for begin, end in spans if end]
    return DailyStatistics(start, jobs, median(seconds) if seconds else None)
