"""The position up to which the trail has been forwarded, and the lease on forwarding."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.audit.chain import get_newest_head
from db.audit.tables import AuditRecord, ForwardingCursor
from db.base import get_utc_now
from db.database import Database

_CURSOR_ID = 1


def acquire_lease(
    database: Database, owner: str, lease_s: float, sent_through: int = 0
) -> int | None:
    """Take or renew the lease, and advance the cursor to `sent_through`.

    Returns the cursor, or None if another owner holds the lease.
    """
    with database.write() as transaction:
        cursor = transaction.get(ForwardingCursor, _CURSOR_ID) or ForwardingCursor(
            id=_CURSOR_ID, sent_through=0, owner=owner
        )
        if cursor.owner != owner and cursor.lease_until > get_utc_now():
            return None
        cursor.owner, cursor.lease_until = owner, get_utc_now() + timedelta(seconds=lease_s)
        cursor.sent_through = max(cursor.sent_through, sent_through)
        transaction.add(cursor)
        return cursor.sent_through


def count_backlog(session: Session) -> int:
    """Return the number of records that are not known to have been forwarded."""
    sent_through = session.scalar(select(ForwardingCursor.sent_through)) or 0
    return get_newest_head(session.connection()).number - sent_through


def list_records_after(database: Database, number: int, limit: int) -> list[AuditRecord]:
    """Return the records after `number`. Numbers follow commit order, so none is skipped."""
    with database.read() as session:
        query = (
            select(AuditRecord).where(AuditRecord.id > number).order_by(AuditRecord.id).limit(limit)
        )
        return list(session.scalars(query))
