from pathlib import Path

from PIL import Image

from dicom_node.conversion.converter import write_stack
from dicom_node.conversion.iod_builder import Identity
from models.images import Stack
from models.strata.findings import StrataAnnotation
from tests.support.file_factories import (
    make_noise_sections,
    read_table,
    write_export,
    write_photograph_file,
    write_series,
)
from worker.datasets.manifests.strata import read_strata_manifest, save_annotation
from worker.datasets.stack_loading import load_display_stack

MANIFEST = Path("tree/manifest.csv")


def test_scan_mixed_tree_lists_stacks_and_reports_the_rest(dermnode):
    write_export(Path("tree/anna/arm/VivaStack #1"), make_noise_sections(1))
    write_export(Path("tree/loose"), make_noise_sections(2, section_count=3))
    (write_export(Path("tree/bob/truncated"), make_noise_sections(3)) / "v0000001.bmp").write_text(
        ""
    )
    write_photograph_file(Path("tree/anna/macro.jpg"))
    run = dermnode("scan", "tree", "--step-um", 2)
    assert [
        (row["stack"], row["subject"], row["sections"], row["step_um"])
        for row in read_table(MANIFEST)
    ] == [
        ("anna/arm/VivaStack #1", "anna", "4", "2.0"),
        ("bob/truncated", "bob", "", "2.0"),
        ("loose", "", "3", "2.0"),
    ]
    rows = read_strata_manifest(MANIFEST)
    assert [(row.annotation, row.unusable) for row in rows] == [
        (None, index == 1) for index in range(3)
    ]
    assert "Fill in pixel_um" in run.out
    assert run.failed
    assert "1 input could not be read" in run.err
    assert "macro.jpg: left out" in run.err


def test_scan_series_in_one_directory_writes_a_row_for_each(dermnode):
    write_series(Path("tree"), 1, "P1")
    write_series(Path("tree"), 2, "P2")
    assert "Fill in" not in dermnode("scan", "tree").out
    stacks = {row.subject: load_display_stack(row) for row in read_strata_manifest(MANIFEST)}
    assert (stacks["P1"].sections[0] == make_noise_sections(1)[0]).all()
    assert (stacks["P2"].sections[0] == make_noise_sections(2)[0]).all()


def test_scan_patient_id_of_two_issuers_gives_two_subjects(dermnode):
    for seed, (patient_id, issuer) in enumerate([("1", "A"), ("1", "B"), ("2", "A")]):
        stack = Stack(make_noise_sections(seed), (0, 2, 4, 6), 0.5)
        write_stack(stack, Identity(patient_id, issuer=issuer), Path("tree", str(seed)))
    dermnode("scan", "tree")
    assert [row["subject"] for row in read_table(MANIFEST)] == ["1 (A)", "1 (B)", "2"]


def test_scan_repeated_keeps_annotations_and_appends_new_stacks(dermnode):
    write_export(Path("tree/2026/b/1"), make_noise_sections(1))
    dermnode("scan", "tree", "--subject-level", 2)
    save_annotation(MANIFEST, read_strata_manifest(MANIFEST)[0], StrataAnnotation(1, 2, 3))
    write_export(Path("tree/2026/a/1"), make_noise_sections(2))
    assert len(dermnode("scan", "tree", "--subject-level", 2, "--json").json) == 1
    rows = read_strata_manifest(MANIFEST)
    assert [(row.subject, row.annotation) for row in rows] == [
        ("b", StrataAnnotation(1, 2, 3)),
        ("a", None),
    ]


def test_scan_dermoscopy_lists_photographs_without_masks(dermnode):
    write_photograph_file(Path("tree/anna/1.jpg"))
    Image.new("1", (64, 48)).save("tree/anna/1-mask.png")
    assert "--as dermoscopy" in dermnode("scan", "tree").err
    dermnode("scan", "tree", "--as", "dermoscopy")
    assert read_table(MANIFEST) == [
        {"image": "anna/1.jpg", "mask": "", "subject": "anna", "pixel_um": ""}
    ]
