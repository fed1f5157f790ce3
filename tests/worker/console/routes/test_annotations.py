"""Saving, retaining, exporting and purging the annotations of the node's stacks."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import func, select, update

from db.annotations import Annotation, StaleAnnotationError, get_annotations, save_annotation
from db.authentication import Login
from db.base import get_utc_now
from db.tables import AnalysisInput, Job
from models.strata.findings import StrataAnnotation
from tests.support.audit import list_audit_records
from tests.support.console_client import (
    HELD_JOB,
    MARKUP_HELD_JOB,
    PASSWORD,
    PHOTOGRAPH_JOB,
    SECTION_COUNT,
    STACK_JOB,
    ConsoleClient,
    get_page_text,
)
from tests.support.study_factories import simulate_small_stack
from worker.admin.retention import apply_retention, purge_patient, summarise_patient_data
from worker.datasets.manifests.strata import read_strata_manifest
from worker.datasets.stack_loading import load_display_stack
from worker.storage.annotation_exports import find_newest_export

BOUNDARIES = StrataAnnotation(ve_start=4, dej_start=9, pd_start=None, surface=2)


def annotate_job(client, job_id, boundaries=BOUNDARIES):
    return client.annotate(f"/marking/{job_id}/1", boundaries)


def flag_unusable(client, job_id):
    url = f"/marking/{job_id}/1"
    return client.submit_form(client.get(url), url, unusable="true")


def get_saved_annotation(node, job_id):
    with node.database.read() as session:
        return get_annotations(session, session.get(Job, job_id).input_id).get(1)


def export_manifest(node, admin):
    assert "dermnode train strata" in get_page_text(admin.post("/marking/export"))
    return find_newest_export(node.data_directory).manifest


def count_annotations(node):
    with node.database.read() as session:
        return session.scalar(select(func.count()).select_from(Annotation))


def test_save_stack_valid_form_opens_next_and_is_audited(node, viewer):
    assert viewer.get("/marking/next").url.path == f"/marking/{MARKUP_HELD_JOB}/1"
    page = viewer.post(f"/marking/{MARKUP_HELD_JOB}/1", sections=SECTION_COUNT, unusable="true")
    assert page.url.path == f"/marking/{HELD_JOB}/1"
    assert annotate_job(viewer, HELD_JOB).url.path == f"/marking/{STACK_JOB}/1"
    assert "Left to annotate 0" in get_page_text(annotate_job(viewer, STACK_JOB))
    assert 'name="dej_start" value="9"' in viewer.get(f"/marking/{HELD_JOB}/1").text
    records = [
        (r.actor, r.job_id, r.detail)
        for r in list_audit_records(node.database)
        if r.action == "mark"
    ]
    assert records[:2] == [
        ("vic", MARKUP_HELD_JOB, "stack 1: unusable"),
        ("vic", HELD_JOB, "stack 1: surface 2, ve_start 4, dej_start 9, pd_start none"),
    ]


def test_save_stack_invalid_boundaries_names_the_cause(node, viewer):
    url = f"/marking/{HELD_JOB}/1"
    for response, cause in (
        (annotate_job(viewer, HELD_JOB, StrataAnnotation(9, 4, None)), "is above"),
        (
            annotate_job(viewer, HELD_JOB, StrataAnnotation(4, 9, SECTION_COUNT + 1)),
            f"has {SECTION_COUNT} sections",
        ),
        (annotate_job(viewer, HELD_JOB, StrataAnnotation(0, 9, None)), "greater than 0"),
        (viewer.post(url, sections=SECTION_COUNT, surface=1), "Not all four"),
        (viewer.annotate(url, BOUNDARIES, SECTION_COUNT - 1), "changed while it was open"),
        (annotate_job(viewer, PHOTOGRAPH_JOB), "has no stack 1"),
    ):
        assert response.is_client_error
        assert cause in get_page_text(response)
    assert not count_annotations(node)


def test_export_has_latest_annotations_and_no_patient_data(node, admin):
    assert "no marks to export" in get_page_text(admin.post("/marking/export"))
    annotate_job(admin, STACK_JOB)
    assert [row.simulated for row in read_strata_manifest(export_manifest(node, admin))] == [True]

    annotate_job(admin, HELD_JOB, StrataAnnotation(1, 2, 3))
    url = f"/marking/{HELD_JOB}/1"
    admin.annotate(url, BOUNDARIES, version=admin.get_version(url))
    admin.post(f"/marking/{MARKUP_HELD_JOB}/1", sections=SECTION_COUNT, unusable="true")
    manifest = export_manifest(node, admin)
    (row,) = read_strata_manifest(manifest)  # the phantom would make it all count as simulated
    assert (row.annotation, row.simulated) == (BOUNDARIES, False)
    assert np.array_equal(
        list(load_display_stack(row).sections), simulate_small_stack(2).stack.sections
    )
    assert not any(text in manifest.read_text() for text in ("P-4", "A-4", "ller"))
    assert [r.patient_id for r in list_audit_records(node.database) if r.action == "export-marks"][
        -1
    ] == "P-4"


def test_annotation_changed_sections_is_invalidated(node, viewer):
    annotate_job(viewer, MARKUP_HELD_JOB)
    with node.database.write() as transaction:
        transaction.get(Job, MARKUP_HELD_JOB).input.images[-1].replaced = True
    assert "Annotated 0" in viewer.read("/marking")
    assert viewer.get("/marking/next").url.path == f"/marking/{MARKUP_HELD_JOB}/1"


def test_retention_annotated_stack_is_kept(node, admin):
    def apply_and_list_retained():
        apply_retention(replace(node, settings=node.settings.model_copy(update=one_day)))
        return [
            admin.get(f"/jobs/{n}/originals.zip").is_success for n in (STACK_JOB, PHOTOGRAPH_JOB)
        ]

    one_day = {"retention_days": 1}
    with node.database.write() as transaction:
        transaction.execute(
            update(AnalysisInput).values(received_at=get_utc_now() - timedelta(days=2))
        )
    annotate_job(admin, STACK_JOB)
    assert apply_and_list_retained() == [True, False]
    flag_unusable(admin, STACK_JOB)
    assert apply_and_list_retained() == [True, False]
    url = f"/marking/{STACK_JOB}/1"
    admin.submit_form(admin.get(url), url, discard="true")
    assert apply_and_list_retained() == [False, False]
    page = admin.read(f"/jobs/{STACK_JOB}")
    assert "images have been removed" in page
    assert "µm" in page


def test_purge_removes_annotations_from_database_and_exports(node, admin):
    annotate_job(admin, HELD_JOB)
    annotate_job(admin, MARKUP_HELD_JOB, StrataAnnotation(5, 10, 15))
    manifests = [export_manifest(node, admin), export_manifest(node, admin)]
    edited = manifests[0].with_name("with split.csv")
    edited.write_text(manifests[0].read_text().replace(",", ";"))

    purge_patient(node, summarise_patient_data(node, "P-4", None), "test")

    assert count_annotations(node) == 1
    for manifest in (*manifests, edited):
        (row,) = read_strata_manifest(manifest)
        assert row.annotation == StrataAnnotation(5, 10, 15)
        assert len(list(manifest.parent.rglob("*.dcm"))) == len(load_display_stack(row).sections)
    assert "images have been removed" in admin.read(f"/marking/{HELD_JOB}/1")
    assert admin.post(f"/marking/{HELD_JOB}/1", sections=0, unusable="true").is_client_error
    assert count_annotations(node) == 1


def test_next_stack_concurrent_sessions_get_different_stacks(node, origin, admin, viewer):
    def get_next_path(client):
        return client.get("/marking/next").url.path

    clients = [admin, viewer, ConsoleClient(origin, "vic")]
    expected = [f"/marking/{job_id}/1" for job_id in (MARKUP_HELD_JOB, HELD_JOB, STACK_JOB)]
    assert list(map(get_next_path, clients)) == expected
    assert get_next_path(admin) == expected[0]
    assert "open in another session" in get_page_text(annotate_job(admin, MARKUP_HELD_JOB))
    assert "vic has this series open" in admin.read(expected[1])

    clients[2].post("/logout")
    assert get_next_path(admin) == expected[2]
    with node.database.write() as transaction:
        transaction.execute(update(Login).values(reserved_until=get_utc_now()))
    assert get_next_path(admin) == expected[1]


def test_save_conflict_shows_both_and_replaces_only_when_repeated(node, admin, viewer):
    url, later_boundaries = f"/marking/{HELD_JOB}/1", StrataAnnotation(5, 10, 15)
    annotate_job(admin, HELD_JOB)
    assert annotate_job(admin, HELD_JOB).is_success  # a double submission is no conflict
    assert viewer.post(url, unusable="true").status_code == 409
    page = annotate_job(viewer, HELD_JOB, later_boundaries)
    assert page.status_code == 409
    assert "Saved by ada 2 4 9 not reached" in get_page_text(page)
    assert StrataAnnotation(**get_saved_annotation(node, HELD_JOB).sections) == BOUNDARIES

    assert viewer.submit_form(page, url).is_success
    saved = get_saved_annotation(node, HELD_JOB)
    assert (StrataAnnotation(**saved.sections), saved.marked_by) == (later_boundaries, "vic")


def test_save_annotation_stale_expected_row_raises(node, admin):
    annotate_job(admin, HELD_JOB)
    stale = get_saved_annotation(node, HELD_JOB)
    flag_unusable(admin, HELD_JOB)
    for expected in (None, stale):
        other = Annotation(
            input_id=stale.input_id, number=1, images=SECTION_COUNT, stacks=1, marked_by="vic"
        )
        with pytest.raises(StaleAnnotationError):
            save_annotation(node.database, other, HELD_JOB, "", expected)
    assert get_saved_annotation(node, HELD_JOB).unusable


def test_unusable_undo_restores_previous_state(node, admin):
    annotate_job(admin, HELD_JOB)
    annotate_job(admin, STACK_JOB, StrataAnnotation(None, None, None))
    for job_id in (HELD_JOB, STACK_JOB, MARKUP_HELD_JOB):
        url = f"/marking/{job_id}/1"
        expected_version = admin.get_version(url)
        next_page = flag_unusable(admin, job_id)
        assert get_saved_annotation(node, job_id).unusable
        assert admin.submit_form(next_page, url, restore="true").url.path == url
        assert admin.get_version(url) == expected_version
    assert StrataAnnotation(**get_saved_annotation(node, HELD_JOB).sections) == BOUNDARIES
    assert get_saved_annotation(node, MARKUP_HELD_JOB) is None


def test_forms_after_session_expiry_are_applied_after_login(node, admin):
    def resubmit(send, url):
        with node.database.write() as transaction:
            transaction.execute(update(Login).values(seen_at=get_utc_now() - timedelta(days=1)))
        page = send()
        assert "has not been done yet" in get_page_text(page)
        page = admin.submit_form(page, "/login", name="ada", password="wrong")
        page = admin.submit_form(page, "/login", name="ada", password=PASSWORD)
        assert admin.submit_form(page, url).is_success

    resubmit(lambda: annotate_job(admin, HELD_JOB), f"/marking/{HELD_JOB}/1")
    assert StrataAnnotation(**get_saved_annotation(node, HELD_JOB).sections) == BOUNDARIES
    withdraw_url = f"/jobs/{STACK_JOB}/withdraw"
    resubmit(lambda: admin.post(withdraw_url), withdraw_url)
    with node.database.read() as session:
        assert session.get(Job, STACK_JOB).withdrawn_at
