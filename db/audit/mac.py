"""A record's MAC: HMAC-SHA-256 over its fields, which include the previous record's MAC.

The record's number is excluded. The links already determine it, and a renumbered record can then
still be recognised as authentic.
"""

import hmac
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, Text, cast, func, select, type_coerce

from db.audit.tables import AuditRecord

# Changing these, or their order, invalidates the MAC of every existing record.
_TEXT_COLUMNS = (
    "action",
    "actor",
    "outcome",
    "peer",
    "peer_name",
    "patient_id",
    "issuer",
    "patient_name",
    "accession",
    "study_uid",
    "series_uid",
    "model_sha256",
    "input_sha256",
    "result_sha256",
    "detail",
)

MacRow = Sequence[Any]
"""Number, MAC, previous MAC, then the other authenticated fields as text."""


class RecordMac:
    """Computes and verifies MACs with one key."""

    def __init__(self, key: bytes) -> None:
        self._keyed_hmac = hmac.new(key, digestmod="sha256")

    def compute(self, record: Mapping[str, Any]) -> str:
        """Return the MAC of a mapping of column names to values, in hexadecimal."""
        time = f"{record['time']:%Y-%m-%d %H:%M:%S.%f}"
        job = "none" if record["job_id"] is None else str(record["job_id"])
        return self._compute_digest(
            [record["previous_mac"], time, job, *(record[name] for name in _TEXT_COLUMNS)]
        )

    def verify(self, row: MacRow) -> bool:
        """Return whether the row's MAC matches its fields."""
        try:
            return bool(self._compute_digest(row[2:]) == row[1])
        except TypeError:  # SQLite lets a value of any type into any column
            return False

    def _compute_digest(self, fields: Sequence[str]) -> str:
        mac = self._keyed_hmac.copy()
        mac.update("\0".join(fields).encode())  # no field that the node writes holds a NUL
        return mac.hexdigest()


def select_mac_rows(dialect: str) -> Select[*tuple[Any, ...]]:
    """Select `MacRow`s. The database formats the times, which is several times faster."""
    time: ColumnElement[str] = type_coerce(AuditRecord.time, Text)
    if dialect == "postgresql":
        time = func.to_char(func.timezone("UTC", AuditRecord.time), "YYYY-MM-DD HH24:MI:SS.US")
    job = func.coalesce(cast(AuditRecord.job_id, Text), "none")
    text_columns = (getattr(AuditRecord, name) for name in _TEXT_COLUMNS)
    return select(
        AuditRecord.id, AuditRecord.mac, AuditRecord.previous_mac, time, job, *text_columns
    )
