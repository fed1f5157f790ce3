"""The job, audit and model pages: their content, operations and audit records."""

import csv
import hashlib
import io
import json
import re
import zipfile
from datetime import timedelta
from xml.etree import ElementTree

import highdicom
import numpy as np
import pydicom
from PIL import Image

from db import deliveries, jobs
from db.audit.events import Action
from db.audit.verification import verify_chain
from db.base import get_utc_now
from db.tables import Job, JobState
from models.bundle import Evaluation, ModelBundle
from tests.support.audit import list_audit_records
from tests.support.console_client import (
    DECLINED_JOB,
    HELD_JOB,
    MARKUP_HELD_JOB,
    MARKUP_TEXT,
    PHOTOGRAPH_JOB,
    SECTION_COUNT,
    STACK_JOB,
    decode_response_image,
    get_listed_job_ids,
    get_page_text,
    search_page,
)
from tests.support.study_factories import simulate_small_stack
from worker.admin.models import add_model
from worker.cli.job_output import build_job_details, format_measurement_value


def get_job_details(node, job_id):
    with node.database.read() as session:
        return build_job_details(node, session, session.get(Job, job_id))


def test_overview_failed_and_held_jobs_alert_without_patient_data(node, admin):
    with node.database.write() as transaction:
        transaction.get(Job, MARKUP_HELD_JOB).state = JobState.RUNNING
        jobs.fail_attempt(transaction, transaction.get(Job, MARKUP_HELD_JOB), "no memory", 1)
        deliveries.requeue_deliveries(
            refused := transaction.get(Job, PHOTOGRAPH_JOB).deliveries[:2]
        )
        deliveries.park_deliveries(transaction, refused, "Refused.")
        transaction.get(Job, DECLINED_JOB).created_at -= timedelta(days=3)
        transaction.record_event(Action.ALARM, detail="the tail is cut off")
    page = admin.read("/")
    for expected_text in ("1 job failed", "2 objects could not be delivered to PACS", "1 job held"):
        assert expected_text in page
    assert "may not measure patients" in page
    assert "Annotate stacks" in page
    assert "The tail is cut off." in page
    assert f"{get_utc_now() - timedelta(days=3):%d %B}: 1 job." in admin.get("/").text
    assert not any(expected_text in page for expected_text in ("All is well", "Müller", "P-4"))
    assert get_listed_job_ids(admin.get("/jobs?delivery=parked")) == [PHOTOGRAPH_JOB]


def test_job_search_each_filter_lists_matching_jobs(viewer):
    for terms, expected in (
        ({}, [5, 4, 3, 2, 1]),
        ({"text": " zoë MÜLLER "}, [HELD_JOB]),
        ({"text": "A-1"}, [STACK_JOB]),
        ({"text": MARKUP_TEXT}, [MARKUP_HELD_JOB, PHOTOGRAPH_JOB]),
        ({"text": "%"}, []),
        ({"state": "held", "since": "yesterday"}, [MARKUP_HELD_JOB, HELD_JOB]),
        ({"kind": "vessels", "delivery": "sent"}, [DECLINED_JOB, PHOTOGRAPH_JOB]),
        ({"until": "2 days ago"}, []),
    ):
        response = viewer.post("/jobs", **terms)
        assert get_listed_job_ids(response) == expected, terms
        assert list(response.url.params) == ["search"]  # no name in the browser's history


def test_job_list_next_link_continues_search(viewer, monkeypatch):
    monkeypatch.setattr("worker.console.routes.job_list.PAGE_SIZE", 2)
    first = viewer.post("/jobs", kind="strata")
    second = viewer.get("/jobs" + search_page(r'href="([^"]+)" rel="next"', first))
    assert (get_listed_job_ids(first), get_listed_job_ids(second)) == (
        [MARKUP_HELD_JOB, HELD_JOB],
        [STACK_JOB],
    )
    assert 'rel="next"' not in second.text


def test_job_page_stack_shows_measurements_sections_and_history(node, viewer):
    page, job = viewer.get(f"/jobs/{STACK_JOB}"), get_job_details(node, STACK_JOB)
    reported = [row for row in job["findings"][0]["measurements"] if row["reported"]]
    assert len(reported) >= 3
    for measurement in reported:
        assert f"{measurement['name']} {format_measurement_value(measurement)}" in get_page_text(
            page
        )
    for expected_text in (
        job["model_label"],
        f"{SECTION_COUNT} images",
        "Deliver",
        "not for diagnosis",
    ):
        assert expected_text in get_page_text(page)
    assert page.text.count("<polyline") == 4

    url, sent = (
        search_page(r'data-section-url="([^"]+)"', page),
        simulate_small_stack(1).stack.sections,
    )
    for index in (0, 7, SECTION_COUNT - 1):
        displayed = decode_response_image(viewer.get(url.format(index)))
        assert np.abs(displayed.astype(int) - sent[index]).mean() < 4
    assert [viewer.get(url.format(index)).status_code for index in (-1, SECTION_COUNT)] == [404] * 2


