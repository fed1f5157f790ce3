"""Searches jobs, for the command line and the console."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import ColumnElement, and_, false, or_, select
from sqlalchemy.orm import Session, joinedload, selectinload

from db.audit.events import Action
from db.audit.query import describe_terms
from db.database import Transaction
from db.job_models import build_model_condition
from db.tables import AnalysisInput, Delivery, DeliveryState, Job, JobState

_MAX_NAME_WORDS = 10
_STATES_BY_URGENCY = (
    DeliveryState.PARKED,
    DeliveryState.PENDING,
    DeliveryState.SENT,
    DeliveryState.SUPERSEDED,
)


@dataclass(frozen=True)
class JobFilter:
    """A job must meet every condition that is not None."""

    state: JobState | None = None
    kind: str | None = None
    text: str | None = None
    """A patient ID, accession number or study UID, or parts of a patient's name in any order."""
    model: str | None = None
    """A prefix of the SHA-256 of any model that ran in the job."""
    delivery: DeliveryState | None = None
    since: datetime | None = None
    until: datetime | None = None
    issuer: str | None = None
    """Issuer of Patient ID. "" matches images that name none, and None matches any."""

    def __str__(self) -> str:
        terms = {name: value for name, value in vars(self).items() if value}
        return describe_terms(terms | {"issuer": self.issuer}) or "all jobs"


def find_jobs(
    session: Session, job_filter: JobFilter, limit: int, before_id: int | None = None
) -> Sequence[Job]:
    """Return up to `limit` matching jobs, newest first, with inputs and deliveries loaded."""
    query = select(Job.id)
    if before_id:
        query = query.where(Job.id < before_id)
    if job_filter.state:
        query = query.where(Job.state == job_filter.state)
    if job_filter.kind:
        query = query.where(Job.kind == job_filter.kind)
    if text := job_filter.text:
        columns = AnalysisInput.patient_id, AnalysisInput.accession, AnalysisInput.study_uid
        exact = [column == text for column in columns]
        query = query.where(Job.input.has(or_(*exact, _build_name_condition(text))))
    if job_filter.issuer is not None:
        query = query.where(Job.input.has(AnalysisInput.issuer == job_filter.issuer))
    if job_filter.model:
        query = query.where(build_model_condition(job_filter.model))
    if job_filter.delivery == DeliveryState.SENT:  # nearly all are, so avoid the index
        query = query.where(Job.deliveries.any(Delivery.state + "" == job_filter.delivery))
    elif job_filter.delivery:
        query = query.where(
            Job.id.in_(select(Delivery.job_id).filter_by(state=job_filter.delivery))
        )
    if job_filter.since:
        query = query.where(Job.created_at >= job_filter.since)
    if job_filter.until:
        query = query.where(Job.created_at < job_filter.until)
    page = select(Job).where(Job.id.in_(query.order_by(Job.id.desc()).limit(limit)))
    loaded = page.options(joinedload(Job.input), selectinload(Job.deliveries))
    return session.scalars(loaded.order_by(Job.id.desc())).all()


def record_search(
    transaction: Transaction,
    job_filter: JobFilter,
    jobs: Sequence[Job],
    actor: str,
    peer: str = "",
) -> None:
    """Audit a search. A search by `text` is also recorded under each patient whom it found."""
    record = partial(transaction.record_event, Action.SEARCH, actor=actor, peer=peer)
    job_ids = ", ".join(str(job.id) for job in jobs) or "none"
    record(detail=f"{job_filter}. Jobs shown: {job_ids}")
    if not job_filter.text:
        return
    detail = f"found by {job_filter}"
    patients = {(job.input.patient_id, job.input.issuer) for job in jobs if job.input.patient_id}
    for patient_id, issuer in sorted(patients):
        record(patient_id=patient_id, issuer=issuer, detail=detail)
    for job in jobs:
        if not job.input.patient_id:
            record(job, detail=detail)


def get_delivery_state(job: Job) -> DeliveryState | None:
    """Return the most urgent state among the job's deliveries, or None if it has none."""
    states = {delivery.state for delivery in job.deliveries}
    return next((state for state in _STATES_BY_URGENCY if state in states), None)


def _build_name_condition(text: str) -> ColumnElement[bool]:
    def contains_word(word: str) -> ColumnElement[bool]:
        # SQLite ignores the case of ASCII letters only.
        cases = {word} if word.isascii() else {word, word.lower(), word.upper(), word.title()}
        return or_(*(AnalysisInput.patient_name.icontains(case, autoescape=True) for case in cases))

    words = re.findall(r"[^\s,^]+", text)[:_MAX_NAME_WORDS]
    return and_(*map(contains_word, words)) if words else false()
