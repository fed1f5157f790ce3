"""Every kind of result, before the three independent validators."""

from dataclasses import replace

import pytest
from pydicom import uid

from dicom_node.io.dicom_file import ReferenceTarget
from dicom_node.results.decline_notice import write_decline_notice
from dicom_node.results.provenance import Provenance
from dicom_node.results.rejection_note import write_rejection_note
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import (
    PROVENANCE,
    STUDY,
    make_photograph_case,
    make_stack_case,
    remove_vessels,
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    stack, photograph = make_stack_case(directory), make_photograph_case(directory)
    cases = [
        make_stack_case(directory, max_value=4095).replace_finding(measurements=()),
        make_stack_case(directory, labels=[2]),
        make_stack_case(directory, labels=[[[1, 2], [3, 0]]], shape=(2100, 2100)),
        make_photograph_case(directory, pixel_um=None),
        remove_vessels(photograph),
    ]
    first = stack.write(directory / "first")
    revised = replace(PROVENANCE, revision=2, predecessors=tuple(first), research=True)
    return [
        *first,
        *stack.write(directory / "revised", revised),
        *photograph.write(directory / "photograph", references=list(ReferenceTarget)),
        *(file for n, case in enumerate(cases) for file in case.write(directory / str(n))),
        *write_decline_notice(
            stack.source.paths[0], "A repeated depth.", Provenance(()), directory
        ),
        write_rejection_note(first, STUDY, directory),
    ]


def test_results_all_types_pass_dciodvfy_and_dsrdump(results):
    assert readback.find_validation_errors(results) == []


def test_results_on_confocal_originals_pass_validators(tmp_path):
    files = make_stack_case(tmp_path).write(
        tmp_path / "out", references=[ReferenceTarget.ORIGINALS]
    )
    # DCMTK before 3.6.8 does not know the confocal class as an image; -Ev lets it read on.
    assert [
        line for line in readback.find_validation_errors(files, "-Ev") if "IMAGE" not in line
    ] == []


def test_results_documents_pass_pixelmed(results):
    lines = readback.run_pixelmed(results)
    reports = [f for f in results if f.sop_class_uid == uid.ComprehensiveSRStorage]
    assert lines.count("IOD validation complete") == len(reports) + 1
    assert lines.count("Found Root Template TID_1500 (MeasurementReport)") == len(reports) - 1
    complaints = [line for line in lines if line.startswith(("Error", "Warning"))]
    # A notice follows no template, which the validator remarks on.
    assert [c for c in complaints if not ("not_analysed" in c and "not in template" in c)] == []
