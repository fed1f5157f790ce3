import csv
import io
import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from db.audit.events import Action, AuditOutcome
from db.tables import Job
from models.errors import DermnodeError
from tests.support.audit import (
    insert_audit_records,
    list_audit_records,
    open_node,
    tamper_with_trail,
)
from tests.support.in_process_node import InProcessNode, write_tiny_series
from worker.cli.commands.audit import app

NAME = "Yamada^Tarou=山田^太郎"
FORMULA = '=HYPERLINK("x");=1+1'


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    database = open_node(tmp_path / "dermnode-data").database
    identity = {"patient_id": "P1", "patient_name": NAME, "accession": "A1", "study_uid": "1.2.3"}
    insert_audit_records(database, 3, peer="PACS@10.0.0.1", **identity)
    database.record_event(Action.ANALYSE, job_id=1, model_sha256="ab" * 32, **identity)
    database.record_event(
        Action.REFUSE, outcome=AuditOutcome.FAILURE, patient_id=FORMULA, detail="<b>\x1b[2J\n&"
    )
    yield database
    database.close()


def run_audit(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--patient P1", [1, 2, 3, 4]),
        ("--accession A1 --action Analyze", [4]),
        ("--study 1.2.3 --sender pacs", [1, 2, 3]),
        ("--model ABAB", [4]),
        ("--job 1 --actor node", [4]),
        ("--outcome FAILURE --since yesterday --until today", [5]),
        ("--until 2020", []),
        ("--limit 2 --before 5", [3, 4]),
    ],
)
def test_list_filter_returns_matching_records(database, options, expected):
    records = json.loads(run_audit("list", "--json", *options.split()).stdout)
    assert [record["id"] for record in records] == expected


def test_list_limit_prints_one_line_per_record_and_next_page(database):
    result = run_audit("list", "--limit", "2")
    assert len(result.stdout.splitlines()) == 3
    assert "\x1b" not in result.stdout
    assert "--before 4" in result.stderr
    assert "No record matches: patient P9" in run_audit("list", "--patient", "P9").stderr


@pytest.mark.parametrize(
    ("option", "value", "reason"),
    [
        ("--since", "3/4/2026", "could be"),
        ("--action", "eat", "there are start, stop"),
        ("--job", "9" * 30, "by its number"),
    ],
)
def test_list_invalid_filter_is_explained(database, option, value, reason):
    with pytest.raises(DermnodeError, match=reason):
        run_audit("list", option, value)


def test_list_and_export_are_audited_under_patient(database):
    run_audit("list", "--patient", "P1")
    run_audit("export", "--patient", "P1", "--format", "xml")
    read, exported = list_audit_records(database)[5:]
    assert (read.action, read.patient_id, read.detail) == (
        Action.READ_AUDIT,
        "P1",
        "patient P1: 4 shown",
    )
    assert (exported.action, exported.patient_id) == (Action.EXPORT_AUDIT, "P1")
    assert read.actor.startswith("cli:")


def test_export_all_formats_hold_same_records(database, tmp_path):
    for name in ("a.CSV", "a.jsonl", "a.xml"):
        assert run_audit("export", "--out", name, "--actor", "node").exit_code == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.CSV").read_text("utf-8-sig"))))
    json_records = [
        json.loads(line) for line in (tmp_path / "a.jsonl").read_text("utf-8").splitlines()
    ]
    assert [row["mac"] for row in rows] == [record["mac"] for record in json_records]
    assert [record["mac"] for record in json_records] == [
        record.mac for record in list_audit_records(database)[:5]
    ]
    assert rows[0]["patient_name"] == json_records[0]["patient_name"] == NAME
    assert (rows[4]["patient_id"], json_records[4]["patient_id"]) == ("'" + FORMULA, FORMULA)
    messages = ElementTree.parse(tmp_path / "a.xml").getroot()
    assert sorted(code.get("csd-code") for code in messages.iter("EventID")) == [
        "110103",
        "110104",
        "110113",
    ]
    assert NAME in [name.text for name in messages.iter("ParticipantObjectName")]


