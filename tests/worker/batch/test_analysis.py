import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

from models.bundle import ModelBundle
from models.findings import Classification
from models.vessels.simulator import simulate_photograph
from tests.support.file_factories import read_table, write_export, write_photograph_file
from tests.support.requirements import require_real_data
from tests.support.study_factories import simulate_small_stack
from worker.analyses.registry import ANALYSES
from worker.analyses.vessels import VESSELS
from worker.batch import process_pool

TABLE = Path("out/measurements.csv")


@pytest.fixture(scope="module")
def image():
    return Image.fromarray(simulate_photograph(1, (384, 512)).rgb)


def read_modalities(directory):
    return {pydicom.dcmread(path).Modality for path in directory.iterdir()}


def test_analyze_mixed_manifest_gives_each_row_its_state(dermnode, image):
    image.save("Jane Doe.jpg")
    Image.new("RGB", (512, 384), "white").save("blank.png")
    Path("truncated.jpg").write_bytes(Path("Jane Doe.jpg").read_bytes()[:2000])
    Path("m.csv").write_text(
        "image;pixel_um;state;unusable\ntruncated.jpg;;;\nJane Doe.jpg;25,0;=1+1;\nblank.png;;;\n"
        "absent.jpg;;;\nblank.png;;;yes\n"
    )
    run = dermnode("analyze", "m.csv", "--out", "out", "--cores", 2)
    rows = read_table(TABLE)
    assert run.failed
    assert [row["state"] for row in rows] == [
        *("declined", "done", "declined", "failed", "ignored")
    ]
    assert [bool(row["reason"]) for row in rows] == [True, False, True, True, True]
    done = rows[1]
    assert float(done["vessel_area_mm2"]) > 0
    assert (done["manifest_state"], done["pixel_um"]) == ("'=1+1", "25,0")
    assert {"SEG", "SR"} <= read_modalities(Path("out", done["dicom"]))
    assert [str(path) for path in Path("out").glob("*/*")].count(f"out/{done['picture']}") == 1
    assert len(list(Path("out").glob("*/*"))) == 2
    assert not list(Path("out").rglob("*Jane*"))
    assert not Path("dermnode-data").exists()


def test_analyze_invalid_manifest_cell_names_it_and_writes_nothing(dermnode, image):
    image.save("a.png")
    Path("m.csv").write_text("image,pixel_um\na.png,25\na.png,tiny\n")
    run = dermnode("analyze", "m.csv", "--out", "out")
    assert run.failed
    assert "line 3: pixel_um" in run.err
    assert not Path("out").exists()


def test_analyze_6000x4000_photograph_aligns_segmentation_with_vessels(dermnode):
    simulated, size = simulate_photograph(1, (683, 1024)), (6000, 4000)
    Image.fromarray(simulated.rgb).resize(size, Image.Resampling.BICUBIC).save(
        "large.jpg", quality=92
    )
    expected_mask = np.array(Image.fromarray(simulated.mask).resize(size))
    dermnode("analyze", "large.jpg", "--out", "out")
    results = map(pydicom.dcmread, Path("out", read_table(TABLE)[0]["dicom"]).iterdir())
    (actual_mask,) = (
        dataset.pixel_array[0] > 0 for dataset in results if dataset.Modality == "SEG"
    )
    assert actual_mask.shape == expected_mask.shape
    shifts = [(0, 0), (0, 3), (0, -3), (3, 0), (-3, 0)]
    aligned, *shifted = (
        np.count_nonzero(np.roll(actual_mask, shift, (0, 1)) & expected_mask) for shift in shifts
    )
    assert aligned > max(shifted)
    assert 2 * aligned / (actual_mask.sum() + expected_mask.sum()) > 0.7


def test_analyze_rerun_replaces_only_its_own_results(dermnode, image):
    image.save("a.png")
    assert not dermnode("analyze", ".", "--out", ".").failed
    assert [row["input"] for row in dermnode("analyze", ".", "--out", ".", "--json").json] == [
        "a.png"
    ]
    Path("a.png").write_text("truncated")
    assert dermnode("analyze", ".", "--out", ".").failed
    assert not list(Path().glob("*/*"))

    image.save("a.png")
    image.save("b.png")
    dermnode("analyze", "a.png", "--out", "out")
    assert "--replace" in dermnode("analyze", "b.png", "--out", "out").err
    assert read_table(TABLE)[0]["input"] == "a.png"
    assert "an input is in" in dermnode("analyze", "out/pictures", "--out", "out", "--replace").err
    assert not dermnode("analyze", "b.png", "--out", "out", "--replace").failed
    assert read_table(TABLE)[0]["input"] == "b.png"


def test_analyze_interrupted_keeps_finished_results_only(dermnode, image, monkeypatch):
    def map_until_interrupted(task, items, *_):
        yield 0, task(items[0])
        task(items[1])
        raise KeyboardInterrupt

    monkeypatch.setattr(process_pool, "imap_unordered", map_until_interrupted)
    image.save("a.png")
    image.save("b.png")
    assert dermnode("analyze", "a.png", "b.png", "--out", "out").failed
    assert [row["state"] for row in read_table(TABLE)] == ["done", "failed"]
    assert {path.stem for path in Path("out").glob("*/*")} == {"0001"}


