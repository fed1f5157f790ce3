"""The audit records of one job, as the command line and the console list them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from datetime import datetime
from itertools import groupby, starmap

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.audit.events import Action
from db.audit.tables import AuditRecord

_PER_IMAGE_ACTIONS = (Action.RECEIVE, Action.DUPLICATE, Action.CORRECT)


@dataclass(frozen=True)
class HistoryEntry:
    """The displayed columns of an audit record. The field names are keys of `jobs show --json`."""

    time: datetime
    action: str
    outcome: str
    actor: str
    peer: str
    detail: str


def list_history(session: Session, job_id: int) -> list[HistoryEntry]:
    """Return one entry for each audit record of the job, oldest first."""
    columns = (getattr(AuditRecord, field.name) for field in fields(HistoryEntry))
    rows = session.execute(select(*columns).filter_by(job_id=job_id).order_by(AuditRecord.id))
    return list(starmap(HistoryEntry, rows))


def collapse_history(entries: Iterable[HistoryEntry]) -> list[HistoryEntry]:
    """Replace consecutive per-image entries of one action, outcome and peer by their count."""
    collapsed: list[HistoryEntry] = []
    for _, group in groupby(entries, lambda entry: (entry.action, entry.outcome, entry.peer)):
        run = list(group)
        if run[0].action in _PER_IMAGE_ACTIONS and len(run) > 1:
            run = [replace(run[0], detail=f"{len(run)} images")]
        collapsed += run
    return collapsed
