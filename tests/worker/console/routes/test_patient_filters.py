"""Patients who share an ID, or have none, stay apart in the console."""

import json
import re

import pytest

from db.audit.events import Action
from tests.support.console_client import (
    ConsoleClient,
    add_users,
    get_listed_job_ids,
    get_page_text,
    search_page,
    serve_console_in_thread,
)
from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.requirements import find_free_port


@pytest.fixture
def in_process_node(tmp_path, database_url):
    """Jobs 1 to 5."""
    in_process_node = InProcessNode(
        tmp_path / "node", database_url, console={"port": find_free_port()}
    )
    add_users(in_process_node.database)
    for patient_id, issuer in [("P1", "NORTH"), ("P1", "SOUTH"), ("P1", ""), ("", ""), ("", "")]:
        attributes = {"IssuerOfPatientID": issuer, "PatientName": "Doe^Jane"}
        in_process_node.receive(write_tiny_series(tmp_path / "sent", patient_id, **attributes))
    yield in_process_node
    in_process_node.database.close()


@pytest.fixture
def admin(in_process_node):
    with serve_console_in_thread(in_process_node.node) as origin:
        yield ConsoleClient(origin, "ada")


def test_audit_page_shared_patient_id_shows_one_patient(admin):
    ambiguous = admin.post("/audit", patient="P1")
    assert (ambiguous.status_code, get_listed_job_ids(ambiguous)) == (400, [])
    assert '"NORTH", "SOUTH"' in get_page_text(ambiguous)
    assert set(get_listed_job_ids(admin.post("/audit", patient="P1", issuer="SOUTH"))) == {2}
    assert set(
        get_listed_job_ids(admin.post("/audit", patient="P1", issuer="", no_issuer="on"))
    ) == {3}
    assert admin.post("/audit", patient="P1", issuer="SOUTH", no_issuer="on").status_code == 400
    export = admin.post("/audit/export", format="jsonl", patient="P1", issuer="NORTH")
    assert {json.loads(line)["issuer"] for line in export.text.splitlines()} == {"NORTH"}


def test_job_list_filters_and_audits_by_issuer(in_process_node, admin):
    assert get_listed_job_ids(admin.post("/jobs", text="P1", no_issuer="on")) == [3]
    page = admin.post("/jobs", text="P1", issuer="NORTH")
    assert get_listed_job_ids(page) == [1]
    assert "P1 · issuer NORTH" in get_page_text(page)
    admin.post("/jobs", text="Jane")
    hits = [
        record
        for record in in_process_node.list_records(Action.SEARCH)
        if record.detail == "found by text Jane"
    ]
    assert {(record.patient_id, record.issuer, record.job_id) for record in hits} == {
        ("P1", "NORTH", None),
        ("P1", "SOUTH", None),
        ("P1", "", None),
        ("", "", 4),
        ("", "", 5),
    }


def test_job_page_audit_button_shows_only_that_patient(admin):
    for job_id in range(1, 6):
        form = search_page(r'(?s)action="/audit">(.*?)</form>', admin.get(f"/jobs/{job_id}"))
        fields = dict(re.findall(r'name="(\w+)" value="([^"]*)"', form))
        assert set(get_listed_job_ids(admin.post("/audit", **fields))) == {job_id}
