from pathlib import Path

import pydicom
import pytest

from dicom_node.net.demo_scp import run_demo_pacs
from tests.support.file_factories import make_noise_sections, write_export, write_photograph_file
from tests.support.requirements import find_free_port

SPACING_OPTIONS = ("--pixel-um", 0.5, "--step-um", 2)


def test_import_repeated_stores_one_copy(dermnode, tmp_path):
    write_export(Path("stack"), make_noise_sections(1))
    (tmp_path / "pacs").mkdir()
    with run_demo_pacs(tmp_path / "pacs") as pacs:
        address = f"PACS@127.0.0.1:{pacs.peer.port}"
        for _ in range(2):
            run = dermnode(
                "import", "stack", *SPACING_OPTIONS, "--patient-id", "007", "--send-to", address
            )
            assert not run.failed
    datasets = [pydicom.dcmread(path) for path in pacs.files]
    assert [(dataset.PatientID, dataset.Modality) for dataset in datasets] == [("007", "CFM")] * 4
    assert (datasets[2].pixel_array == make_noise_sections(1)[2]).all()


def test_import_manifest_with_invalid_inputs_imports_the_others(dermnode):
    write_photograph_file(Path("a.jpg"))
    write_photograph_file(Path("b.png"))
    Path("c.jpg").write_text("truncated")
    Path("m.csv").write_text(
        "Image;Patient ID;Birth date\na.jpg;1;31.12.1950\nc.jpg;3;\nb.png;2;\nd.png;4;\n"
    )
    run = dermnode("import", "m.csv", "--out", "out", "--issuer", "CLINIC", "--json")
    assert run.failed
    assert [row["state"] for row in run.json] == ["done", "declined", "done", "failed"]
    datasets = map(pydicom.dcmread, Path("out").iterdir())
    assert {
        (dataset.PatientID, dataset.PatientBirthDate, dataset.IssuerOfPatientID)
        for dataset in datasets
    } == {
        ("1", "19501231", "CLINIC"),
        ("2", "", "CLINIC"),
    }


@pytest.mark.parametrize(
    ("columns", "options", "expected_message"),
    [
        ("other\na.jpg,1\nb.jpg,2", (), "line 2: give --patient-id"),
        ("subject\na.jpg,1\nb.jpg,2", ("--send-to", "X@127.0.0.1:1"), "line 2: give --patient-id"),
        ("subject\na.jpg,1\nb.jpg,2", ("--patient-id", 1), "cannot share one patient_id"),
        ("patient_id\na.jpg,1\nb.jpg,2", ("--patient-name", "A"), "cannot share one patient_name"),
        ("patient_id\na.jpg,1\nb.jpg,1", ("--patient-id", 2), "differ in patient_id"),
        ("study_date\na.jpg,\nb.jpg,01/02/2026", ("--patient-id", 1), "line 3: study_date could"),
        ("patient_id\na.jpg,1", ("--send-to", "nowhere"), "AET@HOST:PORT"),
    ],
)
def test_import_ambiguous_identity_writes_nothing(dermnode, columns, options, expected_message):
    write_photograph_file(Path("a.jpg"))
    write_photograph_file(Path("b.jpg"))
    Path("m.csv").write_text(f"image,{columns}")
    assert expected_message in dermnode("import", "m.csv", "--out", "out", *options).err
    assert not Path("out").exists()


def test_import_archive_unavailable_fails(dermnode):
    address = f"PACS@127.0.0.1:{find_free_port()}"
    run = dermnode(
        "import", write_photograph_file(Path("a.jpg")), "--patient-id", 1, "--send-to", address
    )
    assert run.failed
    assert "1 of 1 were not stored" in run.out
