from pathlib import Path

import pydicom

from tests.support.file_factories import read_table
from worker.datasets.manifests.strata import read_strata_manifest

SIZE_OPTIONS = ("--size-px", 128, "--sections", 3)


def read_first_pixel_data(directory):
    datasets = map(pydicom.dcmread, Path(directory, "images/0001").iterdir())
    return min(datasets, key=lambda dataset: dataset.InstanceNumber).PixelData


def test_simulate_stacks_writes_phantoms_with_section_count(dermnode):
    run = dermnode(
        "simulate", "rcm", "--out", "sim", "--count", 3, "--per-subject", 2, *SIZE_OPTIONS
    )
    assert not run.failed
    rows = read_strata_manifest(Path("sim/manifest.csv"))
    assert rows[0].subject == rows[1].subject != rows[2].subject
    assert all(row.annotation and row.simulated for row in rows)
    assert [
        (dataset.PatientID, dataset.QualityControlSubject, dataset.ImagesInAcquisition)
        for dataset in map(pydicom.dcmread, rows[2].path.iterdir())
    ] == [(rows[2].subject, "YES", 3)] * 3


def test_simulate_seed_determines_pixels_and_subjects(dermnode):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        dermnode("simulate", "rcm", "--out", out, "--seed", seed, *SIZE_OPTIONS)
    a, b, c = (read_table(Path(out, "manifest.csv"))[0]["subject"] for out in "abc")
    assert a == b != c
    assert read_first_pixel_data("a") == read_first_pixel_data("b") != read_first_pixel_data("c")


def test_simulate_existing_manifest_refuses(dermnode):
    Path("manifest.csv").write_text("marks")
    assert "did not write it" in dermnode("simulate", "rcm", "--out", ".").err
    assert Path("manifest.csv").read_text() == "marks"
