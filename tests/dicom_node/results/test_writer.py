import os
import stat
from dataclasses import replace

import numpy as np
import pytest
from highdicom._standard_utils import get_module_attribute_map
from PIL import Image
from pydicom import dcmread, uid

from dicom_node.conversion.converter import read_image_files
from dicom_node.io.dicom_file import ObjectType, ReferenceTarget
from dicom_node.io.header import read_header
from dicom_node.results.provenance import DISCLAIMER, RESEARCH_LABEL
from dicom_node.results.writer import warm_up_writers
from dicom_node.series.modality_detection import detect_modality
from dicom_node.series.sources import FallbackSpacing
from models.modality import ImagingModality
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import (
    CARD,
    IDENTITY,
    PROVENANCE,
    edit_case,
    load_photograph_case,
    make_photograph_case,
    make_stack_case,
)
from tests.dicom_node.results.readback import filter_by_object_type
from worker.analyses.strata import STRATA

VIEWABLE, ORIGINALS = ReferenceTarget


def describe_layout(files):
    return [(file.object_type, file.reference_target) for file in files]


def test_write_results_order_has_images_before_references(tmp_path):
    files = make_stack_case(tmp_path, labels=(1, 2)).write(
        tmp_path / "out", references=list(ReferenceTarget)
    )
    assert describe_layout(files) == [
        *[(ObjectType.COPY, VIEWABLE)] * 2,
        *[(role, choice) for role in (ObjectType.SEG, ObjectType.SR) for choice in ReferenceTarget],
        (ObjectType.SUMMARY, None),
    ]


@pytest.mark.parametrize(
    ("object_types", "references", "expected"),
    [
        ([ObjectType.SR], [VIEWABLE], [(ObjectType.COPY, VIEWABLE), (ObjectType.SR, VIEWABLE)]),
        ([ObjectType.SEG], [ORIGINALS], [(ObjectType.SEG, ORIGINALS)]),
        ([ObjectType.COPY], [ORIGINALS], [(ObjectType.COPY, VIEWABLE)]),
        ([ObjectType.SUMMARY], [VIEWABLE], [(ObjectType.SUMMARY, None)]),
    ],
)
def test_write_results_selected_types_writes_only_those_required(
    tmp_path, object_types, references, expected
):
    files = make_photograph_case(tmp_path).write(
        tmp_path / "out", object_types=object_types, references=references
    )
    assert describe_layout(files) == expected
    assert sorted((tmp_path / "out").iterdir()) == sorted(file.path for file in files)


def test_write_results_viewable_original_has_one_overlay_and_no_copy(tmp_path):
    case = edit_case(make_photograph_case(tmp_path), SOPClassUID=uid.VLPhotographicImageStorage)
    files = case.write(tmp_path / "out", references=list(ReferenceTarget))
    assert describe_layout(files) == [
        (ObjectType.SEG, None),
        (ObjectType.SR, None),
        (ObjectType.SUMMARY, None),
    ]
    actual = readback.read_labels(files[0].path, [case.source.header.SOPInstanceUID])
    assert np.array_equal(actual[0], case.finding.mask)


def test_write_results_image_file_has_copy_and_no_original_reference(tmp_path):
    case = make_photograph_case(tmp_path)
    Image.fromarray(case.source.photograph.rgb).save(tmp_path / "mole.png")
    (source,) = read_image_files(
        tmp_path / "mole.png", ImagingModality.DERMOSCOPY, IDENTITY, FallbackSpacing()
    )
    files = replace(case, source=source).write(tmp_path / "out", references=[ORIGINALS])
    assert describe_layout(files)[1:] == [
        (ObjectType.SEG, None),
        (ObjectType.SR, None),
        (ObjectType.SUMMARY, None),
    ]
    assert np.array_equal(dcmread(files[0].path).pixel_array, case.source.photograph.rgb)
    for file in files:
        assert source.header.SOPInstanceUID.encode() not in file.path.read_bytes()


def test_write_results_files_match_description_and_are_marked(tmp_path):
    files = make_stack_case(tmp_path).write(tmp_path / "out", references=list(ReferenceTarget))
    for file in files:
        header = read_header(file.path)
        described = (file.sop_class_uid, file.sop_uid, file.series_uid, file.transfer_syntax)
        actual = (header.sop_class_uid, header.sop_uid, header.series_uid, header.transfer_syntax)
        assert described == actual
        assert header.is_own_result
        assert (detect_modality(header).modality, detect_modality(header).is_generic) == (
            None,
            False,
        )
        assert os.name != "posix" or stat.S_IMODE(file.path.stat().st_mode) == 0o600
    assert len({file.sop_uid for file in files}) == len(files)


