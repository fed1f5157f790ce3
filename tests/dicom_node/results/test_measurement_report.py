from dataclasses import replace

from dicom_node.io.dicom_file import ObjectType
from dicom_node.results.provenance import DISCLAIMER
from models.measurement import Measurement, Unit
from models.strata.findings import DepthOrigin
from models.strata.measurements import Boundary, build_measurements
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import (
    CARD,
    IDENTITY,
    PROVENANCE,
    make_photograph_case,
    make_stack_case,
    remove_vessels,
)


def write_report(case, directory, provenance=PROVENANCE):
    """The copies' UIDs, the report's numbers and the report."""
    *copies, report = files = case.write(
        directory / "out", provenance, object_types=[ObjectType.SR]
    )
    uids = [copy.sop_uid for copy in copies]
    return (
        uids,
        readback.read_measurements(report.path),
        readback.filter_by_object_type(files, ObjectType.SR)[0],
    )


def test_report_depths_from_first_section_have_their_own_codes(tmp_path):
    case = make_stack_case(tmp_path)
    tops = [Boundary(None), Boundary(4, 2), Boundary(8, 4, interval=(7, 9.5)), Boundary(12, 6)]
    finding = replace(
        case.finding, measurements=build_measurements(tops, DepthOrigin.FIRST_SECTION)
    )
    _, numbers, _ = write_report(replace(case, finding=finding), tmp_path)
    assert {code: number[0] for code, number in numbers.items() if "depth" in code} == {
        "ve_depth_from_first_section_um": 4,
        "dej_depth_from_first_section_um": 8,
        "dej_depth_from_first_section_um_low": 7,
        "dej_depth_from_first_section_um_high": 9.5,
        "pd_depth_from_first_section_um": 12,
    }


def test_write_report_depths_and_intervals_read_back_on_sections(tmp_path):
    copies, numbers, _ = write_report(make_stack_case(tmp_path), tmp_path)
    assert numbers == {
        "ve_depth_um": (3, "um", copies[2]),
        "ve_depth_um_low": (2, "um", copies[2]),
        "ve_depth_um_high": (4.5, "um", copies[2]),
        "stratum_corneum_thickness_um": (3.5, "um", copies[2]),
        "dej_depth_um": (9, "um", copies[6]),
    }


def test_write_report_vessel_measurements_read_back_with_units(tmp_path):
    case = make_photograph_case(tmp_path, pixel_um=None)
    (copy,), numbers, _ = write_report(case, tmp_path)
    assert numbers == {m.key: (m.value, m.unit, copy) for m in case.finding.measurements}


def test_write_report_remarks_and_notes_are_text_items(tmp_path):
    *_, report = write_report(make_stack_case(tmp_path), tmp_path)
    assert readback.read_text_items(report.ContentSequence[-1]) == [
        ("dej_depth_um", "uncertain"),
        ("pd_depth_um", "not reached"),
        ("scale", "Pixels of 0.5 um, from the header."),
        ("note", "A note."),
        ("121106", DISCLAIMER),
        ("121106", f"Model: {CARD.label}. {CARD.scope}"),
    ]
    assert (report.PreliminaryFlag, report.VerificationFlag) == ("PRELIMINARY", "UNVERIFIED")


def test_write_report_no_vessels_gives_zero_and_remark(tmp_path):
    (copy,), numbers, report = write_report(
        remove_vessels(make_photograph_case(tmp_path)), tmp_path
    )
    assert numbers == {"fraction_percent": (0, "%", copy)}
    assert ("fraction_percent", "none detected") in readback.read_text_items(report)


def test_write_report_no_measurements_has_one_group(tmp_path):
    case = make_stack_case(tmp_path)
    case = case.replace_finding(measurements=case.finding.measurements[3:])
    _, numbers, report = write_report(case, tmp_path)
    assert numbers == {}
    assert sum(item.ValueType == "SCOORD" for item in readback.walk_content_items(report)) == 1


def read_tracking(case, directory):
    files = case.write(directory)
    (seg,), (report,) = (
        readback.filter_by_object_type(files, ObjectType.SEG),
        readback.filter_by_object_type(files, ObjectType.SR),
    )
    groups = [
        item.UID
        for item in readback.walk_content_items(report)
        if readback.get_concept_code(item) == "112040"
    ]
    return [segment.TrackingUID for segment in seg.SegmentSequence], groups


def test_write_report_vessels_share_lesion_tracking_with_seg(tmp_path):
    case = make_photograph_case(tmp_path)
    lesion = [case.source.header.TrackingUID]
    assert read_tracking(case, tmp_path / "a") == (lesion, lesion)
    unnamed = make_photograph_case(tmp_path, identity=replace(IDENTITY, lesion=""))
    segments, groups = read_tracking(unnamed, tmp_path / "b")
    assert segments == groups != lesion


def test_write_report_strata_have_distinct_stable_tracking(tmp_path):
    segments, groups = first = read_tracking(make_stack_case(tmp_path), tmp_path / "a")
    assert len({*segments, *groups}) == 4 + 2
    later = make_stack_case(tmp_path, identity=replace(IDENTITY, accession="A-100"))
    assert read_tracking(later, tmp_path / "b") == first


def test_write_report_any_model_name_is_valid(tmp_path):
    card = CARD.model_copy(update={"name": "Köln\\皮膚", "version": "β"})
    *_, report = write_report(
        make_photograph_case(tmp_path), tmp_path, replace(PROVENANCE, cards=(card,))
    )
    assert ("111001", "Koln/??") in readback.read_text_items(report)


def test_write_report_tiny_value_is_qualified_in_meaning(tmp_path):
    tiny = Measurement("area_mm2", "Vessel area", 0.0004, Unit.SQUARE_MILLIMETRE)
    files = (
        make_photograph_case(tmp_path).replace_finding(measurements=(tiny,)).write(tmp_path / "out")
    )
    (report,) = readback.filter_by_object_type(files, ObjectType.SR)
    (number,) = (item for item in readback.walk_content_items(report) if item.ValueType == "NUM")
    assert number.ConceptNameCodeSequence[0].CodeMeaning == "Vessel area (below 0.01)"
    assert number.MeasuredValueSequence[0].NumericValue == 0.0004
