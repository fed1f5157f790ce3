"""An analysis needs nothing but its entry in the registry."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread
from sqlalchemy import text

from db.audit.query import AuditFilter, get_page
from db.job_queries import JobFilter, find_jobs
from db.tables import HoldCause, Job, ResultInstance
from dicom_node.io.header import describe_original_file
from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.net.peer import Peer
from dicom_node.net.scp import run_scp
from dicom_node.net.store_scu import send_files
from dicom_node.results.description import PRIVATE_SCHEME, Concept, ResultDescription, Segment
from models.bundle import DataOrigin, ModelBundle, ModelCard, TrainingData
from models.findings import Classification, Finding, HeightMap, Note
from models.measurement import Measurement, Unit
from models.modality import ImagingModality
from tests.support.console_client import ConsoleClient, add_users, serve_console_in_thread
from tests.support.in_process_node import NULL_DISPATCHER, InProcessNode, write_tiny_series
from tests.support.requirements import find_free_port
from tests.support.study_factories import write_photograph_study
from worker.admin import jobs
from worker.analyses.registry import ANALYSES
from worker.analyses.spec import AnalysisSpec
from worker.pipeline.job_analysis import RunnerCache
from worker.pipeline.job_runner import run_job
from worker.pipeline.store_handler import StoreHandler, build_scp_config

DEPTHS_UM = np.array([[1, 2, np.nan], [4, 5, 6]], np.float32)


class TrivialModel:
    def __init__(self, bundle, threads):
        pass

    def render_summary(self, photograph, finding, caption):
        return photograph.rgb


def label_left_half(photograph):
    labels = np.zeros((1, *photograph.source_shape), np.uint8)
    labels[..., : labels.shape[2] // 2] = 1
    return labels


def analyse_half(model, photograph, request):
    return Finding(
        labels=label_left_half(photograph),
        measurements=(Measurement("half_percent", "Share of the half", 50, Unit.PERCENT),),
        classifications=(Classification("half_side", "Side of the half", "leftward"),),
        height_maps=(HeightMap("half_floor", "Floor of the half", DEPTHS_UM),),
        notes=(Note("half_trivial", "This analysis is trivial."),),
    )


def analyse_rest(model, photograph, request):
    half = request.findings["half"]
    share = Measurement(
        "rest_percent", "Share of the rest", 90 - half.measurements[0].value, Unit.PERCENT
    )
    return Finding(labels=1 - half.labels, measurements=(share,))


def register_analysis(monkeypatch, name, analyse, series_offset, requires=()):
    concept = Concept(name, PRIVATE_SCHEME, f"The {name}")
    spec = AnalysisSpec(
        name=name,
        title=name.title(),
        modality=ImagingModality.DERMOSCOPY,
        runs_by_default=False,
        requires=requires,
        shipped_directory=None,
        load_model=TrivialModel,
        analyse=analyse,
        find_unmet_criterion=lambda card: None,
        remedy="",
        results=ResultDescription(
            name.title(), concept, (Segment(concept, (0, 255, 0)),), series_offset
        ),
    )
    monkeypatch.setitem(ANALYSES, name, spec)


def activate_model(site, analysis):
    training = TrainingData(description="None", images=DataOrigin.SIMULATED)
    card = ModelCard(
        kind=analysis, name=f"{analysis}-model", version="1", training=training, evaluation=None
    )
    return site.node.models.activate_bundle(
        site.node.models.add_bundle(ModelBundle.create(card, b""))
    )


def run_queued_jobs(site):
    runners = RunnerCache(site.node)
    for job in site.list_rows(Job):
        run_job(site.node, runners, NULL_DISPATCHER, job.id)
    return site.list_rows(Job)


def get_code_meanings(dataset):
    return {element.value for element in dataset.iterall() if element.keyword == "CodeMeaning"}


@pytest.fixture
def pacs(tmp_path):
    with run_demo_pacs(tmp_path / "pacs") as running:
        yield running


@pytest.fixture
def create_site(tmp_path, pacs, monkeypatch):
    register_analysis(monkeypatch, "half", analyse_half, 80)
    register_analysis(monkeypatch, "rest", analyse_rest, 90, requires=("half",))

    def create_site(*analyses):
        return InProcessNode(
            tmp_path / "dermnode-data",
            rules=[{"analyses": analyses}],
            destinations=[{"address": str(pacs.peer)}],
            console={"port": find_free_port()},
        )

    return create_site


def test_registry_new_analysis_goes_from_c_store_to_every_output(
    create_site, pacs, tmp_path, dermnode
):
    site = create_site("vessels", "half")
    activate_model(site, "half")
    files = [describe_original_file(path) for path in write_photograph_study(tmp_path)]
    config = replace(build_scp_config(site.node), port=0)
    with run_scp(config, StoreHandler(site.node, NULL_DISPATCHER)) as port:
        list(send_files(files, Peer("DERMNODE", "127.0.0.1", port), "SCANNER", 60))
    states = [(job.kind, job.revision, job.state) for job in run_queued_jobs(site)]
    assert states == [("vessels", 1, "done"), ("half", 1, "done")]
    site.deliver()

    stored = {dataset.SOPInstanceUID: dataset for dataset in map(dcmread, pacs.files)}
    results = {
        (row.job_id, row.role): stored[row.sop_uid] for row in site.list_rows(ResultInstance)
    }
    assert "Blood vessel" in get_code_meanings(results[1, "seg"])
    seg, report = results[2, "seg"], results[2, "sr"]
    assert "The half" in get_code_meanings(seg)
    assert (seg.pixel_array > 0).mean() == pytest.approx(0.5, abs=0.01)
    assert seg.SeriesNumber == results[1, "seg"].SeriesNumber + 80
    assert {"Share of the half", "Side of the half"} <= get_code_meanings(report)
    assert "Blood vessel" not in get_code_meanings(seg) | get_code_meanings(report)

    with site.database.read() as session:
        (finding,) = session.get(Job, 2).findings
        assert finding.note_codes == ["scale", "half_trivial"]
        (row,) = finding.height_maps
        depths_um = np.frombuffer(row.depths_um, "<f4").reshape(row.rows, row.columns)
        np.testing.assert_array_equal(depths_um, DEPTHS_UM)
        query = text(
            "SELECT job_id, classification, value FROM view_classifications WHERE kind = 'half'"
        )
        assert session.execute(query).all() == [(2, "half_side", "leftward")]
    expected = (
        "Share of the half",
        "Side of the half",
        "leftward",
        "Floor of the half",
        "is trivial.",
    )
    output = dermnode("jobs", "show", 2).out
    assert [phrase for phrase in expected if phrase not in output] == []

    add_users(site.database)
    with serve_console_in_thread(site.node) as origin:
        client = ConsoleClient(origin, "ada")
        page = client.read("/jobs/2")
        rows = csv.DictReader(client.get("/jobs/2/measurements.csv").text.splitlines())
    assert [phrase for phrase in expected if phrase not in page] == []
    assert {row["key"]: row["value"] for row in rows} == {
        "half_percent": "50.0",
        "half_side": "leftward",
    }


def test_registry_required_analysis_runs_in_same_job_and_is_recorded(create_site, tmp_path):
    site = create_site("half", "rest")
    activate_model(site, "rest")
    site.receive(write_tiny_series(tmp_path))
    (job,) = run_queued_jobs(site)
    assert (job.kind, job.state, job.hold_cause) == ("rest", "held", HoldCause.MISSING_MODEL)
    assert "no half model" in job.reason

    card = activate_model(site, "half")
    jobs.reanalyse_job(site.node, job.id, "ann", "held")
    (job,) = run_queued_jobs(site)
    assert (job.state, job.hold_cause) == ("done", None)
    assert jobs.find_used_model(site.node, "half-model") == (card.sha256, card.label)
    assert jobs.list_model_jobs(site.node, card.sha256) == [job.id]
    with site.database.read() as session:
        values = session.execute(text("SELECT measurement, value FROM view_measurements"))
        assert dict(values.all()) == {"rest_percent": 40, "half_percent": 50}
        assert set(session.scalars(text("SELECT kind FROM view_job_models"))) == {"rest", "half"}
        assert [row.id for row in find_jobs(session, JobFilter(model=card.sha256[:8]), 9)] == [
            job.id
        ]
        for model in (card.sha256[:8], "half-model"):
            records = get_page(session, AuditFilter(model=model)).records
            assert [(record.action, record.job_id) for record in records] == [("analyse", job.id)]


def test_registry_two_analyses_keep_revisions_and_rejections_apart(
    create_site, pacs, tmp_path, monkeypatch
):
    register_analysis(monkeypatch, "twin", analyse_half, 70)
    site = create_site("half", "twin")
    activate_model(site, "half")
    activate_model(site, "twin")
    site.receive(write_tiny_series(tmp_path))
    run_queued_jobs(site)
    site.deliver()
    jobs.withdraw_job(site.node, 1, "ann")
    jobs.reanalyse_job(site.node, 1, "ann", "withdrawn")
    states = [(job.kind, job.revision, job.status, job.newest) for job in run_queued_jobs(site)]
    assert states == [
        ("half", 1, "withdrawn", False),
        ("twin", 1, "done", True),
        ("half", 2, "done", True),
    ]
    site.deliver()

    results = site.list_rows(ResultInstance)
    assert [row.job_id for row in results if row.role == "rejection"] == [1]
    reports = {row.job_id: row for row in results if row.role == "sr"}
    (predecessor,) = dcmread(site.root / reports[3].path).PredecessorDocumentsSequence
    assert (
        predecessor.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        == reports[1].sop_uid
    )
    (note,) = (dataset for dataset in map(dcmread, pacs.files) if dataset.Modality == "KO")
    rejected_uids = {
        element.value for element in note.iterall() if element.keyword == "ReferencedSOPInstanceUID"
    }
    assert reports[1].sop_uid in rejected_uids
    assert rejected_uids.isdisjoint(row.sop_uid for row in results if row.job_id == 2)