def test_write_results_series_have_numbers_and_descriptions(tmp_path):
    case = make_stack_case(tmp_path, labels=[2])
    files = case.write(tmp_path / "a", references=list(ReferenceTarget))
    assert [(d.SeriesNumber, d.SeriesDescription) for d in (dcmread(f.path) for f in files)] == [
        (9100, "Display copy (series 1)"),
        (9200, "Strata segmentation (series 1)"),
        (9201, "Strata segmentation on originals (series 1)"),
        (9300, "Strata report (series 1)"),
        (9301, "Strata report on originals (series 1)"),
        (9400, "Strata summary (series 1)"),
    ]
    later = case.write(tmp_path / "a", replace(PROVENANCE, revision=3, research=True), number=2)
    (report,) = filter_by_object_type(later, ObjectType.SR)
    assert report.SeriesNumber == 9300
    assert report.SeriesDescription == "RESEARCH Strata report #2, rev 3 (series 1)"
    assert {RESEARCH_LABEL, DISCLAIMER} <= {text for _, text in readback.read_text_items(report)}
    assert not {file.path for file in files} & {file.path for file in later}


def test_write_results_uids_are_equal_only_for_same_analysis(tmp_path):
    case = make_photograph_case(tmp_path)

    def list_uids(case, provenance=PROVENANCE, **options):
        return {file.sop_uid for file in case.write(tmp_path / "out", provenance, **options)}

    first = list_uids(case)
    assert list_uids(case) == first
    others = [
        list_uids(case, replace(PROVENANCE, revision=2)),
        list_uids(case, replace(PROVENANCE, research=True)),
        list_uids(
            case, replace(PROVENANCE, cards=(CARD.model_copy(update={"sha256": "cd" * 32}),))
        ),
        list_uids(case, number=2),
        list_uids(case.replace_finding(measurements=case.finding.measurements[1:])),
        list_uids(case.replace_finding(labels=1 - case.finding.labels)),
        list_uids(
            load_photograph_case(
                make_photograph_case(tmp_path).source.path, case.source.photograph.rgb, 20.0
            )
        ),
        list_uids(edit_case(case, PatientName="Corrected^Name")),
    ]
    assert len(first.union(*others)) == len(first) * (len(others) + 1)


def test_write_results_revision_names_predecessor_of_destination(tmp_path):
    case = make_photograph_case(tmp_path)
    first = case.write(tmp_path / "1", references=list(ReferenceTarget))
    provenance = replace(PROVENANCE, revision=2, predecessors=tuple(first))
    second = case.write(tmp_path / "2", provenance, references=list(ReferenceTarget))
    for old, new in zip(
        filter_by_object_type(first, ObjectType.SR),
        filter_by_object_type(second, ObjectType.SR),
        strict=True,
    ):
        assert "PredecessorDocumentsSequence" not in old
        ((series,),) = (s.ReferencedSeriesSequence for s in new.PredecessorDocumentsSequence)
        assert series.SeriesInstanceUID == old.SeriesInstanceUID
        assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID


def test_write_results_equipment_lists_device_and_model(tmp_path):
    case = edit_case(make_photograph_case(tmp_path), Manufacturer="Acme")
    for file in case.write(tmp_path / "out"):
        device, model = dcmread(file.path).ContributingEquipmentSequence
        assert device.PurposeOfReferenceCodeSequence[0].CodeValue == "109101"
        assert device.Manufacturer == "Acme"
        assert model.PurposeOfReferenceCodeSequence[0].CodeValue == "109102"
        assert model.ManufacturerModelName == CARD.name
        assert model.SoftwareVersions == [CARD.version, CARD.sha256]
        assert model.ContributionDescription == CARD.scope


def test_write_results_references_lead_to_originals(tmp_path):
    case = make_stack_case(tmp_path)
    originals = [header.SOPInstanceUID for header in case.source.headers]
    files = case.write(tmp_path / "out")

    def list_source_uids(image):
        return [item.ReferencedSOPInstanceUID for item in image.SourceImageSequence]

    assert [list_source_uids(copy) for copy in filter_by_object_type(files, ObjectType.COPY)] == [
        [one] for one in originals
    ]
    assert list_source_uids(*filter_by_object_type(files, ObjectType.SUMMARY)) == originals
    (study,) = filter_by_object_type(files, ObjectType.SR)[
        0
    ].CurrentRequestedProcedureEvidenceSequence
    _, series = study.ReferencedSeriesSequence
    assert series.SeriesInstanceUID == case.source.headers[0].SeriesInstanceUID
    assert [item.ReferencedSOPInstanceUID for item in series.ReferencedSOPSequence] == originals


def test_write_results_after_warm_up_loads_no_tables(tmp_path):
    case = make_photograph_case(tmp_path)
    warm_up_writers([(STRATA.results, CARD)])
    case.write(tmp_path / "out", references=list(ReferenceTarget))
    assert get_module_attribute_map.cache_info().currsize == 0
