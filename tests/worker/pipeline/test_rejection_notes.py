"""Rejection notes for withdrawn and replaced results, and the purpose of what is sent."""

import csv
import json
from datetime import timedelta
from importlib import import_module

import pytest
from pydicom import dcmread
from sqlalchemy import text, update
from typer.testing import CliRunner

from db import deliveries
from db.tables import Delivery, DeliveryBatch, FindingRow, Job, MeasurementRow, ResultInstance
from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.results import rejection_note
from models.errors import DermnodeError
from models.measurement import Unit
from tests.support import study_factories
from tests.support.console_client import (
    ConsoleClient,
    add_users,
    get_page_text,
    serve_console_in_thread,
)
from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.requirements import find_free_port
from worker.admin import jobs
from worker.cli.commands.jobs import app
from worker.pipeline.rejection import queue_due_rejections


@pytest.fixture
def pacs(tmp_path):
    with run_demo_pacs(tmp_path / "pacs") as running:
        yield running


@pytest.fixture
def create_site(tmp_path, pacs, monkeypatch):
    """Each call opens the same data directory, as a restart with other settings does."""
    monkeypatch.chdir(tmp_path)

    def create_site(research=False, names=("PACS",), **settings):
        destinations = [
            {"name": name, "address": str(pacs.peer), "research": research} for name in names
        ]
        return InProcessNode(tmp_path / "dermnode-data", destinations=destinations, **settings)

    return create_site


def read_notes(pacs):
    return [dataset for dataset in map(dcmread, pacs.files) if dataset.Modality == "KO"]


def get_rejected_uids(note):
    return {
        element.value for element in note.iterall() if element.keyword == "ReferencedSOPInstanceUID"
    }


def get_result_uids(site, job_id):
    results = site.list_rows(ResultInstance)
    return {row.sop_uid for row in results if row.job_id == job_id and row.role != "rejection"}


def get_note_deliveries(site):
    note_ids = {row.id for row in site.list_rows(ResultInstance) if row.role == "rejection"}
    return [row for row in site.list_rows(Delivery) if row.result_id in note_ids]


def test_revision_rejects_predecessor_once_after_new_results(
    create_site, pacs, tmp_path, database_url
):
    site = create_site(database_url=database_url)
    sections = write_tiny_series(tmp_path, count=6, modality="CFM")
    site.process_files(sections[:2])
    delivered_at = site.list_rows(Job)[0].delivered_at
    site.receive(sections[2:4])
    queue_due_rejections(site.node)
    assert not get_note_deliveries(site)

    site.process_files([])
    assert dcmread(pacs.files[-1]).SeriesDescription == "Results replaced"
    site.process_files(sections[4:])
    expected = [get_result_uids(site, 1), get_result_uids(site, 2)]
    assert list(map(get_rejected_uids, read_notes(pacs))) == expected
    assert site.list_rows(Job)[0].delivered_at == delivered_at
    assert not any(job.rejection_due for job in site.list_rows(Job))
    assert site.list_files()


def test_revision_notifies_only_destinations_that_may_hold_results(create_site, tmp_path):
    site = create_site(names=("REMOVED", "DOWN"))
    sections = write_tiny_series(tmp_path, count=4, modality="CFM")
    site.receive(sections[:2])
    site.analyse()
    site.deliver("REMOVED")
    site = create_site(names=("DOWN", "ADDED"))
    site.receive(sections[2:])
    site.analyse(hold=True)
    names = {batch.id: batch.destination for batch in site.list_rows(DeliveryBatch)}
    assert [names[note.batch_id] for note in get_note_deliveries(site)] == ["REMOVED"]


def test_revision_keeps_object_whose_uid_it_reuses(create_site, pacs, tmp_path):
    site = create_site()
    sections = write_tiny_series(tmp_path, count=4, modality="CFM")
    site.process_files(sections[:2])
    shared, obsolete = site.list_rows(ResultInstance)
    site.receive(sections[2:])
    with site.database.write() as transaction:
        columns = "number", "role", "sop_uid", "sop_class_uid", "series_uid", "transfer_syntax"
        fields = {name: getattr(shared, name) for name in columns}
        transaction.add(ResultInstance(job_id=2, sha256="", **fields))
        transaction.execute(update(Job).filter_by(id=2).values(state="done"))
    queue_due_rejections(site.node)
    site.deliver()
    assert list(map(get_rejected_uids, read_notes(pacs))) == [{obsolete.sop_uid}]


