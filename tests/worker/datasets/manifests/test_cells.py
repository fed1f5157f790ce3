import csv
import re
from pathlib import Path

import pytest

from models.errors import DermnodeError
from worker.batch.dicom_import import resolve_identities
from worker.datasets.discovery import InputDiscovery
from worker.datasets.inputs import BatchInput
from worker.datasets.manifests.csv_io import InvalidManifestError
from worker.datasets.manifests.manifest import KNOWN_COLUMNS, read_manifest
from worker.datasets.manifests.masks import read_mask_manifest
from worker.datasets.manifests.strata import read_strata_manifest


@pytest.fixture
def write_rows(tmp_path):
    def write(*rows):
        file = tmp_path / "manifest.csv"
        rows = [{"stack": f"s{index}"} | row for index, row in enumerate(rows)]
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
        return file

    return write


def read_identities(file):
    inputs = [BatchInput(Path(), row=row) for row in read_manifest(file).rows]
    return resolve_identities(inputs, {}, for_archive=True)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("simulated", value) for value in ("FALSCH", "FAUX", "nein", "real", "2", "It is real.")),
        *(("unusable", value) for value in ("FALSCH", "nein", "ok", "not at all")),
        *(("patient_id", value) for value in ("1.98502E+11", "1,98502E+11", "2e+05", "1042.0")),
        *(("patient_id", value) for value in ("NA", "-", "01-Feb", '="007"', "1,234,567")),
        *(("step_um", value) for value in ("01.05", "46143", "01. Mai")),
        ("subject", "1.98502E+11"),
        ("subject", "NULL"),
        ("accession", "2.02605E+13"),
        ("lesion", "Mar-12"),
        ("patient_name", "M?ller"),
        ("patient_name", "#WERT!"),
        ("part", "first"),
        ("surface", "not reached"),
        ("sections", "1.000"),
    ],
)
def test_read_manifest_invalid_cell_names_line_column_and_value(write_rows, column, value):
    file = write_rows({column: ""}, {column: value})
    with pytest.raises(InvalidManifestError, match=re.escape(f"line 3: {column} is {value!r}")):
        read_manifest(file)


def test_read_manifest_formula_error_is_refused_in_every_column(write_rows):
    for column in set(KNOWN_COLUMNS) - {"notes"}:
        with pytest.raises(InvalidManifestError, match=f"line 2: {column} is '#N/A'"):
            read_manifest(write_rows({column: "#N/A"}))


@pytest.mark.parametrize(
    "read",
    [read_strata_manifest, read_mask_manifest, lambda file: InputDiscovery().find_inputs([file])],
)
def test_manifest_readers_unknown_flag_raises(write_rows, read):
    with pytest.raises(InvalidManifestError, match="line 2: simulated is 'FAUX'"):
        read(write_rows({"simulated": "FAUX"}))


def test_get_flag_known_spellings_are_parsed(write_rows):
    expected = dict.fromkeys(("", "No", "FALSE", "0", "0.0", "0,0", "NA"), False)
    expected |= dict.fromkeys(("Yes", "y", "TRUE", "1", "1.0"), True)
    rows = read_manifest(write_rows(*({"simulated": cell} for cell in expected))).rows
    assert [row.get_flag("simulated") for row in rows] == list(expected.values())


@pytest.mark.parametrize("cell", ["yes: blurred", "v0000003.bmp is damaged."])
def test_get_flag_unusable_with_reason_is_true(write_rows, cell):
    assert read_manifest(write_rows({"unusable": cell})).rows[0].get_flag("unusable")


def test_read_manifest_misspelt_flag_column_raises(write_rows):
    with pytest.raises(InvalidManifestError, match="column 'Simulted'"):
        read_manifest(write_rows({"Simulted": "yes"}))


@pytest.mark.parametrize("name", ["Na", "NA", "Null", "NULL", "Nan", "None", "True"])
def test_resolve_identities_name_like_missing_marker_is_kept(write_rows, name):
    file = write_rows({"patient_id": "12E3", "patient_name": name, "birth_date": "NA"})
    (identity,) = read_identities(file)
    assert (identity.patient_id, identity.patient_name, identity.birth_date) == ("12E3", name, "")


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("birth_date", value) for value in ("18628", "010203", "1899-12-30", "2129-01-31")),
        ("study_date", "01/02/2026"),
        ("sex", "FALSE"),
        ("study_uid", "1.2.x"),
    ],
)
def test_resolve_identities_invalid_cell_names_line_column_and_value(write_rows, column, value):
    with pytest.raises(DermnodeError, match=f"line 2: {column} .*'{value}'"):
        read_identities(write_rows({"patient_id": "1", column: value}))


def test_resolve_identities_one_id_with_two_names_raises(write_rows):
    rows = [{"patient_id": "7", "patient_name": name} for name in ("Ito", "", "ITO", "Na")]
    assert len(read_identities(write_rows(*rows[:3]))) == 3
    with pytest.raises(DermnodeError, match="line 5: patient_name is 'Na', but line 2 has 'Ito'"):
        read_identities(write_rows(*rows))


def test_resolve_identities_one_study_with_two_patients_raises(write_rows):
    file = write_rows(*({"patient_id": patient_id, "study_uid": "1.2.3"} for patient_id in "12"))
    with pytest.raises(DermnodeError, match=r"line 3: patient_id is '2'.*same study_uid"):
        read_identities(file)


def test_append_rows_after_concurrent_edit_keeps_edit(write_rows):
    manifest = read_manifest(write_rows({"notes": "old"}))
    file = write_rows({"notes": "new"}, {"notes": "added"})
    manifest.append_rows([{"stack": "last"}])
    assert [row.get_text("notes") for row in read_manifest(file).rows] == ["new", "added", ""]
