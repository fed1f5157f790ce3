"""Checking an SQLite file that may be corrupt."""

from sqlalchemy import exc, text

from db.audit.chain import get_newest_head
from db.audit.key_store import EMPTY_HEAD
from db.database import Database
from db.errors import DatabaseUnavailableError


def is_intact_sqlite_database(database: Database) -> bool:
    """Return whether the database passes SQLite's `quick_check` and has an audit record."""
    try:
        with database.read() as session:
            is_consistent = session.scalar(text("PRAGMA quick_check(1)")) == "ok"
            return is_consistent and get_newest_head(session.connection()) != EMPTY_HEAD
    except exc.DatabaseError, DatabaseUnavailableError:
        return False