def test_overlay_photograph_equals_delivered_seg(viewer):
    page = viewer.get(f"/jobs/{PHOTOGRAPH_JOB}")
    download = viewer.get(search_page(r'href="([^"]+)">SEG<', page))
    masks = highdicom.seg.segread(io.BytesIO(download.content)).pixel_array > 0
    urls = re.findall(r'data-overlay-url="([^"]+)"', page.text)
    assert len(urls) == 2
    for url, mask in zip(urls, masks, strict=True):
        overlay = viewer.get(url.format(0))
        opaque = np.array(Image.open(io.BytesIO(overlay.content)).convert("RGBA"))[..., 3] > 0
        assert mask.any()
        assert np.array_equal(opaque, mask)
    assert "Vessel share of the lesion" in page.text and "Lesion area" in page.text
    assert decode_response_image(viewer.get(search_page(r'src="([^"]+0.jpg)"', page))).shape == (
        *mask.shape,
        3,
    )
    assert (
        decode_response_image(viewer.get(search_page(r'href="([^"]+summary.png)"', page))).ndim == 3
    )


def test_job_page_held_or_declined_shows_reason_and_images(node, viewer):
    for job_id, image in ((HELD_JOB, "data-section-url"), (DECLINED_JOB, "0.jpg")):
        page = viewer.get(f"/jobs/{job_id}")
        assert get_job_details(node, job_id)["reason"] in get_page_text(page)
        assert image in page.text


def test_downloads_equal_stored_files_and_measurements(node, viewer, studies):
    def read_uids(files):
        return {pydicom.dcmread(file).SOPInstanceUID for file in files}

    def download_archive(name):
        archive = zipfile.ZipFile(io.BytesIO(viewer.get(f"/jobs/{STACK_JOB}/{name}").content))
        return [io.BytesIO(archive.read(name)) for name in archive.namelist()]

    job = get_job_details(node, STACK_JOB)
    assert read_uids(download_archive("originals.zip")) == read_uids(studies[STACK_JOB - 1])
    assert read_uids(download_archive("results.zip")) == {
        delivery["sop_uid"] for delivery in job["deliveries"]
    }
    rows = csv.DictReader(io.StringIO(viewer.get(f"/jobs/{STACK_JOB}/measurements.csv").text))
    measured = {m["key"]: m["value"] for m in job["findings"][0]["measurements"] if m["reported"]}
    assert {row["key"]: json.loads(row["value"] or "null") for row in rows} == measured
    assert viewer.get(f"/jobs/{HELD_JOB}/results.zip").status_code == 404


def test_audit_trail_records_searches_views_and_downloads(node, viewer):
    before = len(list_audit_records(node.database))
    viewer.post("/jobs", text="phantom")
    page = viewer.get(f"/jobs/{STACK_JOB}")
    report = viewer.get(search_page(r'href="([^"]+)">SR<', page))
    for name in ("originals.zip", "results.zip", "measurements.csv"):
        viewer.get(f"/jobs/{STACK_JOB}/{name}")
    viewer.get(f"/marking/{STACK_JOB}/1")
    records = [
        record
        for record in list_audit_records(node.database)[before:]
        if record.patient_id == "PHANTOM"
    ]
    assert [record.action for record in records] == ["search", "view", *["download"] * 4, "view"]
    assert {(record.actor, record.peer) for record in records} == {("vic", "127.0.0.1")}
    assert records[2].result_sha256 == hashlib.sha256(report.content).hexdigest()
    assert not verify_chain(node.database).violations


def test_image_url_other_session_or_job_is_refused(admin, viewer):
    url = search_page(r'data-section-url="([^"]+)"', admin.get(f"/jobs/{STACK_JOB}")).format(0)
    assert admin.get(url).status_code == 200
    assert viewer.get(url).status_code == 403
    assert admin.get(url.replace(f"/jobs/{STACK_JOB}/", f"/jobs/{HELD_JOB}/")).status_code == 403