def test_correction_reissues_unsent_note_with_latest_name(create_site, pacs, tmp_path):
    site = create_site()
    paths = write_tiny_series(tmp_path, PatientName="A")
    site.process_files(paths)
    site.receive(study_factories.edit_files(paths, PatientName="B"))
    site.analyse()
    site.process_files(study_factories.edit_files(paths, PatientName="A"))
    assert {str(dcmread(path).PatientName) for path in pacs.files} == {"A"}
    assert list(map(get_rejected_uids, read_notes(pacs))) == [get_result_uids(site, 1)]


def test_rerouted_images_reject_results_of_other_analysis(create_site, pacs, tmp_path):
    site = create_site()
    sections = write_tiny_series(tmp_path, count=3, modality="OT")
    site.receive(sections, called="DERMNODE_RCM")
    site.process_files([])
    site.receive(sections, called="DERMNODE_DMS")
    queue_due_rejections(site.node)
    site.deliver()
    assert list(map(get_rejected_uids, read_notes(pacs))) == [get_result_uids(site, 1)]
    assert site.list_rows(Job)[0].state == "superseded"


def test_note_is_written_outside_write_lock_and_queued_once(create_site, tmp_path, monkeypatch):
    site = create_site()
    site.process_files(write_tiny_series(tmp_path))
    write_rejection = rejection_note.write_rejection_note

    def write_during_competing_call(*arguments, **options):
        monkeypatch.setattr(rejection_note, "write_rejection_note", write_rejection)
        queue_due_rejections(site.node)
        assert len(get_note_deliveries(site)) == 1
        competing_calls.append(True)
        return write_rejection(*arguments, **options)

    competing_calls = []
    monkeypatch.setattr(rejection_note, "write_rejection_note", write_during_competing_call)
    jobs.withdraw_job(site.node, 1, "ann")
    assert (competing_calls, len(get_note_deliveries(site))) == ([True], 1)
    assert site.list_files()


def test_withdrawal_write_error_leaves_note_due(create_site, pacs, tmp_path, monkeypatch):
    site = create_site()
    site.process_files(write_tiny_series(tmp_path))

    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(rejection_note, "write_rejection_note", raise_disk_full)
        assert "has not been written yet" in jobs.withdraw_job(site.node, 1, "ann")
    queue_due_rejections(site.node)
    site.deliver()
    assert list(map(get_rejected_uids, read_notes(pacs))) == [get_result_uids(site, 1)]


def test_withdrawal_during_transfer_rejects_only_stored_objects(create_site, pacs, tmp_path):
    site = create_site()
    site.receive(write_tiny_series(tmp_path))
    site.analyse()
    with site.database.write() as transaction:
        deliveries.claim_batch(
            transaction, transaction.get(DeliveryBatch, 1), "host:1", timedelta(hours=1)
        )
    assert "transfer to PACS is in progress" in jobs.withdraw_job(site.node, 1, "ann")
    with site.database.write() as transaction:
        deliveries.mark_sent(transaction, [transaction.get(Delivery, 1)])
        deliveries.release_batch(transaction, transaction.get(DeliveryBatch, 1))
    queue_due_rejections(site.node)
    site.deliver()
    assert list(map(get_rejected_uids, read_notes(pacs))) == [
        {site.list_rows(ResultInstance)[0].sop_uid}
    ]


@pytest.mark.parametrize("research", [True, False])
def test_delivery_changed_purpose_parks_results_originals_and_notes(
    create_site, pacs, tmp_path, research
):
    senders = [{"ae_title": "SCANNER", "address": "127.0.0.1", "device": True}]
    site = create_site(research, senders=senders)
    site.process_files(write_tiny_series(tmp_path, "P1"))
    jobs.withdraw_job(site.node, 1, "ann")
    site.receive(write_tiny_series(tmp_path, "P2"))
    site.analyse()
    stored_count = len(pacs.files)

    site = create_site(not research, senders=senders)
    site.deliver()
    assert "only once it is a" in jobs.retry_parked(site.node, "ann")
    site.deliver()
    parked = [row for row in site.list_rows(Delivery) if row.state == "parked"]
    assert (len(pacs.files), len(parked)) == (stored_count, 4)
    assert all(f"research = {str(research).lower()}" in row.reason for row in parked)

    site = create_site(research, senders=senders)
    jobs.retry_parked(site.node, "ann")
    site.deliver()
    assert len(pacs.files) == stored_count + 4


