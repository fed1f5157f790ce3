"""Opening a node on either database, and filling, reading and tampering with its audit trail."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select, text

from db.audit.events import Action
from db.audit.tables import AuditRecord
from worker.config.schema import Settings
from worker.node import SQLITE_FILE, Node


@cache
def _build_empty_database():
    with TemporaryDirectory() as directory:
        node = Node.open(Settings(data_dir=directory))
        node.database.close()
        return (node.data_directory / SQLITE_FILE).read_bytes()


def open_node(directory, database_url=None, **settings):
    """Open a node. SQLite's migrations run once per process, and the file is copied."""
    url = database_url or f"sqlite:///{directory / SQLITE_FILE}"
    if url.startswith("sqlite") and not (path := Path(url.removeprefix("sqlite:///"))).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_build_empty_database())
    return Node.open(Settings(data_dir=directory, database_url=database_url, **settings))


def insert_audit_records(database, count, **fields):
    with database.write() as transaction:
        for number in range(count):
            transaction.record_event(Action.RECEIVE, **{"detail": f"image {number}"} | fields)


def list_audit_records(database):
    with database.read() as session:
        return list(session.scalars(select(AuditRecord).order_by(AuditRecord.id)))


def tamper_with_trail(database, *statements):
    """Drop the append-only triggers, as the database's owner could, and run `statements`."""
    drop_triggers = ["DROP TRIGGER IF EXISTS audit_records_append_only ON audit_records"]
    if database.engine.name == "sqlite":
        changes = ("update", "delete", "replace")
        drop_triggers = [f"DROP TRIGGER IF EXISTS audit_records_no_{change}" for change in changes]
    with database.write() as transaction:
        for statement in (*drop_triggers, *statements):
            transaction.execute(text(statement))
