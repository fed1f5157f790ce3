import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from db.audit import chain, query
from db.audit.events import Action, AuditOutcome
from db.audit.query import AuditFilter, get_page, stream_records
from tests.support.audit import insert_audit_records, list_audit_records, open_node

START = datetime(2026, 3, 1, tzinfo=UTC)
MODELS = ["", "ab12" * 16, "ab34" * 16, "cd56" * 16]
PEERS = ["", "PACS@10.0.0.1", "PACS@10.0.0.2", "PACS2@10.0.0.1", "pacs", "10.0.0.9"]


@pytest.fixture
def database(database_url, tmp_path):
    database = open_node(tmp_path, database_url).database
    yield database
    database.close()


def matches_filter(record, query_filter):
    peers = (record.peer, record.peer.split("@")[0].upper())
    return all(
        [
            query_filter.patient in ("", record.patient_id),
            query_filter.accession in ("", record.accession),
            query_filter.study in ("", record.study_uid),
            query_filter.job in (None, record.job_id),
            query_filter.actor in ("", record.actor),
            query_filter.sender in ("", *peers),
            record.model_sha256.startswith(query_filter.model),
            query_filter.action in (None, record.action),
            query_filter.outcome in (None, record.outcome),
            not query_filter.since or query_filter.since <= record.time,
            not query_filter.until or record.time < query_filter.until,
        ]
    )


def test_get_page_and_stream_records_random_filters_match_reference(database, monkeypatch):
    rng = random.Random(1)

    def draw_time():  # times repeat and go backwards, as they may between hosts
        return START + timedelta(hours=rng.randrange(40))

    monkeypatch.setattr(chain, "get_utc_now", draw_time)
    monkeypatch.setattr(query, "_BATCH_SIZE", 17)
    actions = [Action.RECEIVE, Action.VIEW, Action.ANALYSE]
    with database.write() as transaction:
        for _ in range(300):
            transaction.record_event(
                rng.choice(actions),
                outcome=rng.choice(list(AuditOutcome)),
                actor=rng.choice(["node", "ann"]),
                peer=rng.choice(PEERS),
                patient_id=rng.choice(["P1", "P%", "P' OR '1'='1"]),
                accession=rng.choice(["A1", "A2"]),
                study_uid=rng.choice(["1.2", "1.2.3"]),
                job_id=rng.choice([None, 1, 2]),
                model_sha256=rng.choice(MODELS),
            )
    all_records = sorted(list_audit_records(database), key=lambda record: (record.time, record.id))
    nonempty_count = 0
    for _ in range(60):
        options = {
            "patient": rng.choice(["P1", "P%", "P' OR '1'='1", "P_"]),
            "accession": "A1",
            "study": "1.2",
            "job": 2,
            "actor": rng.choice(["node", "ann"]),
            "sender": rng.choice(["PACS", "PACS@10.0.0.2", "10.0.0.9"]),
            "model": rng.choice(["ab", "ab34", MODELS[3], "ff"]),
            "action": rng.choice(actions),
            "outcome": rng.choice(list(AuditOutcome)),
            "since": draw_time(),
            "until": draw_time(),
        }
        query_filter = AuditFilter(**dict(rng.sample(list(options.items()), rng.randrange(4))))
        expected = [record.id for record in all_records if matches_filter(record, query_filter)]
        assert [record.id for record in stream_records(database, query_filter)] == expected, (
            query_filter
        )
        pages, before = [], None
        with database.read() as session:
            while not pages or before:
                page = get_page(session, query_filter, before, size=25)
                pages, before = [*pages, page.records], page.next_before
        assert [record.id for page_records in pages for record in page_records] == expected[::-1], (
            query_filter
        )
        assert all(pages) or not expected
        nonempty_count += bool(expected)
    assert nonempty_count > 30


def test_stream_records_growing_trail_terminates(database, monkeypatch):
    monkeypatch.setattr(query, "_BATCH_SIZE", 2)
    insert_audit_records(database, 5)
    record_ids = []
    for record in stream_records(database, AuditFilter()):
        record_ids.append(record.id)
        insert_audit_records(database, 1)
    assert record_ids == [1, 2, 3, 4, 5]


def test_stream_records_unstorable_text_is_found(database):
    insert_audit_records(database, 1, patient_id="a\0\udc80", peer="a\0@b")
    query_filter = AuditFilter(patient="a\0\udc80", sender="a\0@b")
    assert len(list(stream_records(database, query_filter))) == 1
    assert list(stream_records(database, replace(query_filter, model="\0"))) == []
