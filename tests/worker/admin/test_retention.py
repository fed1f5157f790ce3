import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from pydicom import dcmread, uid
from sqlalchemy import select
from typer.testing import CliRunner

from db.annotations import Annotation, save_annotation, select_unannotated_jobs
from db.audit.verification import verify_chain
from db.deliveries import mark_sent
from db.tables import Delivery, Job
from dicom_node.net.demo_scp import run_demo_pacs
from models.errors import DermnodeError
from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.requirements import find_free_port
from tests.support.study_factories import edit_files
from worker.admin import jobs, retention
from worker.admin.retention import (
    apply_retention,
    delete_orphaned_files,
    purge_patient,
    summarise_patient_data,
)
from worker.cli.commands.purge import app
from worker.node import SQLITE_FILE
from worker.pipeline.rejection import queue_due_rejections
from worker.storage.annotation_exports import AnnotationExport
from worker.storage.data_directory import DataDirectory


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with run_demo_pacs(tmp_path_factory.mktemp("pacs")) as running:
        yield running


@pytest.fixture
def make_node(tmp_path, pacs, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make_node(url=None, **settings):
        defaults = {"retention_days": 30, "destinations": [{"address": str(pacs.peer)}]}
        return InProcessNode(tmp_path / "dermnode-data", url, **defaults | settings)

    return make_node


@pytest.fixture
def source_directory(tmp_path):
    return tmp_path / "sent"


def age_and_apply_retention(node, days=31):
    node.backdate_inputs(days)
    apply_retention(node.node)
    return node.list_stored_patients()


def annotate_job(node, job):
    stack = Annotation(
        input_id=job.input_id, number=1, images=3, stacks=1, ve_start=2, marked_by="ann"
    )
    save_annotation(node.database, stack, job.id, "")


def run_purge(*options, answer=None):
    return CliRunner().invoke(app, options, input=answer, catch_exceptions=False)


def test_apply_retention_default_settings_delete_nothing(make_node, source_directory):
    node = make_node(retention_days=None)
    node.process_files(write_tiny_series(source_directory))
    assert age_and_apply_retention(node, 10_000) == {"P1"}


def test_apply_retention_deletes_only_delivered_or_unrouted_series(
    make_node, source_directory, database_url
):
    node = make_node(database_url)
    node.process_files(write_tiny_series(source_directory, "delivered", 3, "CFM"))
    node.process_files(write_tiny_series(source_directory, "unrouted", 2, "OT"))
    node.process_files(
        write_tiny_series(source_directory, "ignored", 2, "CT", SOPClassUID=uid.CTImageStorage)
    )
    node.process_files(write_tiny_series(source_directory, "marked", 3, "CFM"))
    annotate_job(node, node.list_rows(Job)[-1])
    node.receive(write_tiny_series(source_directory, "held"))
    node.analyse(hold=True)
    node.receive(write_tiny_series(source_directory, "undelivered"))
    node.analyse()
    node.receive(write_tiny_series(source_directory, "queued"))
    removed = {"delivered", "unrouted", "ignored"}
    retained = {"marked", "held", "undelivered", "queued"}

    assert age_and_apply_retention(node, 29.9) == removed | retained
    assert age_and_apply_retention(node, 0.2) == retained
    assert age_and_apply_retention(node) == retained
    removals = {record.patient_id: record for record in node.list_records("remove")}
    assert (removals.keys(), len(node.list_records("remove"))) == (removed, 3)
    assert removals["delivered"].detail == "3 images. Older than 30 days."
    assert removals["delivered"].input_sha256 == node.list_records("decline")[0].input_sha256
    assert verify_chain(node.database).violations == []

    node.process_files([])
    assert age_and_apply_retention(node, 0) == {"marked", "held"}


def test_apply_retention_no_destination_keeps_series(make_node, source_directory):
    node = make_node(destinations=[])
    node.process_files(write_tiny_series(source_directory))
    assert age_and_apply_retention(node) == {"P1"}


@pytest.mark.parametrize("research", [False, True])
def test_apply_retention_one_parked_destination_keeps_series(
    make_node, source_directory, pacs, research
):
    port = find_free_port()
    other = {"address": f"OTHER@127.0.0.1:{port}", "research": research}
    node = make_node(
        destinations=[{"address": str(pacs.peer)}, other], timing={"retry_days": 1e-12}
    )
    node.process_files(write_tiny_series(source_directory))
    node.deliver()
    assert {row.state for row in node.list_rows(Delivery)} == {"sent", "parked"}
    assert age_and_apply_retention(node) == {"P1"}
    with run_demo_pacs(source_directory / "other", "OTHER", port):
        jobs.retry_parked(node.node, "ann")
        node.deliver()
    assert age_and_apply_retention(node, 0) == set()


def test_apply_retention_unforwarded_originals_are_kept(make_node, source_directory):
    node = make_node(senders=[{"ae_title": "SCANNER", "address": "127.0.0.1", "device": True}])
    node.receive(write_tiny_series(source_directory, modality="OT"))
    assert age_and_apply_retention(node) == {"P1"}
    node.deliver()
    assert age_and_apply_retention(node, 0) == set()


def test_apply_retention_series_waits_for_newest_instance(make_node, source_directory):
    node = make_node()
    first, second = write_tiny_series(source_directory, count=2)
    node.process_files([first])
    node.backdate_inputs(20)
    node.process_files([second])
    files = node.list_files()
    assert (age_and_apply_retention(node, 20), node.list_files()) == ({"P1"}, files)
    assert (age_and_apply_retention(node, 20), node.list_files()) == (set(), set())


def test_apply_retention_several_batches_are_removed(make_node, source_directory, monkeypatch):
    monkeypatch.setattr(retention.retention, "_PAGE_SIZE", 2)
    node = make_node()
    for number in range(7):
        node.receive(
            write_tiny_series(
                source_directory, f"P{number}", modality="DMS" if number < 3 else "OT"
            )
        )
    assert age_and_apply_retention(node) == {"P0", "P1", "P2"}


def test_store_after_retention_repeat_is_duplicate_and_late_instance_declined(
    make_node, source_directory
):
    node = make_node()
    *early, late = write_tiny_series(source_directory, count=4, modality="CFM")
    node.process_files(early)
    assert age_and_apply_retention(node) == set()
    node.process_files(early)
    assert (len(node.list_rows(Job)), node.list_files()) == (1, set())
    with pytest.raises(DermnodeError, match="have been removed"):
        jobs.resend_job(node.node, 1, "ann")

    node.process_files([late])
    job = node.list_rows(Job)[-1]
    assert (job.revision, job.state, bool(job.delivered_at)) == (2, "declined", True)
    assert "3 earlier images have been removed" in job.reason
    assert age_and_apply_retention(node) == set()


def test_withdraw_after_retention_sends_rejection_note(make_node, source_directory, pacs):
    node = make_node()
    node.process_files(write_tiny_series(source_directory))
    assert age_and_apply_retention(node) == set()
    jobs.withdraw_job(node.node, 1, "ann")
    assert age_and_apply_retention(node) == {"P1"}
    node.deliver()
    assert dcmread(pacs.files[-1]).Modality == "KO"
    assert age_and_apply_retention(node) == set()


def test_purge_patient_deletes_only_that_patient(make_node, source_directory, database_url):
    node = make_node(database_url)
    node.process_files(write_tiny_series(source_directory, "P10"))
    others = node.list_files()
    stack = write_tiny_series(source_directory, "P1", 3, "CFM")
    node.process_files(stack)
    annotate_job(node, node.list_rows(Job)[-1])
    node.receive(write_tiny_series(source_directory, "P1"))
    node.analyse()
    node.receive(write_tiny_series(source_directory, "P1"))
    patient = summarise_patient_data(node.node, "P1", None)
    assert (patient.series_count, patient.retained_count, patient.unsent_count > 0) == (3, 1, True)
    node.receive(
        write_tiny_series(source_directory, "P1", modality="OT")
    )  # while the administrator is being asked

    purge_patient(node.node, patient, "ann")
    node.process_files([])
    assert node.list_files() == others
    assert [job.state for job in node.list_rows(Job)[1:]] == ["declined", *["superseded"] * 3]
    assert {(row.patient_id, row.actor) for row in node.list_records("remove")} == {("P1", "ann")}
    with node.database.read() as session:
        assert session.query(Annotation).count() == 0

    node.process_files(stack)
    new_job = node.list_rows(Job)[-1]
    assert (new_job.revision, new_job.reason) == (2, "It is noise.")
    assert verify_chain(node.database).violations == []


def test_purge_patient_during_analysis_leaves_no_files(make_node, source_directory):
    node = make_node()
    node.receive(write_tiny_series(source_directory))
    node.analyse(
        meanwhile=lambda: purge_patient(
            node.node, summarise_patient_data(node.node, "P1", None), "ann"
        )
    )
    assert (node.list_files(), node.list_rows(Delivery)) == (set(), [])


def test_purge_command_confirms_and_refuses_ambiguous_patient(make_node, source_directory):
    node = make_node()
    for issuer in ("", "NORTH"):
        node.receive(
            write_tiny_series(
                source_directory, IssuerOfPatientID=issuer, PatientName=f"Doe^{issuer}\a"
            )
        )
    node.receive(write_tiny_series(source_directory, ""))
    for patient, reason in [("P1", "several issuers"), ("P2", "no images"), (" ", "empty")]:
        with pytest.raises(DermnodeError, match=reason):
            run_purge("--patient-id", patient, "--yes")
    result = run_purge("--patient-id", "P1", "--issuer", "NORTH", answer="n\n")
    assert (result.exit_code, len(node.list_files())) == (1, 3)
    assert "Delete 1 series of Doe^NORTH" in result.output
    assert "\a" not in result.output
    assert run_purge("--patient-id", "P1", "--issuer", "", answer="y\n").exit_code == 0
    with pytest.raises(DermnodeError, match="several issuers"):
        run_purge("--patient-id", "P1", "--yes")
    assert run_purge("--patient-id", "P1", "--issuer", "NORTH", "--yes").exit_code == 0
    assert node.list_stored_patients() == {""}
    assert [record.issuer for record in node.list_records("remove")] == ["", "NORTH"]


def test_purge_unclaimed_files_deletes_only_the_patients(make_node, source_directory, tmp_path):
    backup_node = InProcessNode(tmp_path / "lost")
    for patient_id, issuer in [("P1", "NORTH"), ("P1", "SOUTH"), ("P10", "NORTH")]:
        backup_node.receive(
            write_tiny_series(source_directory, patient_id, IssuerOfPatientID=issuer)
        )
    backup_node.analyse()
    node = make_node()
    for name in ("images", "results"):
        shutil.copytree(backup_node.root / name, node.root / "unclaimed" / name)

    def count_files():
        datasets = map(dcmread, (node.root / "unclaimed").rglob("*.dcm"))
        return Counter((row.PatientID, row.IssuerOfPatientID) for row in datasets)

    expected = count_files()
    with pytest.raises(DermnodeError, match=r'several issuers.*"NORTH", "SOUTH"'):
        run_purge("--patient-id", "P1", "--yes")
    result = run_purge("--patient-id", "P1", "--issuer", "NORTH", "--yes")
    deleted_count = expected.pop(("P1", "NORTH"))
    assert deleted_count > 1
    assert f"left by a restore: {deleted_count}" in result.output
    assert count_files() == expected
    assert {(row.patient_id, row.issuer) for row in node.list_records("remove")} == {
        ("P1", "NORTH")
    }


def test_purge_unreadable_unclaimed_file_is_reported_and_kept(make_node, source_directory):
    node = make_node()
    node.receive(write_tiny_series(source_directory))
    damaged = node.node.data_directory.create_directory("unclaimed/images") / "damaged.dcm"
    damaged.write_bytes(b"truncated")
    for outcome in ("files are deleted", "no images"):
        with pytest.raises(DermnodeError, match=f"{outcome}.*cannot be read.*damaged.dcm"):
            run_purge("--patient-id", "P1", "--yes")
    assert (node.list_files(), damaged.exists()) == (set(), True)


def test_purge_patient_undeletable_files_are_reported_and_swept(
    make_node, source_directory, monkeypatch
):
    def raise_permission_error(*_):
        raise PermissionError

    node = make_node(timing={"leftovers_s": 1e-9})
    node.process_files(write_tiny_series(source_directory))
    with monkeypatch.context() as patch, pytest.raises(DermnodeError, match="not be deleted"):
        patch.setattr(DataDirectory, "delete_path", raise_permission_error)
        purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
    node.process_files(write_tiny_series(source_directory, "P2"))
    # A crash after the commit leaves this marker.
    node.node.data_directory.add_pending_marker(node.list_rows(Job)[-1].directory)
    delete_orphaned_files(node.node)
    assert node.list_stored_patients() == {"P2"}


def test_purge_patient_holds_no_write_lock_during_file_work(
    make_node, source_directory, monkeypatch
):
    node = make_node(timing={"leftovers_s": 1e-9})
    node.process_files(write_tiny_series(source_directory))
    calls = []

    def check_lock_before(method):
        def call_method(data_directory, name):
            with closing(sqlite3.connect(node.root / SQLITE_FILE, timeout=0)) as connection:
                connection.execute("BEGIN IMMEDIATE")
            calls.append(method.__name__)
            method(data_directory, name)

        return call_method

    for name in ("add_pending_marker", "delete_path"):
        monkeypatch.setattr(DataDirectory, name, check_lock_before(getattr(DataDirectory, name)))
    node.node.data_directory.create_results_directory("results/orphan")
    purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
    delete_orphaned_files(node.node)
    assert Counter(calls) == {"add_pending_marker": 3, "delete_path": 3}
    assert node.list_files() == set()


def test_purge_patient_exported_rows_are_removed_and_unreadable_csv_reported(
    make_node, source_directory
):
    node = make_node()
    node.receive(write_tiny_series(source_directory))
    export = AnnotationExport.create(node.node.data_directory)
    export.get_series_directory(1).mkdir()
    export.manifest.write_text('stack;note\njob-1;"two\nlines"\njob-10;see job-1 too\n.\\job-1;\n')
    (export.directory / "edited.csv").write_text("stack\njob-1\n", "utf-16")
    with pytest.raises(DermnodeError, match=r"not be deleted or edited.*edited\.csv"):
        purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
    assert export.manifest.read_text() == "stack;note\njob-10;see job-1 too\n"
    assert (export.get_series_directory(1).exists(), node.list_files()) == (False, set())


def list_note_states(node):
    with node.database.read() as session:
        return [row.state for row in session.scalars(select(Delivery)) if row.role == "rejection"]


def test_purge_patient_unsent_rejection_note_is_still_delivered(make_node, source_directory, pacs):
    node = make_node()
    node.process_files(write_tiny_series(source_directory))
    jobs.withdraw_job(node.node, 1, "ann")
    purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
    assert node.list_files() == set()
    queue_due_rejections(node.node)
    node.deliver()
    assert sorted(list_note_states(node)) == ["sent", "superseded"]
    assert dcmread(pacs.files[-1]).SeriesDescription == "Results withdrawn"
    assert age_and_apply_retention(node) == set()


def test_purge_patient_during_revision_rejects_replaced_results(make_node, source_directory):
    node = make_node()
    sections = write_tiny_series(source_directory, count=4, modality="CFM")
    node.process_files(sections[:2])
    node.receive(sections[2:])
    purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
    queue_due_rejections(node.node)
    node.deliver()
    assert list_note_states(node) == ["sent"]


def test_select_unannotated_jobs_note_after_purge_offers_no_stack(make_node, source_directory):
    node = make_node()
    sections = write_tiny_series(source_directory, count=4, modality="CFM")
    node.process_files(sections[:2])
    node.receive(sections[2:])
    node.analyse()
    with node.database.write() as transaction:
        assert [job.id for job in transaction.scalars(select_unannotated_jobs("strata"))] == [2]
        mark_sent(transaction, transaction.get(Job, 2).deliveries)
    purge_patient(node.node, summarise_patient_data(node.node, "P1", None), "ann")
    queue_due_rejections(node.node)
    assert "pending" in list_note_states(node)
    with node.database.read() as session:
        assert session.scalars(select_unannotated_jobs("strata")).all() == []


def test_receive_deleted_stack_with_other_bytes_makes_one_revision(
    make_node, source_directory, database_url
):
    node = make_node(database_url)
    sections = write_tiny_series(source_directory, count=3, modality="CFM", ImagesInAcquisition=3)
    node.process_files(sections)
    assert age_and_apply_retention(node) == set()
    node.receive(edit_files(sections, StationName="PACS"), complete=False)
    assert [job.state for job in node.list_rows(Job)] == ["declined", "queued"]
