"""One SEG and one SR for two analyses of a photograph, with an outline, a line and a class."""

import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread

from dicom_node.io.dicom_file import ObjectType, ReferenceTarget
from dicom_node.io.uids import derive_uid
from dicom_node.results.description import (
    ABNORMAL_STRUCTURE,
    Concept,
    DescribedFinding,
    ResultDescription,
    Segment,
)
from dicom_node.results.provenance import Provenance
from dicom_node.results.reader import read_segment_mask, read_segments
from dicom_node.results.writer import write_results
from models.findings import Classification, Finding
from models.measurement import Measurement, Unit
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import (
    CARD,
    SUMMARY_IMAGE,
    make_photograph_case,
    make_stack_case,
)
from worker.analyses.vessels import VESSELS

LESION = Concept("95324001", "SCT", "Skin lesion")
LESION_SEGMENT = Segment(LESION, (255, 220, 0), ABNORMAL_STRUCTURE, is_outline=True)
LINE = ((10.0, 6.5), (40.0, 25.5))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return make_photograph_case(tmp_path_factory.mktemp("photograph"))


@pytest.fixture(scope="module")
def files(case, tmp_path_factory):
    labels = np.zeros_like(case.finding.labels)
    labels[0, 6:26, 10:40] = 1
    lesion = Finding(
        labels=labels,
        measurements=(
            Measurement("lesion_area_mm2", "Lesion area", 0.24, Unit.SQUARE_MILLIMETRE),
            Measurement("diameter_mm", "Longest diameter", 0.71, Unit.MILLIMETRE, line=LINE),
        ),
        classifications=(Classification("pattern", "Vessel pattern", "mostly dotted"),),
    )
    cards = replace_kind("vessels"), replace_kind("lesion")
    findings = [
        DescribedFinding(case.finding, VESSELS.results, cards[0]),
        DescribedFinding(
            lesion, ResultDescription("Lesion", LESION, (LESION_SEGMENT,), 10), cards[1]
        ),
    ]
    files = write_results(
        case.source,
        findings,
        SUMMARY_IMAGE,
        Provenance(cards),
        tmp_path_factory.mktemp("results"),
        object_types=[ObjectType.SEG, ObjectType.SR],
        references=[ReferenceTarget.VIEWABLE],
    )
    return {file.object_type: file for file in files}


def replace_kind(kind):
    return CARD.model_copy(update={"kind": kind})


def read_groups(files):
    return hd.sr.srread(files[ObjectType.SR].path).content.get_planar_roi_measurement_groups()


def test_write_results_two_findings_pass_validators(files):
    assert readback.find_validation_errors(files.values()) == []


def test_write_segmentation_outline_segment_holds_only_the_boundary(case, files):
    path = files[ObjectType.SEG].path
    outline = np.zeros(case.finding.labels.shape[1:], bool)
    outline[6:26, 10:40] = True
    outline[7:25, 11:39] = False
    assert np.array_equal(dcmread(path).pixel_array, [case.finding.labels[0], outline])
    assert np.array_equal(read_segment_mask(path, 2), outline)
    seg = dcmread(path)
    assert seg.SegmentsOverlap == "UNDEFINED"
    assert seg.SegmentSequence[1].SegmentDescription.startswith("Outline only")
    categories = [s.SegmentedPropertyCategoryCodeSequence[0].CodeValue for s in seg.SegmentSequence]
    assert categories == ["85756007", "49755003"]


def test_read_segments_two_findings_returns_labels_and_colours(files):
    segments = read_segments(files[ObjectType.SEG].path)
    assert [(segment.number, segment.label, segment.colour) for segment in segments] == [
        (1, "Blood vessel", VESSELS.results.segments[0].colour),
        (2, "Skin lesion", LESION_SEGMENT.colour),
    ]


def test_read_segment_mask_stack_returns_each_section(tmp_path):
    labels = (0, 1, 2, 2, 4)
    *_, seg = make_stack_case(tmp_path, labels).write(
        tmp_path / "out", object_types=[ObjectType.SEG]
    )
    for index, label in enumerate(labels):
        coverage = [read_segment_mask(seg.path, number, index).mean() for number in (1, 2, 3, 4)]
        assert coverage == [number == label for number in (1, 2, 3, 4)]


def test_write_report_measurement_with_line_has_its_own_group(files):
    _, lesion, diameter = read_groups(files)
    assert [item.name.value for item in lesion.get_measurements()] == ["lesion_area_mm2"]
    assert [item.value for item in diameter.get_measurements()] == [0.71]
    assert diameter.roi.graphic_type is hd.sr.GraphicTypeValues.POLYLINE
    assert np.array_equal(diameter.roi.value, LINE)


def test_write_results_two_findings_only_the_last_has_the_tracking_uid_of_the_lesion(case, files):
    expected = ("L2", case.source.header.TrackingUID)
    vessels, lesion, diameter = read_groups(files)
    assert (lesion.tracking_identifier, lesion.tracking_uid) == expected
    derived = ("L2: Blood vessel", derive_uid(expected[1], "Blood vessel"))
    assert (vessels.tracking_identifier, vessels.tracking_uid) == derived
    assert vessels.roi.value[:, 1].max() < lesion.roi.value[:, 1].min()
    assert diameter.tracking_identifier == "L2: Longest diameter"
    assert diameter.tracking_uid != expected[1]
    segments = dcmread(files[ObjectType.SEG].path).SegmentSequence
    assert [(segment.TrackingID, segment.TrackingUID) for segment in segments] == [
        derived,
        expected,
    ]


def test_write_report_classification_is_a_code_item(files):
    report = dcmread(files[ObjectType.SR].path)
    (item,) = (
        item
        for item in readback.walk_content_items(report)
        if readback.get_concept_code(item) == "pattern"
    )
    assert (item.ValueType, item.ConceptCodeSequence[0].CodeValue) == ("CODE", "mostly_dotted")
