"""Serialising audit records as CSV, JSON Lines or XML."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import batched
from typing import Any

from db.audit.tables import AuditRecord
from worker.audit.aggregation import aggregate_records
from worker.audit.atna_messages import build_audit_message
from worker.config.schema import Settings
from worker.text.csv_escaping import escape_cell

COLUMNS = [name for name in AuditRecord.__table__.columns.keys() if name != "peer_name"]  # noqa: SIM118
_LINES_PER_CHUNK = 200


class ExportFormat(StrEnum):
    """Each value is the format's file extension."""

    CSV = "csv"
    JSONL = "jsonl"
    XML = "xml"

    @property
    def media_type(self) -> str:
        """The Content-Type of a download."""
        return {"csv": "text/csv", "jsonl": "application/jsonl", "xml": "application/xml"}[self]


def serialise_record(record: AuditRecord) -> dict[str, Any]:
    """Return a record's exported columns as JSON values."""
    values = {name: getattr(record, name) for name in COLUMNS}
    return values | {"time": record.time.isoformat(timespec="microseconds")}


def serialise_records(
    records: Iterable[AuditRecord], export_format: ExportFormat, settings: Settings
) -> Iterator[str]:
    """Yield the text in chunks of many lines, as each chunk costs the web server a write."""
    match export_format:
        case ExportFormat.CSV:
            lines = _iter_csv_lines(records)
        case ExportFormat.JSONL:
            lines = (
                json.dumps(serialise_record(record), ensure_ascii=False) + "\n"
                for record in records
            )
        case ExportFormat.XML:
            lines = _iter_xml_lines(records, settings)
    return map("".join, batched(lines, _LINES_PER_CHUNK, strict=False))


def _iter_csv_lines(records: Iterable[AuditRecord]) -> Iterator[str]:
    yield "\ufeff" + ",".join(COLUMNS) + "\r\n"  # the BOM tells Excel that this is UTF-8
    for record in records:
        line = io.StringIO()
        # Quoted throughout: a spreadsheet that splits at ";" must not find a formula after one.
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(
            map(escape_cell, serialise_record(record).values())
        )
        yield line.getvalue()


def _iter_xml_lines(records: Iterable[AuditRecord], settings: Settings) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<AuditMessages>\n'
    for group in aggregate_records(records, settings.timing.long_wait_s):
        yield build_audit_message(group, settings.ae_title) + "\n"
    yield "</AuditMessages>\n"
