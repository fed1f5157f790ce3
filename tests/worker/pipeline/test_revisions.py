"""Instances that arrive again, late or incompletely."""

from datetime import timedelta

import pytest
from pydicom import dcmread

from db import deliveries, recovery
from db.base import get_utc_now
from db.tables import AnalysisInput, DeliveryBatch, Job
from dicom_node.net.status import StoreRefusedError
from tests.support import study_factories
from tests.support.in_process_node import InProcessNode, write_tiny_series
from worker.admin import jobs
from worker.admin.retention import delete_orphaned_files
from worker.pipeline.job_analysis import JobSpec
from worker.pipeline.store_handler import StoreHandler


@pytest.fixture
def site(tmp_path):
    return InProcessNode(tmp_path / "node", destinations=[{"address": "PACS@127.0.0.1:104"}])


def read_latest_spec(site):
    with site.database.read() as session:
        return JobSpec.from_job(site.node, session, session.get(Job, site.list_rows(Job)[-1].id))


def test_store_instance_lost_file_is_accepted_again(site, tmp_path):
    site.receive(sections := write_tiny_series(tmp_path, count=3, modality="CFM"))
    read_latest_spec(site).paths[1].unlink()
    site.receive(sections)
    assert [path.exists() for path in read_latest_spec(site).paths] == [True] * 3
    assert len(site.list_records("duplicate")) == 2


def test_correction_reverted_with_identical_bytes_ends_with_first_name(site, tmp_path):
    (path,) = write_tiny_series(tmp_path, PatientName="A")
    original_bytes = path.read_bytes()
    site.receive([path])
    site.receive(study_factories.edit_files([path], PatientName="B"))
    path.write_bytes(original_bytes)
    site.receive([path])
    assert [input.patient_name for input in site.list_rows(AnalysisInput)] == ["A"]
    assert [job.revision for job in site.list_rows(Job)] == [1, 2, 3]
    assert dcmread(read_latest_spec(site).identity_path).PatientName == "A"


@pytest.mark.parametrize(
    ("aborted_count", "resent_from"),
    [(3, 0), (3, 3), (5, 0)],
    ids=["restarted", "resumed", "aborted after the last section"],
)
def test_aborted_stack_is_declined_until_sent_again(site, tmp_path, aborted_count, resent_from):
    sections = write_tiny_series(tmp_path, count=5, modality="CFM")
    site.receive(sections[:aborted_count], released=False)
    assert read_latest_spec(site).paths == []
    site.analyse()
    (job,) = site.list_rows(Job)
    assert job.state == "declined"
    assert f"interrupted after {aborted_count} images" in job.reason
    assert "The input is complete." not in [record.detail for record in site.list_records("queue")]

    site.receive(sections[resent_from:])
    spec = read_latest_spec(site)
    assert (spec.incomplete_reason, len(spec.paths), spec.options.revision) == ("", 5, 2)


def test_stack_cut_off_by_out_of_resources_status_is_declined(site, tmp_path, monkeypatch):
    sections = write_tiny_series(tmp_path, count=5, modality="CFM")
    store = StoreHandler.store_instance

    def store_until_disk_full(handler, received):
        if dcmread(received.path).InstanceNumber > 3:
            raise StoreRefusedError("the disk is full")
        store(handler, received)

    monkeypatch.setattr(StoreHandler, "store_instance", store_until_disk_full)
    site.receive(sections)
    assert "interrupted after 3 images" in read_latest_spec(site).incomplete_reason


def test_job_spec_incomplete_series_keeps_complete_stack(site, tmp_path):
    shared_attributes = {"modality": "CFM", "SeriesInstanceUID": "2.25.7", "ImagesInAcquisition": 3}
    site.receive(write_tiny_series(tmp_path, count=3, AcquisitionNumber=1, **shared_attributes))
    site.receive(
        write_tiny_series(tmp_path, count=2, first=4, AcquisitionNumber=2, **shared_attributes)
    )
    spec = read_latest_spec(site)
    assert "2 of 3 received" in spec.incomplete_reason
    assert [dcmread(path).InstanceNumber for path in spec.paths] == [1, 2, 3]


def test_reanalyse_job_incomplete_stack_keeps_collecting(site, tmp_path):
    site.receive(
        write_tiny_series(tmp_path, count=2, modality="CFM", ImagesInAcquisition=50), complete=False
    )
    jobs.withdraw_job(site.node, 1, "ann")
    jobs.reanalyse_job(site.node, 1, "ann", "withdrawn")
    assert [job.state for job in site.list_rows(Job)] == ["superseded", "collecting"]


def test_store_instance_other_called_title_reroutes_images(site, tmp_path):
    sections = write_tiny_series(tmp_path, count=3, modality="OT")
    for called in ("DERMNODE_DMS", "DERMNODE_RCM", "DERMNODE_RCM"):
        site.receive(sections, called=called)
    states = [(job.kind, job.state) for job in site.list_rows(Job)]
    assert states == [("vessels", "superseded")] * 3 + [("strata", "queued")]
    assert len(read_latest_spec(site).paths) == 3


def test_close_association_makes_only_its_jobs_due(site, tmp_path):
    site.receive(write_tiny_series(tmp_path, "P1", 2, "CFM"), complete=False)
    (before,) = site.list_rows(Job)
    site.receive(write_tiny_series(tmp_path, "P2", 2, "CFM"), complete=False)
    first, second = site.list_rows(Job)
    assert first.due_at == before.due_at < second.due_at <= get_utc_now()


def test_recover_after_crash_past_max_duration_parks_batch(site, tmp_path):
    site.receive(write_tiny_series(tmp_path))
    site.analyse()
    with site.database.write() as transaction:
        batch = transaction.get(DeliveryBatch, 1)
        assert deliveries.claim_batch(transaction, batch, "host:1", timedelta())
        no_retries = deliveries.RetryPolicy(timedelta(), timedelta())
        recovery.recover_after_crash(transaction, batch, "it died", 5, no_retries)
        assert {delivery.state for delivery in batch.deliveries} == {"parked"}


def test_delete_orphaned_files_running_job_keeps_marker(tmp_path):
    site = InProcessNode(tmp_path / "node", timing={"leftovers_s": 1e-9})
    site.receive(write_tiny_series(tmp_path))
    markers = []

    def delete_orphans():
        delete_orphaned_files(site.node)
        markers.extend(site.node.data_directory.list_pending_markers(0))

    site.analyse(meanwhile=delete_orphans)
    assert markers == [site.list_rows(Job)[0].directory]
