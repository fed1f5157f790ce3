"""Queries on audit records, ordered by time. `worker.audit.search` audits their use."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, asc, desc, false, func, or_, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from db.audit.events import NODE_ACTOR, Action, AuditOutcome
from db.audit.tables import AuditRecord, normalise_peer, sanitise_text
from db.database import Database
from db.job_models import find_model_label

_BATCH_SIZE = 1000
_COMMON_VALUES = (Action.RECEIVE, AuditOutcome.SUCCESS, NODE_ACTOR)
"""Values that most records have."""
_MONITORED_ACTIONS = (
    Action.REFUSE,
    Action.FAIL,
    Action.DELIVER,
    Action.PARK,
    Action.LOGIN,
    Action.ALARM,
)
"""Counted from zero, so that a monitor sees their first failure as an increase."""
_QUERY_ACTIONS = (Action.READ_AUDIT, Action.EXPORT_AUDIT, Action.FETCH)
"""These record a patient ID as a user entered it, possibly without its issuer."""


@dataclass(frozen=True)
class AuditFilter:
    """A record must meet every condition that is given."""

    patient: str = ""
    """The patient ID."""
    issuer: str | None = None
    """Of `patient`. "" is a patient whose images name no issuer, and None is any issuer."""
    accession: str = ""
    study: str = ""
    job: int | None = None
    sender: str = ""
    """Any peer: an AE title, AET@ADDRESS, a destination's name or a browser's address."""
    actor: str = ""
    model: str = ""
    """A model's name, its name and version, its label, or the beginning of its hash."""
    action: Action | None = None
    outcome: AuditOutcome | None = None
    since: datetime | None = None
    until: datetime | None = None
    """Exclusive."""

    def __str__(self) -> str:
        return describe_terms(vars(self)) or "all records"


def describe_terms(terms: Mapping[str, object]) -> str:
    """Describe the fields of a filter that are set, such as "patient 4711, no issuer"."""
    phrases = []
    for name, value in terms.items():
        if isinstance(value, datetime):
            phrases.append(f"{name} {value:%Y-%m-%d %H:%M:%S %Z}")
        elif value not in (None, ""):
            phrases.append(f"{name} {value}")
        elif (name, value) == ("issuer", ""):
            phrases.append("no issuer")
    return ", ".join(phrases)


@dataclass(frozen=True)
class RecordPage:
    """One page of a keyset pagination."""

    records: list[AuditRecord]
    """Newest first."""
    next_before: int | None
    """The `before` of the next page, if there is one."""


def get_page(
    session: Session, query_filter: AuditFilter, before: int | None = None, size: int = 50
) -> RecordPage:
    """Return the newest `size` matching records that precede record number `before`."""
    query = _build_query(session, query_filter, desc)
    if before is not None:
        boundary = session.get(AuditRecord, before)
        if boundary is None:
            return RecordPage([], None)
        query = query.where(
            AuditRecord.time <= boundary.time,
            or_(AuditRecord.time < boundary.time, AuditRecord.id < boundary.id),
        )
    records = list(session.scalars(query.limit(size + 1)))
    return RecordPage(records[:size], records[size - 1].id if len(records) > size else None)


def stream_records(database: Database, query_filter: AuditFilter) -> Iterator[AuditRecord]:
    """Yield all matching records so far, oldest first, in a short transaction per batch."""
    with database.read() as session:
        newest_id = session.scalar(select(func.max(AuditRecord.id))) or 0
        # `+ 0` stops the query planner from choosing the primary key index.
        query = _build_query(session, query_filter, asc).where(AuditRecord.id + 0 <= newest_id)
    next_query = query = query.limit(_BATCH_SIZE)
    while True:
        with database.read() as session:
            records = session.scalars(next_query).all()
        yield from records
        if len(records) < _BATCH_SIZE:
            return
        boundary = records[-1]
        next_query = query.where(
            AuditRecord.time >= boundary.time,
            or_(AuditRecord.time > boundary.time, AuditRecord.id > boundary.id),
        )


def count_failures(session: Session) -> dict[Action, int]:
    """Return the total number of failure records of each action."""
    failures = select(AuditRecord.action, func.count()).filter_by(outcome=AuditOutcome.FAILURE)
    counts = dict(session.execute(failures.group_by(AuditRecord.action)).all())
    return {
        action: counts.get(action, 0)
        for action in Action
        if action in (*_MONITORED_ACTIONS, *counts)
    }


def get_latest_settings_digest(session: Session) -> str:
    """Return the digest in the newest `settings` record, or "" if there is none."""
    digests = select(AuditRecord.input_sha256).filter_by(action=Action.SETTINGS)
    return session.scalar(digests.order_by(AuditRecord.id.desc()).limit(1)) or ""


