"""The commands on files delete and overwrite only what they wrote."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from models.errors import DermnodeError
from models.vessels.simulator import simulate_photograph
from tests.support.file_factories import write_photograph_file
from worker.batch.report_directory import REPORT_FILES, check_report_directory, replace_report

USER_FILES = (
    *("pictures/figure.png", "pictures/0001 annotated.png", "pictures/0099.png", "notes.txt"),
    *("dicom/ct/IM1", "dicom/0001/notes.txt", "dicom/0001/1-sr-0001 - Copy.dcm"),
    *("dicom/0001-old/1-sr-0001.dcm", "dicom/0099/1-sr-0001.dcm"),
)
ANALYZE = ("analyze", "a.png", "--out", "out")


def write_user_files(directory, names):
    for name in names:
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text("user data")


def read_files(directory):
    return {
        file.relative_to(directory).as_posix(): file.read_bytes()
        for file in Path(directory).rglob("[!.]*")
        if file.is_file()
    }


@pytest.fixture(scope="module")
def image():
    return Image.fromarray(simulate_photograph(1, (384, 512)).rgb)


@pytest.fixture
def earlier_run(dermnode, image):
    image.save("a.png")
    assert not dermnode(*ANALYZE).failed


@pytest.mark.usefixtures("earlier_run")
@pytest.mark.parametrize(
    "absent_names",
    [(), (".dermnode-analyze-files",), (".dermnode-analyze-files", "measurements.csv")],
    ids=["finished", "version-0.2.0", "killed"],
)
def test_analyze_rerun_keeps_user_files_and_removes_stale_results(dermnode, absent_names):
    for name in absent_names:
        Path("out", name).unlink()
    write_user_files("out", USER_FILES)
    assert not dermnode(*ANALYZE).failed
    write_photograph_file(Path("a.png"))
    assert "declined" in dermnode(*ANALYZE, "--replace").err
    actual_files = read_files("out")
    del actual_files["measurements.csv"]
    assert actual_files == dict.fromkeys(USER_FILES, b"user data")


@pytest.mark.usefixtures("earlier_run")
@pytest.mark.parametrize(
    "name",
    ["measurements.csv", "pictures/0001.png", "dicom/0001/1-sr-0001.dcm", "pictures/0001-2.png"],
)
def test_analyze_user_file_with_result_name_refuses_and_changes_nothing(dermnode, name):
    write_user_files("out", [name])
    expected_files = read_files("out")
    assert (
        f"out/{name} exists, and this command did not write it"
        in dermnode(*ANALYZE, "--replace").err
    )
    assert read_files("out") == expected_files


@pytest.mark.usefixtures("earlier_run")
def test_analyze_user_image_among_results_is_an_input(dermnode):
    shutil.copy("a.png", "out/pictures/mine.png")
    run = dermnode("analyze", "out", "--out", "out", "--replace", "--json")
    assert [(row["input"], row["state"]) for row in run.json] == [("out/pictures/mine.png", "done")]
    assert Path("out/pictures/mine.png").exists()


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("train", "strata", "m.csv", "--out"), "depths.csv"),
        (("train", "strata", "m.csv", "--out"), "report.html"),
        (("train", "strata", "m.csv", "--out"), "weights.npz"),
        (("train", "lesion", "m.csv", "--out"), "weights.onnx"),
        (("train", "vessels", "m.csv", "--out"), "weights.onnx"),
        (("evaluate", "strata", "m.csv", "--out"), "depths.csv"),
        (("evaluate", "strata", "m.csv", "--out"), "report.json"),
        (("evaluate", "vessels", "m.csv", "--save-as"), "weights.onnx"),
        (("simulate", "rcm", "--out"), "images"),
        (("demo", "--out"), "dermnode.toml"),
    ],
)
def test_command_user_file_with_output_name_refuses(dermnode, arguments, name):
    write_user_files("out", [name])
    run = dermnode(*arguments, "out")
    assert any(text in run.err for text in ("did not write it", "already exists", "not empty"))
    assert read_files("out") == {name: b"user data"}


def test_import_rerun_keeps_user_files(dermnode):
    write_photograph_file(Path("a.jpg"))
    write_user_files("out", USER_FILES)
    for _ in range(2):
        assert not dermnode("import", "a.jpg", "--patient-id", 1, "--out", "out").failed
    actual_files = read_files("out")
    assert [actual_files.pop(name) for name in USER_FILES] == [b"user data"] * len(USER_FILES)
    assert len(actual_files) == 1


def test_replace_report_accepts_earlier_reports_until_one_is_modified(tmp_path):
    write_user_files(tmp_path, REPORT_FILES)
    # As version 0.2.0 left it, without a ledger.
    (tmp_path / "report.json").write_text('{"model": "m", "confusion": [], "subgroups": []}')
    for content in ("first", "second"):
        with replace_report(tmp_path):
            (tmp_path / "report.json").write_text(content)
    (tmp_path / "depths.csv").write_text("edited")
    with pytest.raises(
        DermnodeError, match=r"depths\.csv exists, and this command did not write it"
    ):
        check_report_directory(tmp_path)
