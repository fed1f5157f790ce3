"""The tables of the audit trail."""

import re
from datetime import datetime

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from db.base import Base

_SELECTIVE_COLUMNS = ("patient_id", "accession", "study_uid", "job_id")
_UNSELECTIVE_COLUMNS = ("model_sha256", "peer_name", "actor", "action", "outcome")
"""Two of these can each match thousands of records, and together none. So each index also
covers the other columns, and such a search never reads the table."""
# Control characters, and code points that PostgreSQL, UTF-8 or XML cannot hold.
_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def _list_covered_columns(name: str) -> list[str]:
    return [other for other in _UNSELECTIVE_COLUMNS if other != name]


class AuditRecord(Base):
    """An `AuditEvent` with its time, its number in the chain and its MAC."""

    __tablename__ = "audit_records"
    __table_args__ = (
        *(Index(None, name, "time") for name in _SELECTIVE_COLUMNS),
        *(
            Index(f"ix_audit_records_{name}_time", name, "time", *_list_covered_columns(name))
            for name in (*_UNSELECTIVE_COLUMNS, "peer")
        ),
    )

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    time: Mapped[datetime] = mapped_column(index=True)
    action: Mapped[str]
    actor: Mapped[str]
    outcome: Mapped[str]
    peer: Mapped[str]
    peer_name: Mapped[str]
    """`normalise_peer(peer)`, for searching."""
    patient_id: Mapped[str]
    issuer: Mapped[str]
    patient_name: Mapped[str]
    accession: Mapped[str]
    study_uid: Mapped[str]
    series_uid: Mapped[str]
    job_id: Mapped[int | None]
    model_sha256: Mapped[str]
    input_sha256: Mapped[str]
    result_sha256: Mapped[str]
    detail: Mapped[str]
    previous_mac: Mapped[str]
    mac: Mapped[str]


class ForwardingCursor(Base):
    """One row: the last record sent to the audit repository, and the lease on forwarding."""

    __tablename__ = "audit_forwarding"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    sent_through: Mapped[int]
    owner: Mapped[str]
    lease_until: Mapped[datetime]


def sanitise_text(text: str, max_length: int = 200) -> str:
    """Escape unstorable characters, and truncate. The default length fits every index."""
    text = _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], text[: max_length + 1])
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def normalise_peer(peer: str) -> str:
    """Return `peer` in lower case, without the address of an AET@ADDRESS."""
    return (peer.rpartition("@")[0] or peer).lower()