def test_pages_markup_in_headers_and_forms_is_escaped(admin):
    urls = ("/jobs", f"/jobs/{PHOTOGRAPH_JOB}", f"/jobs/{MARKUP_HELD_JOB}", "/audit")
    pages = [admin.get(url) for url in (*urls, f"/marking/{MARKUP_HELD_JOB}/1")]
    pages += [admin.post("/audit", patient=MARKUP_TEXT), admin.post("/jobs", since=MARKUP_TEXT)]
    for page in pages:
        assert "<u id=x>{{7*7}}</u>" in get_page_text(page), page.url
    for page in (*pages, admin.log_in(MARKUP_TEXT, then=MARKUP_TEXT)):
        assert not any(markup in page.text for markup in ("<u>", "<u ", "src=//x>")), page.url


def test_job_operations_as_admin_are_applied_and_audited(node, admin, viewer):
    assert "Resend" not in viewer.read(f"/jobs/{STACK_JOB}")
    assert "will be sent to PACS" in get_page_text(admin.post(f"/jobs/{STACK_JOB}/resend"))
    assert get_job_details(node, STACK_JOB)["delivery"] == "pending"
    page = admin.post(f"/jobs/{HELD_JOB}/reanalyze", expected_status="held")
    assert f"Job {HELD_JOB}, revision 1, is queued" in get_page_text(page)
    assert get_job_details(node, HELD_JOB)["state"] == JobState.QUEUED
    assert "Do not use these results" in get_page_text(
        admin.post(f"/jobs/{PHOTOGRAPH_JOB}/withdraw")
    )
    assert "has no results to send" in get_page_text(admin.post(f"/jobs/{MARKUP_HELD_JOB}/resend"))

    admin.post(f"/jobs/{DECLINED_JOB}/reanalyze", expected_status="declined")
    assert "Open revision 2" in admin.read(f"/jobs/{DECLINED_JOB}")
    done = [r.action for r in list_audit_records(node.database) if r.actor == "ada" and r.job_id]
    assert {"resend", "retry", "withdraw"} <= set(done)


def test_audit_page_search_and_export_are_audited(node, admin):
    page = get_page_text(admin.post("/audit", patient="P-4", action="hold"))
    assert page.count("may not measure patients") == 1
    terms = {"accession": "=1+1<u>", "action": "analyse"}
    rows = csv.DictReader(io.StringIO(admin.post("/audit/export", format="csv", **terms).text))
    model_count = 2
    assert [row["accession"] for row in rows] == ["'=1+1<u>"] * model_count
    lines = map(json.loads, admin.post("/audit/export", format="jsonl", **terms).text.splitlines())
    expected = [(MARKUP_TEXT, PHOTOGRAPH_JOB)] * model_count
    assert [(line["patient_id"], line["job_id"]) for line in lines] == expected
    assert len(ElementTree.fromstring(admin.post("/audit/export", format="xml", **terms).content))
    latest = [(record.action, record.actor) for record in list_audit_records(node.database)[-4:]]
    assert latest == [("read-audit", "ada"), *[("export-audit", "ada")] * 3]


def test_models_page_added_model_is_compared_activated_and_rolled_back(
    node, admin, viewer, tmp_path
):
    shipped = ModelBundle.load_shipped("strata")
    figures = {"mean_interface_error_um": 6.25}
    evaluation = Evaluation(description="", images="real", subjects=7, samples=9, figures=figures)
    card = shipped.card.model_copy(update={"name": "<u>site", "evaluation": evaluation})
    site_bundle = ModelBundle.create(card, shipped.weights + b"\0")
    site_bundle.save(tmp_path / "own")
    add_model(node, tmp_path / "own", "test")

    assert re.search(r"Mean interface error \(µm\) \S+ 6.25", viewer.read("/models"))
    assert "9 real stacks of 7 subjects" in viewer.read("/models")
    assert "Activate" not in viewer.read("/models")
    assert "<u>site" in viewer.read(f"/models/{site_bundle.card.sha256}")
    page = admin.post(f"/models/{site_bundle.card.sha256}/activate")
    assert node.models.get_active_card("strata").sha256 == site_bundle.card.sha256
    admin.post(search_page(r'(?s)action="([^"]+)">(?:(?!</form>).)*Roll back', page))
    assert node.models.get_active_card("strata") == shipped.card
    changes = [
        r.model_sha256 for r in list_audit_records(node.database) if r.action == "activate-model"
    ]
    assert changes == [site_bundle.card.sha256, shipped.card.sha256]
