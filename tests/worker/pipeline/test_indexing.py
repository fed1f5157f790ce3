"""The clinical context and the jobs that a received instance gets."""

from datetime import date, time

import pytest

from db.tables import AnalysisInput, HoldCause, Job
from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.study_factories import edit_files

LESION = {"TrackingID": "L1", "TrackingUID": "2.25.11", "BodyPartExamined": "BACK"}


@pytest.fixture
def site(tmp_path):
    return InProcessNode(tmp_path / "node")


def test_index_instance_correction_updates_age_and_keeps_lesion(tmp_path, database_url):
    site = InProcessNode(tmp_path / "node", database_url)
    study = {"StudyDate": "20260504", "StudyTime": "1015", "PatientAge": "018M", "PatientSex": "M"}
    paths = write_tiny_series(tmp_path, count=2, modality="CFM", **study, **LESION)
    site.receive(paths)
    (input,) = site.list_rows(AnalysisInput)
    assert (input.study_date, input.study_time) == (date(2026, 5, 4), time(10, 15))
    assert (input.patient_age_years, input.patient_sex) == (1, "M")

    site.receive(edit_files(paths, PatientBirthDate="19650505", PatientSex="F"))
    (input,) = site.list_rows(AnalysisInput)
    assert (input.patient_age_years, input.patient_sex) == (60, "F")
    assert (input.tracking_id, input.tracking_uid, input.body_site) == tuple(LESION.values())


def test_index_instance_series_of_two_lesions_has_no_lesion(site, tmp_path):
    paths = write_tiny_series(tmp_path, count=3, modality="CFM", **LESION)
    edit_files(paths[1:2], TrackingID="L2", TrackingUID="2.25.12")
    site.receive(paths)
    (input,) = site.list_rows(AnalysisInput)
    assert (input.tracking_id, input.tracking_uid, input.body_site) == ("", "", "BACK")


@pytest.mark.filterwarnings("ignore")
def test_index_instance_malformed_context_is_stored_as_absent(site, tmp_path):
    site.receive(
        write_tiny_series(tmp_path, StudyDate="20261399", StudyTime="99", PatientAge="old")
    )
    (input,) = site.list_rows(AnalysisInput)
    assert (input.study_date, input.study_time, input.patient_age_years) == (None, None, None)


def test_record_duplicate_called_title_queues_unrouted_job(site, tmp_path):
    paths = write_tiny_series(tmp_path, count=2, modality="OT")
    site.receive(paths)
    assert [job.hold_cause for job in site.list_rows(Job)] == [HoldCause.UNROUTED]
    site.receive(paths, called="DERMNODE_RCM")
    assert [(job.kind, job.state) for job in site.list_rows(Job)] == [("strata", "queued")]
