"""Grouping a study's transfer: the trail has a record per instance, PS3.15 one message."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from db.audit.events import Action
from db.audit.tables import AuditRecord

_PER_INSTANCE_ACTIONS = (
    Action.RECEIVE,
    Action.DUPLICATE,
    Action.CORRECT,
    Action.IGNORE,
    Action.SEND,
    Action.DELIVER,
    Action.PARK,
)
_GROUP_KEY_FIELDS = ("action", "outcome", "actor", "peer", "patient_id", "issuer", "study_uid")


@dataclass(frozen=True)
class RecordGroup:
    """The records that make one message."""

    first: AuditRecord
    last: AuditRecord
    count: int = 1


class RecordAggregator:
    """Closes a group when no record has joined it for `idle_timeout_s`."""

    def __init__(self, idle_timeout_s: float) -> None:
        self._idle_timeout_s = idle_timeout_s
        self._open_groups: dict[tuple[str, ...], RecordGroup] = {}  # least recently extended first

    def add_record(self, record: AuditRecord) -> list[RecordGroup]:
        """Add `record`, and return the groups that are complete at its time."""
        complete = self.pop_idle_groups(record.time)
        if record.action not in _PER_INSTANCE_ACTIONS or not record.study_uid:
            return [*complete, RecordGroup(record, record)]
        key = tuple(getattr(record, name) for name in _GROUP_KEY_FIELDS)
        group = self._open_groups.pop(key, None) or RecordGroup(record, record, 0)
        self._open_groups[key] = RecordGroup(group.first, record, group.count + 1)
        return complete

    def pop_idle_groups(self, time: datetime) -> list[RecordGroup]:
        """Remove and return the groups that have timed out at `time`."""
        idle_keys = []
        for key, group in self._open_groups.items():
            # abs: the clock may have been set back
            if abs((time - group.last.time).total_seconds()) < self._idle_timeout_s:
                break
            idle_keys.append(key)
        return [self._open_groups.pop(key) for key in idle_keys]

    def pop_all_groups(self) -> list[RecordGroup]:
        """Remove and return every open group."""
        groups, self._open_groups = list(self._open_groups.values()), {}
        return groups

    def get_oldest_open_id(self) -> int | None:
        """Return the number of the first record that is still in an open group."""
        return min((group.first.id for group in self._open_groups.values()), default=None)


def aggregate_records(
    records: Iterable[AuditRecord], idle_timeout_s: float
) -> Iterator[RecordGroup]:
    """Yield the groups of `records`, in order of completion."""
    aggregator = RecordAggregator(idle_timeout_s)
    for record in records:
        yield from aggregator.add_record(record)
    yield from aggregator.pop_all_groups()
