"""Copies a whole database into an empty one, on either SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Table, func, insert, select, text
from sqlalchemy.orm import Session

import db.annotations  # noqa: F401  (registers its table)
from db import authentication, services
from db.base import Base
from db.database import Database, Transaction

_BATCH_SIZE = 2000
_TRANSIENT_TABLES = (
    authentication.Login.__tablename__,
    authentication.LoginAttempt.__tablename__,
    services.Service.__tablename__,
)
"""A copy must not restore a session or a process that has since ended."""


@contextmanager
def open_snapshot(database: Database) -> Iterator[Session]:
    """Yield a session with a consistent view of the database, which blocks no writer."""
    with database.read() as session:
        if database.engine.name == "sqlite":
            session.execute(text("BEGIN"))
        else:
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        yield session


def is_empty(session: Session) -> bool:
    """Return whether no table that `copy_rows` fills has a row."""
    return not any(
        session.execute(select(table).limit(1)).first() for table in _list_copied_tables()
    )


def copy_rows(source: Session, target: Transaction) -> None:
    """Copy all tables but the transient ones, and advance PostgreSQL's sequences."""
    for table in _list_copied_tables():
        rows = select(table).order_by(*table.primary_key).execution_options(yield_per=_BATCH_SIZE)
        for batch in source.execute(rows).partitions():
            target.execute(insert(table), [row._asdict() for row in batch])
        id_column = table.autoincrement_column
        if id_column is not None and target.get_bind().dialect.name == "postgresql":
            sequence = func.pg_get_serial_sequence(table.name, id_column.name)
            target.execute(select(func.setval(sequence, func.max(id_column))))


def _list_copied_tables() -> list[Table]:
    return [table for table in Base.metadata.sorted_tables if table.name not in _TRANSIENT_TABLES]
