from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

from db.audit.events import Action, AuditEvent
from db.audit.tables import AuditRecord
from worker.audit.aggregation import RecordGroup, aggregate_records
from worker.audit.atna_messages import build_audit_message

START = datetime(2026, 3, 4, tzinfo=UTC)


def build_record(action, number=1, second=0, **fields):
    time = START + timedelta(seconds=second)
    return AuditRecord(id=number, time=time, **vars(AuditEvent(action, **fields)))


def build_message(action, **fields):
    record = build_record(action, **fields)
    return ElementTree.fromstring(build_audit_message(RecordGroup(record, record), "NODE"))


def get_participants(element):
    return {
        item.get("UserID"): (
            item.get("UserIsRequestor"),
            item.get("NetworkAccessPointID"),
            *(role.get("csd-code") for role in item.iter("RoleIDCode")),
        )
        for item in element.iter("ActiveParticipant")
    }


@pytest.mark.parametrize("action", Action)
def test_build_audit_message_any_action_follows_schema_order(action):
    element = build_message(
        action, actor="ann", peer="::1", patient_id="P", study_uid="1.2", job_id=1
    )
    expected_order = [
        "EventIdentification",
        "ActiveParticipant",
        "AuditSourceIdentification",
        "ParticipantObjectIdentification",
    ]
    tags = [child.tag for child in element]
    assert (sorted(tags, key=expected_order.index), set(tags)) == (tags, set(expected_order))
    assert [item[0] for item in get_participants(element).values()].count("true") == 1
    for item in element.iter("ParticipantObjectIdentification"):
        assert [child.tag[17:] for child in item[:2]] == ["IDTypeCode", "Name"]


def test_build_audit_message_transfer_names_source_and_destination():
    received = build_message(Action.RECEIVE, peer="PACS@10.0.0.1", patient_id="P", issuer="H")
    assert get_participants(received) == {
        "NODE": ("false", None, "110152"),
        "PACS": ("true", "10.0.0.1", "110153"),
    }
    assert received[-1].get("ParticipantObjectID") == "P^^^H"
    assert get_participants(build_message(Action.DELIVER, peer="archive")) == {
        "NODE": ("true", None, "110153"),
        "archive": ("false", None, "110152"),
    }


def test_build_audit_message_refusal_is_alert_or_failed_transfer():
    association = build_message(Action.REFUSE, outcome="failure", peer="@10.0.0.1")
    image = build_message(Action.REFUSE, outcome="failure", peer="PACS@10.0.0.1", study_uid="1.2")
    assert [item[0][0].get("csd-code") for item in (association, image)] == ["110113", "110104"]
    assert image[0].get("EventOutcomeIndicator") == "4"


def test_aggregate_records_interleaved_studies_group_until_idle():
    arrivals = [("1", 0), ("2", 1), ("1", 50), ("2", 51), ("1", 100), ("2", 200), ("1", 201)]
    groups = aggregate_records(
        (
            build_record(Action.RECEIVE, number, second, study_uid=study)
            for number, (study, second) in enumerate(arrivals)
        ),
        idle_timeout_s=60,
    )
    assert [(group.last.study_uid, group.count) for group in groups] == [
        ("2", 2),
        ("1", 3),
        ("2", 1),
        ("1", 1),
    ]
