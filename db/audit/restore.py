"""Recording a restore. Without the record, a restored trail verifies as truncated."""

from collections.abc import Iterator
from contextlib import contextmanager

from db.audit.chain import contains_head, get_newest_head
from db.audit.events import Action, AuditEvent
from db.audit.tables import AuditRecord
from db.database import Database, Transaction
from db.errors import DatabaseError


@contextmanager
def open_restore_transaction(database: Database, source: str, actor: str) -> Iterator[Transaction]:
    """Yield a write transaction, after which the chain continues from its newest record.

    The checkpoint is reset only after the commit, so a crash cannot hide a truncation.
    """
    chain = database.chain
    checkpoint = chain.key_store.read_checkpoint()
    with database.write() as transaction:
        yield transaction
        connection = transaction.connection()
        last_record = transaction.get(AuditRecord, get_newest_head(connection).number)
        if last_record is None:
            raise DatabaseError("the database holds no audit record, so nothing was restored")
        loss = "any later ones are lost"
        if checkpoint and not contains_head(connection, checkpoint):
            loss = f"later ones, up to record {checkpoint.number}, are lost"
        position = f"record {last_record.id} of {last_record.time:%Y-%m-%d %H:%M:%S} UTC"
        detail = f"restored {source}, up to {position}; {loss}"
        key_events = (
            [] if chain.has_key(connection) else [chain.replace_lost_key(transaction, actor)]
        )
        transaction.events[:0] = [*key_events, AuditEvent(Action.RESTORE, actor, detail=detail)]
    with database.read() as session:
        chain.key_store.reset_checkpoint(get_newest_head(session.connection()))
