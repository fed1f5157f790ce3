"""The SQL in docs/audit.md, executed verbatim."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from sqlalchemy import create_engine, exc, text

from db.audit.events import Action, AuditOutcome
from db.base import get_utc_now
from db.tables import AnalysisInput, Delivery, DeliveryBatch, FindingRow, Job, MeasurementRow
from tests.support.audit import open_node

MANUAL = (Path(__file__).parents[3] / "docs" / "audit.md").read_text("utf-8")
QUEUED = datetime(2026, 3, 4, 23, 59, 58, tzinfo=UTC)
MODEL = "3fa9" * 16


def read_manual_statements(language):
    (block,) = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)
    return block.split(";")[:-1]


def build_row(table, **values):
    """Fill every required text column that is not given with an empty string."""
    defaults = {
        attribute: ""
        for attribute, column in table.__mapper__.columns.items()
        if not column.nullable and column.default is None and str(column.type) == "TEXT"
    }
    return table(**defaults | values)


def add_job(transaction, source, value, **values):
    measurement = build_row(
        MeasurementRow, key="dej", name="DEJ depth", value=value, unit="um", reported=True
    )
    defaults = {"research": False, "revision": 1, "kind": "strata", "state": "done"}
    job = build_row(Job, input=source, created_at=QUEUED, queued_at=QUEUED, **defaults | values)
    transaction.add(job)
    if value:
        job.model_sha256, job.model_label = MODEL, "site 1"
        job.findings.append(FindingRow(number=1, notes=[], measurements=[measurement]))
        transaction.flush()
        transaction.record_event(Action.ANALYSE, job, input_sha256="feed")
    return job


def build_database(directory, url):
    database = open_node(directory, url).database
    with database.write() as transaction:
        source = build_row(
            AnalysisInput, patient_id="4711", accession="A1001", study_uid="1.2", phantom=False
        )
        for _ in range(2):
            transaction.record_event(Action.RECEIVE, source, peer="PACS@10.0.0.1")
        add_job(transaction, source, 50, newest=False, delivered_at=QUEUED + timedelta(seconds=2.5))
        job = add_job(transaction, source, 60, revision=2)
        add_job(transaction, source, None, state="held", reason="no model")
        transaction.add(
            Delivery(job=job, state="parked", batch=build_row(DeliveryBatch, input=source))
        )
        transaction.record_event(Action.VIEW, job, actor="ann")
        transaction.record_event(Action.REFUSE, outcome=AuditOutcome.FAILURE, peer="X@10.0.0.9")
    return database


def test_views_documented_queries_return_expected_rows(tmp_path, database_url):
    with build_database(tmp_path, database_url).read() as session:
        results = [session.execute(text(entry)).all() for entry in read_manual_statements("sql")]
    events, viewers, origin, recalled, history, volume, reasons, stalled, senders, refused = results
    assert [entry.action for entry in events] == [
        "receive",
        "receive",
        "analyse",
        "analyse",
        "view",
    ]
    assert [entry[:3] for entry in viewers] == [("ann", "view", 1)]
    assert origin == [("DEJ depth", 60, "um", "site 1", MODEL, "feed")]
    assert recalled == [("4711", "", "A1001")]
    assert [entry.value for entry in history] == [60]
    assert volume == [("2026-03-04", "strata", 2, 2.5, 2.5)]
    assert reasons == [("held", "no model", 1)]
    assert stalled == [(2, "A1001", None, 0, 1)]
    assert senders == [("PACS@10.0.0.1", 2, 1)]
    assert [entry[1:] for entry in refused] == [("refuse", "node", "X@10.0.0.9", 1)]
    assert refused[0].event_day <= f"{get_utc_now():%Y-%m-%d}"


def test_views_columns_match_manual(tmp_path, database_url):
    documented = re.findall(r"^\| `(view_\w+)` \|.*\| (.*) \|$", MANUAL, re.MULTILINE)
    assert len(documented) == 6
    with open_node(tmp_path, database_url).database.read() as session:
        for view, columns in documented:
            actual_columns = session.execute(text(f"SELECT * FROM {view}")).keys()
            assert list(actual_columns) == re.findall(r"\w+", columns)


def test_action_every_value_is_documented():
    assert [action for action in Action if f"`{action}`" not in MANUAL] == []


def test_reader_role_can_only_read_views(tmp_path, postgres_url):
    database = build_database(tmp_path, postgres_url)
    with database.write() as transaction:
        for statement in (
            *read_manual_statements("psql"),
            "CREATE ROLE ann LOGIN IN ROLE dermnode_reader",
        ):
            transaction.execute(text(statement))
    reader = create_engine(database.engine.url.set(username="ann"), isolation_level="AUTOCOMMIT")
    with reader.connect() as connection:
        assert all(connection.execute(text(entry)).all() for entry in read_manual_statements("sql"))
        for forbidden in (
            "SELECT * FROM audit_records",
            "SELECT * FROM users",
            "UPDATE jobs SET state = 'done'",
            "INSERT INTO view_events (event_id) VALUES (99)",
        ):
            with pytest.raises(exc.ProgrammingError, match="permission denied"):
                connection.execute(text(forbidden))
    reader.dispose()