def test_export_existing_file_is_kept(database, tmp_path):
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(DermnodeError, match="exists"):
        run_audit("export", "--out", "a.csv")
    assert (tmp_path / "a.csv").read_text() == "mine"


def test_verify_edited_record_is_named_and_fails(database):
    assert "intact: records 1 to 5" in run_audit("verify").stdout
    tamper_with_trail(database, "UPDATE audit_records SET patient_id = 'P2' WHERE id = 2")
    result = run_audit("verify")
    assert (result.exit_code, "record 2 was edited" in result.stdout) == (1, True)
    verification = json.loads(run_audit("verify", "--json").stdout)
    assert (verification["intact"], verification["faults"][0]["record"]) == (False, 2)


def test_verify_after_new_key_reports_unverified_range(database):
    (database.chain.key_store.path / "key").unlink()
    assert run_audit("new-key").exit_code == 0
    output = run_audit("verify").stdout
    assert "records 6 to 6" in output
    assert "earlier records cannot be verified" in output


def list_record_ids(*options):
    records = json.loads(run_audit("list", "--json", *options).stdout)
    return [record["id"] for record in records if record["action"] != "read-audit"]


def test_list_shared_patient_id_requires_issuer(database):
    insert_audit_records(database, 1, patient_id="P1", issuer="NORTH")
    for command in ("list", "export"):
        with pytest.raises(DermnodeError, match=r'"" \(no issuer\), "NORTH"'):
            run_audit(command, "--patient", "P1")
    assert list_record_ids("--patient", "P1", "--issuer", "") == [1, 2, 3, 4]
    assert list_record_ids("--patient", "P1", "--issuer", "SOUTH") == []
    assert list_record_ids("--patient", "P1", "--issuer", "NORTH") == [6]
    assert (
        list_audit_records(database)[-1].patient_id,
        list_audit_records(database)[-1].issuer,
    ) == ("P1", "NORTH")


def test_list_single_issuer_includes_queries_without_issuer(database):
    insert_audit_records(database, 1, patient_id="P2", issuer="NORTH")
    database.record_event(Action.FETCH, patient_id="P2")
    assert list_record_ids("--patient", "P2") == [6, 7]
    assert list_audit_records(database)[-1].issuer == "NORTH"
    assert list_record_ids("--patient", "P2", "--issuer", "NORTH") == [6, 7]


@pytest.mark.parametrize("option", ["--patient", "--accession", "--study", "--job"])
def test_list_empty_identifier_is_refused(database, option):
    result = run_audit("list", option, " ")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "empty" in result.stderr


def test_list_issuer_without_patient_is_refused(database):
    with pytest.raises(DermnodeError, match="together with a patient ID"):
        run_audit("list", "--issuer", "NORTH")


def test_list_model_name_finds_every_version(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = InProcessNode(tmp_path / "dermnode-data")
    labels = {
        "1a" * 32: "drawn-vessels 1.0",
        "2b" * 32: "drawn-vessels 1.1",
        "3c" * 32: "drawn-vessels-2 1.0",
        "4d" * 32: "face 1 beta",
    }
    for _ in labels:
        node.receive(write_tiny_series(tmp_path / "sent"))
    with node.database.write() as transaction:
        for job_id, (digest, label) in enumerate(labels.items(), 1):
            job = transaction.get(Job, job_id)
            job.model_sha256, job.model_label = digest, f"{label} ({digest[:12]})"
            transaction.record_event(Action.ANALYSE, job)
        detail = "vessels: drawn-vessels 2.0 (5e5e5e5e5e5e)"
        transaction.record_event(Action.ADD_MODEL, model_sha256="5e" * 32, detail=detail)

    def list_hash_prefixes(model):
        records = json.loads(run_audit("list", "--json", "--model", model).stdout)
        return [record["model_sha256"][:2] for record in records]

    assert list_hash_prefixes("drawn-vessels") == ["1a", "2b", "5e"]
    assert list_hash_prefixes("drawn-vessels 1.0") == ["1a"]
    assert list_hash_prefixes("face") == ["4d"]
    assert list_hash_prefixes("simulated-skin") == []
    with pytest.raises(DermnodeError, match="no model matches 'drawn'"):
        run_audit("list", "--model", "drawn")
    node.database.close()