@pytest.mark.parametrize("research", [True, False])
def test_run_job_changed_purpose_replaces_the_queued_job(create_site, pacs, tmp_path, research):
    create_site(research).receive(write_tiny_series(tmp_path, "P1"))
    site = create_site(not research)
    site.analyse()
    site.analyse()
    site.deliver()
    states = [(job.research, job.state) for job in site.list_rows(Job)]
    assert states == [(research, "superseded"), (not research, "declined")]
    assert len(pacs.files) == 2


@pytest.mark.parametrize("research", [True, False])
def test_migration_infers_purpose_of_unsent_originals(
    create_site, tmp_path, database_url, research
):
    senders = [{"ae_title": "SCANNER", "address": "127.0.0.1", "device": True}]
    site = create_site(research, senders=senders, database_url=database_url)
    site.receive(write_tiny_series(tmp_path, "ANALYSED"))
    site.analyse()
    site.receive(write_tiny_series(tmp_path, "QUEUED"))
    migration = import_module("db.migrations.versions.0005_rejections")
    with site.database.write() as transaction:
        transaction.execute(update(Delivery).values(research=None))
        transaction.execute(text(migration._INFER_PURPOSE))
    assert [row.research for row in site.list_rows(Delivery) if row.instance_id] == [research] * 2


def test_cli_list_issuer_option_selects_one_patient(create_site, tmp_path):
    site = create_site()
    site.receive(
        [*write_tiny_series(tmp_path), *write_tiny_series(tmp_path, IssuerOfPatientID="NORTH")]
    )
    for issuer in ("", "NORTH"):
        arguments = ["list", "--search", "P1", "--issuer", issuer, "--json"]
        listed = json.loads(CliRunner().invoke(app, arguments).stdout)
        assert [job["issuer"] for job in listed] == [issuer]


def test_cli_withdrawn_job_is_reanalysed_only_after_confirmation(create_site, tmp_path):
    def run_jobs(*arguments, answer=None):
        return CliRunner().invoke(app, arguments, answer)

    site = create_site()
    site.process_files(write_tiny_series(tmp_path))
    jobs.withdraw_job(site.node, 1, "ann")
    output = run_jobs("show", "1").stdout
    assert "State      withdrawn" in output
    assert "PACS may still hold 2 of this job's objects: its rejection note is pending" in output
    assert "withdrawn" in run_jobs("list").stdout

    site.deliver()
    assert "has no unsent objects" in str(run_jobs("retry", "1").exception)
    assert run_jobs("reanalyze", "1", answer="n\n").exit_code == 1
    assert len(site.list_rows(Job)) == 1
    assert "revision 2, is queued" in run_jobs("reanalyze", "1", answer="y\n").stdout
    with pytest.raises(DermnodeError, match="has a later revision"):
        jobs.reanalyse_job(site.node, 1, "ann", "withdrawn")


def test_console_withdrawn_job_is_labelled_and_stale_forms_start_no_analysis(create_site, tmp_path):
    site = create_site(console={"port": find_free_port()})
    site.process_files(write_tiny_series(tmp_path))
    with site.database.write() as transaction:
        fields = {"key": "area", "name": "Area", "unit": Unit.PERCENT, "remark": ""}
        measurements = [MeasurementRow(value=1, reported=True, **fields)]
        transaction.add(FindingRow(job_id=1, number=1, notes=[], measurements=measurements))
    add_users(site.database)
    with serve_console_in_thread(site.node) as origin:
        admin = ConsoleClient(origin, "ada")
        page = get_page_text(admin.post("/jobs/1/withdraw"))
        assert "Superseded" not in page
        assert "PACS may still hold 2 of this job's objects" in page
        assert "the withdrawn values will be sent again" in page
        (row,) = csv.DictReader(admin.get("/jobs/1/measurements.csv").text.splitlines())
        assert row["status"] == "withdrawn"
        assert "PACS may still hold 2" in row["warning"]

        site.deliver()
        assert admin.post("/jobs/1/retry").status_code == 409
        assert admin.post("/jobs/1/reanalyze").status_code == 400
        assert admin.post("/jobs/1/reanalyze", expected_status="declined").status_code == 409
        assert len(site.list_rows(Job)) == 1
        admin.post("/jobs/1/reanalyze", expected_status="withdrawn")
        assert [job.status for job in site.list_rows(Job)] == ["withdrawn", "queued"]
