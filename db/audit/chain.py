"""Appending to the keyed hash chain."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, insert, select
from sqlalchemy.orm import Session

from db.audit.events import Action, AuditEvent, AuditOutcome
from db.audit.key_store import EMPTY_HEAD, AuditKeyError, ChainHead, KeyStore
from db.audit.mac import RecordMac, select_mac_rows
from db.audit.tables import AuditRecord, normalise_peer, sanitise_text
from db.base import get_utc_now
from db.errors import DatabaseError

log = logging.getLogger(__name__)
_NEWEST_RECORD = select(AuditRecord.id, AuditRecord.mac).order_by(AuditRecord.id.desc()).limit(1)
_INSERT = insert(AuditRecord)
_MAX_DETAIL_LENGTH = 4000
_KEY_CHECK_RECORD_COUNT = 100


class AuditChain:
    """Appends records under the key, and maintains the checkpoint."""

    def __init__(self, key_dir: Path) -> None:
        self.key_store = KeyStore(key_dir)
        self._record_mac: RecordMac | None = None
        self._is_checkpoint_failing = False

    def append(self, session: Session, events: Sequence[AuditEvent]) -> ChainHead:
        """Insert a record for each event, and return the new head. Needs the write lock."""
        connection = session.connection()
        newest = get_newest_head(connection)
        if self._record_mac is None:
            if newest == EMPTY_HEAD and self.key_store.read_key() is None:
                self.key_store.write_key()
            self._record_mac = self.load_verified_mac(connection)
        is_restore = any(event.action == Action.RESTORE for event in events)
        head, alarm = (newest, "") if is_restore else self._find_append_point(connection, newest)
        if alarm:
            log.error("%s; run `dermnode audit verify`", alarm)
            events = [AuditEvent(Action.ALARM, outcome=AuditOutcome.FAILURE, detail=alarm), *events]
        rows = []
        for event in events:
            row = _build_row(event) | {"previous_mac": head.mac}
            head = ChainHead(head.number + 1, self._record_mac.compute(row))
            rows.append(row | {"id": head.number, "mac": head.mac})
        connection.execute(_INSERT, rows)
        return head

    def advance_checkpoint(self, head: ChainHead) -> None:
        """Call after the commit. A failure is logged and not raised, as the commit stands."""
        try:
            self.key_store.advance_checkpoint(head)
        except OSError as error:
            if not self._is_checkpoint_failing:
                log.error("cannot write the audit checkpoint: %s", error.strerror)
            self._is_checkpoint_failing = True
        else:
            self._is_checkpoint_failing = False

    def load_verified_mac(self, connection: Connection) -> RecordMac:
        """Load the key, if it verifies the first or a recent record. Raises AuditKeyError."""
        key = self.key_store.read_key()
        if key is not None:
            record_mac, rows = RecordMac(key), select_mac_rows(connection.dialect.name)
            sample_rows = [
                *connection.execute(rows.order_by(AuditRecord.id).limit(1)),
                *connection.execute(
                    rows.order_by(AuditRecord.id.desc()).limit(_KEY_CHECK_RECORD_COUNT)
                ),
            ]
            if not sample_rows or any(map(record_mac.verify, sample_rows)):
                return record_mac
        key_state = "is missing" if key is None else "does not match this trail"
        raise AuditKeyError(
            f"the audit key in {self.key_store.path} {key_state}; put the right one there or set"
            " audit.key_dir. If it is lost for good, run `dermnode audit new-key`"
        )

    def has_key(self, connection: Connection) -> bool:
        """Return whether records can be appended. An empty trail creates its own key."""
        try:
            self.load_verified_mac(connection)
        except AuditKeyError:
            has_checkpoint = self.key_store.read_checkpoint() not in (None, EMPTY_HEAD)
            return not has_checkpoint and get_newest_head(connection) == EMPTY_HEAD
        return True

    def replace_lost_key(self, session: Session, actor: str) -> AuditEvent:
        """Generate a new key, and return the event that must be this transaction's first."""
        if self.has_key(session.connection()):
            raise DatabaseError(
                f"the audit key in {self.key_store.path} is the right one; it stays"
            )
        self._record_mac = RecordMac(self.key_store.write_key())
        self.key_store.reset_checkpoint(EMPTY_HEAD)
        detail = "the audit key was replaced; earlier records cannot be verified"
        return AuditEvent(Action.NEW_KEY, actor, AuditOutcome.FAILURE, detail=detail)

    def _find_append_point(
        self, connection: Connection, newest: ChainHead
    ) -> tuple[ChainHead, str]:
        """Return the head to link to, and the text of an alarm if the chain looks truncated.

        If the checkpoint's record is missing, the next record still links to it. The gap is then
        part of the chain, and stays detectable however far the checkpoint advances.
        """
        checkpoint = self.key_store.read_checkpoint()
        if checkpoint is None:
            return newest, "" if self._is_checkpoint_failing else "the audit checkpoint was missing"
        if checkpoint == newest or contains_head(connection, checkpoint):
            return newest, ""
        head = ChainHead(max(newest.number, checkpoint.number), checkpoint.mac)
        return head, f"the audit trail no longer holds record {checkpoint.number}, its checkpoint"


def get_newest_head(connection: Connection) -> ChainHead:
    """Return the head of the stored chain, or `EMPTY_HEAD`."""
    return ChainHead(*(connection.execute(_NEWEST_RECORD).first() or EMPTY_HEAD))


def contains_head(connection: Connection, head: ChainHead) -> bool:
    """Return whether the trail has a record with `head`'s number and MAC."""
    mac = connection.scalar(select(AuditRecord.mac).where(AuditRecord.id == head.number))
    return head == EMPTY_HEAD or mac == head.mac


def _build_row(event: AuditEvent) -> dict[str, Any]:
    row = {
        name: sanitise_text(value) if isinstance(value, str) else value
        for name, value in vars(event).items()
    }
    detail = sanitise_text(event.detail, _MAX_DETAIL_LENGTH)
    return row | {"time": get_utc_now(), "peer_name": normalise_peer(row["peer"]), "detail": detail}
