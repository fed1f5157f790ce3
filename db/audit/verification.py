"""Verifying the whole chain, and classifying any tampering."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from sqlalchemy import ColumnElement, Connection

from db.audit.chain import contains_head, get_newest_head
from db.audit.events import Action
from db.audit.key_store import EMPTY_HEAD, ChainHead
from db.audit.mac import MacRow, RecordMac, select_mac_rows
from db.audit.tables import AuditRecord
from db.database import Database

_BATCH_SIZE = 2000
_MAX_VIOLATIONS = 10


class ViolationType(StrEnum):
    """The kinds of tampering that verification distinguishes."""

    EDITED = "edited"
    REMOVED = "removed"
    INSERTED = "inserted"
    REORDERED = "reordered"
    CUT_OFF = "cut-off"
    NO_CHECKPOINT = "no-checkpoint"


_MESSAGES = {
    ViolationType.EDITED: "record {} was edited: it is not as the node wrote it",
    ViolationType.REMOVED: "record {} was removed",
    ViolationType.INSERTED: "record {} was inserted: the node did not write it there",
    ViolationType.REORDERED: "record {} is out of order",
    ViolationType.CUT_OFF: "the trail was cut off: the checkpoint expects record {}",
    ViolationType.NO_CHECKPOINT: (
        "the checkpoint is missing: the trail may be cut off before record {}"
    ),
}


@dataclass(frozen=True)
class Violation:
    """One break in the chain."""

    violation_type: ViolationType
    record_number: int
    following_count: int = 0
    """The number of following records that are also affected."""

    def __str__(self) -> str:
        suffix = f", and the {self.following_count:,} after it" if self.following_count else ""
        return _MESSAGES[self.violation_type].format(self.record_number) + suffix


@dataclass(frozen=True)
class VerificationResult:
    """The range of records that was verified, and its violations."""

    first_number: int
    """The first verified record: 1, unless a lost key was replaced."""
    head: ChainHead
    violations: list[Violation]
    """At most ten, in order."""


def verify_chain(
    database: Database, on_progress: Callable[[float], object] = lambda _: None
) -> VerificationResult:
    """Verify every MAC and link, and the checkpoint, reporting the fraction completed.

    Only reads, and may run while the node does. Raises AuditKeyError.
    """
    # Read first: the checkpoint only ever names a record that is already committed.
    checkpoint = database.chain.key_store.read_checkpoint()
    with database.read() as session:
        connection = session.connection()
        newest = get_newest_head(connection)
        if newest == EMPTY_HEAD and checkpoint in (None, EMPTY_HEAD):
            return VerificationResult(1, EMPTY_HEAD, [])
        verifier = _ChainVerifier(
            connection, database.chain.load_verified_mac(connection), checkpoint, newest
        )
        start = verifier.find_start()
        violations = list(islice(verifier.iter_violations(start, on_progress), _MAX_VIOLATIONS))
        return VerificationResult(start.number + 1, newest, violations)


@dataclass(frozen=True)
class _ChainVerifier:
    connection: Connection
    record_mac: RecordMac
    checkpoint: ChainHead | None
    newest: ChainHead

    def find_start(self) -> ChainHead:
        """Return the head before the record that introduced the current key."""
        for number, _, previous_mac, *_ in self._list_authentic_rows(
            AuditRecord.action == Action.NEW_KEY
        ):
            return ChainHead(number - 1, previous_mac)
        return EMPTY_HEAD

    def iter_violations(
        self, start: ChainHead, on_progress: Callable[[float], object]
    ) -> Iterator[Violation]:
        """Yield the violations after `start` in order, those of the checkpoint last."""
        rows = select_mac_rows(self.connection.dialect.name).order_by(AuditRecord.id)
        if start != EMPTY_HEAD:
            rows = rows.where(AuditRecord.id > start.number)
        (number, mac), is_previous_authentic, is_intact = start, True, True
        with self.connection.execute(rows.execution_options(yield_per=_BATCH_SIZE)) as result:
            for batch in result.partitions():
                for row in batch:
                    is_authentic = self.record_mac.verify(row)
                    # A broken link to an inauthentic record is not a further violation.
                    if (
                        not is_authentic
                        or row[0] != number + 1
                        or (is_previous_authentic and row[2] != mac)
                    ):
                        is_intact = False
                        yield self._classify_violation(ChainHead(number, mac), row)
                    number, mac, is_previous_authentic = row[0], row[1], is_authentic
                on_progress(number / max(self.newest.number, 1))
        if self.checkpoint is None:
            yield Violation(ViolationType.NO_CHECKPOINT, number + 1)
        elif self.checkpoint.number > number:
            yield Violation(ViolationType.CUT_OFF, number + 1, self.checkpoint.number - number - 1)
        elif is_intact and not contains_head(self.connection, self.checkpoint):
            yield Violation(ViolationType.CUT_OFF, self.checkpoint.number)

    def _classify_violation(self, previous: ChainHead, row: MacRow) -> Violation:
        """Determine why `row` does not follow `previous`, from the records that link to it."""
        number, mac, previous_mac = row[:3]
        expected = previous.number + 1
        successors = self._list_authentic_rows(AuditRecord.previous_mac == previous.mac)
        if not self.record_mac.verify(row):
            if successors or (self.checkpoint and number > self.checkpoint.number):
                return Violation(ViolationType.INSERTED, number)
            if number <= expected:
                return Violation(ViolationType.EDITED, number)
        elif previous_mac == previous.mac:
            return Violation(ViolationType.EDITED, expected)  # only its number was changed
        elif len(self._list_authentic_rows(AuditRecord.mac == mac)) > 1:
            return Violation(ViolationType.INSERTED, number)
        elif successors:
            return Violation(ViolationType.REORDERED, expected)
        return Violation(ViolationType.REMOVED, expected, max(number - expected - 1, 0))

    def _list_authentic_rows(self, condition: ColumnElement[bool]) -> list[MacRow]:
        rows = (
            select_mac_rows(self.connection.dialect.name).where(condition).order_by(AuditRecord.id)
        )
        return [row for row in self.connection.execute(rows) if self.record_mac.verify(row)]