def test_analyze_foreign_output_directory_refuses(dermnode, image):
    image.save("a.png")
    Path("out/dicom").mkdir(parents=True)
    assert "did not write it" in dermnode("analyze", "a.png", "--out", "out", "--replace").err


def test_analyze_own_results_ignores_them(dermnode, image):
    image.save("a.png")
    dermnode("analyze", "a.png", "--out", "first")
    run = dermnode("analyze", "first/dicom", "--as", "dermoscopy", "--out", "out", "--json")
    assert {row["state"] for row in run.json} == {"ignored"}
    assert "nothing was analysed" in run.err


def test_analyze_patient_stack_requires_spacing_and_evidence(dermnode):
    write_export(Path("stack"), simulate_small_stack().stack.sections)
    command = ("analyze", "stack", "--out", "out", "--json")
    spacing_options = ("--pixel-um", 2, "--step-um", 5)
    assert "--pixel-um" in dermnode(*command).json[0]["reason"]
    (held,) = dermnode(*command, *spacing_options).json
    assert (held["state"], "not been evaluated on real stacks" in held["reason"]) == ("held", True)
    for estimator in ("ordered", "paper"):
        (row,) = dermnode(*command, *spacing_options, "--research", "--estimator", estimator).json
        assert (row["state"], row["use"], row["estimator"]) == ("done", "research only", estimator)


def test_analyze_model_of_unused_analysis_refuses(dermnode, image):
    image.save("a.png")
    (name,) = (
        model["name"]
        for model in dermnode("models", "list", "--json").json
        if model["kind"] == "strata"
    )
    assert "is a strata model" in dermnode("analyze", "a.png", "--out", "out", "--model", name).err


@pytest.mark.usefixtures("in_process_pool")
def test_analyze_real_files_writes_segmentation_and_report(dermnode):
    assert not dermnode(
        "analyze", require_real_data("dicom"), "--as", "dermoscopy", "--out", "out"
    ).failed
    rows = read_table(TABLE)
    assert len(rows) == 10
    assert all({"SEG", "SR"} <= read_modalities(Path("out", row["dicom"])) for row in rows)


@pytest.mark.parametrize(
    ("column", "value"), [("study_date", "01/02/2026"), ("sex", "FALSE"), ("study_uid", "1.2.x")]
)
def test_analyze_invalid_identity_names_line_and_value(dermnode, column, value):
    write_photograph_file(Path("a.png"))
    Path("m.csv").write_text(f"image,{column}\na.png,\na.png,{value}\n")
    run = dermnode("analyze", "m.csv", "--out", "out")
    assert re.search(f"line 3: {column} .*'{value}'", run.err)
    assert not Path("out").exists()


@pytest.fixture
def register_analysis(monkeypatch):
    """Registers an analysis that classifies a photograph, and saves its model under its name."""

    def classify_photograph(model, photograph, request):
        finding = request.findings.get("vessels") or model.analyse(photograph)
        classification = Classification(
            "required", "Required", ",".join(request.findings) or "none"
        )
        return replace(finding, measurements=(), classifications=(classification,))

    def register(name, requires=()):
        shipped = ModelBundle.load_shipped("vessels")
        card = shipped.card.model_copy(update={"kind": name, "name": f"{name}-model"})
        ModelBundle.create(card, shipped.weights, shipped.weights_file).save(Path(name))
        analysis = replace(
            VESSELS,
            name=name,
            requires=requires,
            shipped_directory=None,
            load_model=lambda _, threads: VESSELS.load_model(shipped, threads),
            analyse=classify_photograph,
        )
        monkeypatch.setitem(ANALYSES, name, analysis)

    return register


def test_analyze_several_analyses_writes_a_row_for_each(dermnode, image, register_analysis):
    image.save("a.png")
    register_analysis("pattern", requires=("vessels",))
    register_analysis("colour")
    register_analysis("untrained")
    run = dermnode("analyze", "a.png", "--out", "out", "--model", "pattern", "--model", "colour")
    assert run.failed
    rows = read_table(TABLE)
    assert [(row["number"], row["analysis"], row["state"], row["required"]) for row in rows] == [
        ("0001-1", "pattern", "done", "vessels"),
        ("0001-2", "colour", "done", "none"),
        ("0001-3", "untrained", "held", ""),
    ]
    assert [bool(row["vessel_share_percent"]) for row in rows] == [True, False, False]
    assert [len(row["model"].split("; ")) for row in rows[:2]] == [3, 1]
    assert "no untrained model" in rows[2]["reason"]


def test_analyze_rule_with_analyses_runs_only_those(dermnode, image, register_analysis):
    image.save("a.png")
    register_analysis("colour")
    Path("dermnode.toml").write_text('[[rules]]\nanalyses = ["colour"]')
    (row,) = dermnode("analyze", "a.png", "--out", "out", "--model", "colour", "--json").json
    assert (row["number"], row["state"], row["required"]) == ("0001", "done", "none")


def test_analyze_two_models_of_one_analysis_refuses(dermnode):
    shipped = ModelBundle.load_shipped("vessels")
    card = shipped.card.model_copy(update={"name": "other"})
    ModelBundle.create(card, shipped.weights, shipped.weights_file).save(Path("other"))
    path = write_photograph_file(Path("a.png"))
    run = dermnode(
        "analyze", path, "--out", "out", "--model", "other", "--model", shipped.card.name
    )
    assert "names two vessels models" in run.err
    assert not Path("out").exists()
