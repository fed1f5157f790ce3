"""The lesion analysis as part of a photograph's job."""

from dataclasses import replace
from pathlib import Path

import highdicom as hd
import pytest
from pydicom import dcmread

from db.tables import HoldCause, Job, ResultInstance
from dicom_node.conversion.converter import write_photograph
from dicom_node.conversion.iod_builder import Identity
from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.results.reader import read_segment_mask
from models.bundle import DataOrigin, ModelBundle
from models.vessels.model import VesselModel
from tests.dicom_node.results.readback import read_measurements
from tests.support.file_factories import read_table
from tests.support.in_process_node import NULL_DISPATCHER, InProcessNode
from tests.support.study_factories import simulate_small_photograph
from worker.analyses.lesion import LESION
from worker.analyses.registry import ANALYSES
from worker.pipeline.job_analysis import RunnerCache
from worker.pipeline.job_runner import run_job

IDENTITY = Identity("P1", body_site="BACK", lesion="L2")


@pytest.fixture
def path(tmp_path):
    simulated = simulate_small_photograph()
    return write_photograph(simulated.rgb, simulated.pixel_um, IDENTITY, tmp_path / "sent")


@pytest.fixture
def site(tmp_path):
    with run_demo_pacs(tmp_path / "pacs") as pacs:
        yield InProcessNode(tmp_path / "data", rules=[], destinations=[{"address": str(pacs.peer)}])


def run_only_job(site, path):
    site.receive([path])
    (job,) = site.list_rows(Job)
    run_job(site.node, RunnerCache(site.node), NULL_DISPATCHER, job.id)
    (job,) = site.list_rows(Job)
    return job


def change_evaluation(**changes):
    shipped = ModelBundle.load_shipped("lesion")
    evaluation = shipped.card.evaluation.model_copy(update=changes)
    card = shipped.card.model_copy(update={"evaluation": evaluation})
    return ModelBundle.create(card, shipped.weights)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"subjects": 20, "figures": {"jaccard": 0.7}}, None),
        ({"images": DataOrigin.SIMULATED}, "it has not been evaluated on real photographs"),
        ({"subjects": 19}, "it needs 20 held-out subjects, and has 19"),
        ({"figures": {"dice": 0.9}}, "its evaluation gives no Jaccard index"),
        ({"figures": {"jaccard": 0.699}}, "its mean Jaccard index is 0.699, below 0.7"),
    ],
)
def test_find_unmet_criterion_evaluation_gives_reason(changes, expected):
    assert LESION.find_unmet_criterion(change_evaluation(**changes).card) == expected


def test_run_job_photograph_gives_lesion_and_vessels_in_one_result(site, path, monkeypatch):
    captions, render_summary = [], VesselModel.render_summary

    def record_caption(model, photograph, finding, caption):
        captions.append(caption)
        return render_summary(model, photograph, finding, caption)

    monkeypatch.setattr(VesselModel, "render_summary", record_caption)
    job = run_only_job(site, path)
    assert (job.kind, job.state) == ("vessels", "done")
    rows = site.list_rows(ResultInstance)
    assert sorted(row.role for row in rows) == ["copy", "seg", "sr", "summary"]
    paths = {row.role: site.root / row.path for row in rows}
    segments = dcmread(paths["seg"]).SegmentSequence
    assert [segment.SegmentLabel for segment in segments] == ["Blood vessel", "Lesion"]
    assert segments[1].SegmentedPropertyTypeCodeSequence[0].CodeValue == "52988006"

    groups = hd.sr.srread(paths["sr"]).content.get_planar_roi_measurement_groups()
    assert [(g.tracking_identifier, g.get_measurements()[0].name.value) for g in groups] == [
        ("L2: Blood vessel", "lesion_vessel_share_percent"),
        ("L2", "lesion_area_mm2"),
        ("L2: Lesion longest diameter", "lesion_longest_diameter_mm"),
        ("L2: Lesion perpendicular diameter", "lesion_perpendicular_diameter_mm"),
    ]
    assert groups[1].tracking_uid == dcmread(path).TrackingUID
    simulated = simulate_small_photograph()
    expected_mm2 = simulated.lesion_mask.sum() * (simulated.pixel_um / 1000) ** 2
    assert groups[1].get_measurements()[0].value == pytest.approx(expected_mm2, rel=0.3)
    assert captions[0][0] == "Lesion: L2. Site: back."


def test_run_job_no_lesion_model_holds_the_job(site, path, monkeypatch):
    monkeypatch.setitem(ANALYSES, "lesion", replace(LESION, shipped_directory=None))
    job = run_only_job(site, path)
    assert (job.state, job.hold_cause) == ("held", HoldCause.MISSING_MODEL)
    assert "no lesion model" in job.reason


def test_run_job_unfit_lesion_model_holds_the_job(site, path):
    models = site.node.models
    models.activate_bundle(models.add_bundle(change_evaluation(figures={"jaccard": 0.5})))
    job = run_only_job(site, path)
    assert job.state == "held"
    assert "Jaccard index is 0.5" in job.reason and "train lesion" in job.reason
    assert site.list_rows(ResultInstance) == []


def test_analyze_rule_with_only_lesion_writes_no_vessel_results(dermnode, path):
    Path("dermnode.toml").write_text('[[rules]]\nanalyses = ["lesion"]')
    assert not dermnode("analyze", path, "--out", "out", "--cores", 1).failed
    (row,) = read_table(Path("out/measurements.csv"))
    assert row["lesion_status"] == "outlined"
    assert float(row["lesion_longest_diameter_mm"]) > float(row["lesion_perpendicular_diameter_mm"])
    assert [column for column in row if "vessel" in column] == []
    series_numbers = {dcmread(p).SeriesNumber for p in Path("out", row["dicom"]).iterdir()}
    assert series_numbers == {9110, 9210, 9310, 9410}


def test_run_job_unsure_outline_is_labelled_and_not_measured(site, path):
    shipped, models = ModelBundle.load_shipped("lesion"), site.node.models
    parameters = shipped.card.parameters | {"min_confidence": 1}
    card = shipped.card.model_copy(update={"parameters": parameters})
    models.activate_bundle(models.add_bundle(ModelBundle.create(card, shipped.weights)))
    assert run_only_job(site, path).state == "done"
    paths = {row.role: site.root / row.path for row in site.list_rows(ResultInstance)}
    assert dcmread(paths["seg"]).SegmentSequence[1].SegmentLabel == "Lesion (unsure)"
    assert read_segment_mask(paths["seg"], 2).any()
    assert set(read_measurements(paths["sr"])) == {"vessel_area_mm2", "vessel_share_percent"}