def find_issuers(session: Session, patient_id: str) -> list[str]:
    """Return the sorted issuers of the patients in the trail who have this ID."""
    issuers = select(AuditRecord.issuer).filter_by(patient_id=sanitise_text(patient_id)).distinct()
    return sorted(session.scalars(issuers.where(AuditRecord.action.not_in(_QUERY_ACTIONS))))


def find_model_hashes(session: Session, model: str) -> list[str]:
    """Return the hash of every model that `AuditFilter.model` matches, installed or not."""
    model = sanitise_text(model)
    hashes = set(_list_hashes_with_prefix(session, model.lower()))
    for digest in _list_hashes_with_prefix(session, ""):
        if matches_label(model, _resolve_model_label(session, digest)):
            hashes.add(digest)
    return sorted(hashes)


def matches_label(model: str, label: str) -> bool:
    """Return whether `model` is whole words at the start of `label`, such as its name."""
    return f"{label} ".startswith(f"{model} ")


def _resolve_model_label(session: Session, digest: str) -> str:
    """NAME VERSION (HASH), from a job of the model, or else from the record of its addition."""
    if label := find_model_label(session, digest):
        return label
    details = select(AuditRecord.detail).filter_by(model_sha256=digest)
    changes = details.where(AuditRecord.action.in_((Action.ADD_MODEL, Action.ACTIVATE_MODEL)))
    return (session.scalar(changes.limit(1)) or "").partition(": ")[2]


def _build_query(
    session: Session, query_filter: AuditFilter, direction: Callable[[Any], ColumnElement[Any]]
) -> Select[AuditRecord]:
    """Order by time, and make either database use the index of the most selective term."""
    is_sqlite = session.get_bind().dialect.name == "sqlite"
    conditions: list[ColumnElement[bool]] = []
    order: list[Any] = [AuditRecord.time, AuditRecord.id]
    if query_filter.job is not None:
        conditions.append(AuditRecord.job_id == query_filter.job)
    for column, values in _iter_terms_by_selectivity(session, query_filter):
        if not values:
            conditions.append(false())
        elif is_sqlite and conditions:
            # SQLite has no statistics to choose by. An expression cannot use an index.
            conditions.append((column + "").in_(values))
        elif not is_sqlite and not conditions and len(values) == 1:
            # Given `=`, PostgreSQL scans the time index, expecting an early match.
            conditions.append(column.between(values[0], values[0]))
            order.insert(0, column)
        else:
            conditions.append(column.in_(values))
    if query_filter.issuer is not None:
        issuer = sanitise_text(query_filter.issuer)
        # Where the ID has no other patient, queries that gave no issuer were about this one too.
        if find_issuers(session, query_filter.patient) != [issuer]:
            conditions.append(AuditRecord.issuer == issuer)
    if query_filter.since:
        conditions.append(AuditRecord.time >= query_filter.since)
    if query_filter.until:
        conditions.append(AuditRecord.time < query_filter.until)
    return select(AuditRecord).where(*conditions).order_by(*map(direction, order))


def _iter_terms_by_selectivity(
    session: Session, query_filter: AuditFilter
) -> Iterator[tuple[InstrumentedAttribute[str], list[str]]]:
    sender = sanitise_text(query_filter.sender)
    terms: list[tuple[Any, str | None]] = [
        (AuditRecord.study_uid, query_filter.study),
        (AuditRecord.accession, query_filter.accession),
        (AuditRecord.patient_id, query_filter.patient),
        (AuditRecord.actor, query_filter.actor),
        (AuditRecord.outcome, query_filter.outcome),
        (AuditRecord.model_sha256, query_filter.model),
        (AuditRecord.action, query_filter.action),
        (AuditRecord.peer, sender if "@" in sender else None),
        (AuditRecord.peer_name, normalise_peer(sender)),
    ]
    terms.sort(key=lambda term: term[1] in _COMMON_VALUES)
    for column, value in terms:
        if value and column is AuditRecord.model_sha256:
            yield column, find_model_hashes(session, value)
        elif value:
            yield column, [sanitise_text(value)]


def _list_hashes_with_prefix(session: Session, prefix: str) -> list[str]:
    """A loose index scan: one lookup for each distinct hash."""
    digests: list[str] = []
    after = AuditRecord.model_sha256 >= prefix if prefix else AuditRecord.model_sha256 > ""
    while digest := session.scalar(select(func.min(AuditRecord.model_sha256)).where(after)):
        if not digest.startswith(prefix):
            break
        digests.append(digest)
        after = AuditRecord.model_sha256 > digest
    return digests
