import tracemalloc
from dataclasses import replace

import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread

from dicom_node.io.dicom_file import ObjectType, ReferenceTarget
from dicom_node.results.reader import read_segment_mask
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import make_photograph_case, make_stack_case, remove_vessels


def read_labels_on_copy(files):
    copies = [file.sop_uid for file in files if file.object_type is ObjectType.COPY]
    return readback.read_labels(
        next(file.path for file in files if file.object_type is ObjectType.SEG), copies
    )


@pytest.mark.parametrize("seed", range(12))
def test_write_segmentation_strata_read_back_on_copy_and_originals(tmp_path, seed):
    """Frames mostly end within a byte, and tiles within a pixel."""
    rng = np.random.default_rng(seed)
    shape = tuple(map(int, rng.integers(5, 30, 2)))
    grid = (1, *rng.integers(1, 5, 2)) if seed % 2 else (rng.integers(2, 9), 1, 1)
    case = make_stack_case(tmp_path, rng.integers(0, 5, grid), shape)
    files = case.write(
        tmp_path / "out", object_types=[ObjectType.SEG], references=list(ReferenceTarget)
    )
    expected = readback.resize_labels(case.finding.labels, shape)
    assert np.array_equal(read_labels_on_copy(files), expected)
    originals = [header.SOPInstanceUID for header in case.source.headers]
    assert np.array_equal(readback.read_labels(files[-1].path, originals), expected)


@pytest.mark.parametrize("pixel_um", [None, 12.5])
def test_write_segmentation_vessels_read_back_and_missing_spacing_is_stated(tmp_path, pixel_um):
    case = make_photograph_case(tmp_path, pixel_um=pixel_um)
    files = case.write(tmp_path / "out")
    assert np.array_equal(read_labels_on_copy(files)[0], case.finding.mask)
    copy, seg = (dcmread(file.path) for file in files[:2])
    (shared,) = seg.SharedFunctionalGroupsSequence
    assert "PlaneOrientationSequence" in shared
    spacing = pixel_um and [0.0125, 0.0125]
    assert copy.get("PixelSpacing") == spacing
    assert shared.PixelMeasuresSequence[0].PixelSpacing == (spacing or [1, 1])
    assert seg.ContentDescription.startswith("No scale") == (pixel_um is None)


def test_write_segmentation_empty_mask_has_one_empty_frame(tmp_path):
    for case in (
        remove_vessels(make_photograph_case(tmp_path)),
        make_stack_case(tmp_path, [0, 0, 0]),
    ):
        files = case.write(tmp_path / "out")
        assert readback.filter_by_object_type(files, ObjectType.SEG)[0].NumberOfFrames == 1
        assert not read_labels_on_copy(files).any()


def test_write_segmentation_frame_positions_match_sections(tmp_path):
    files = make_stack_case(tmp_path, labels=(0, 1, 2, 2, 4)).write(tmp_path / "out")
    copies = {
        copy.SOPInstanceUID: copy for copy in readback.filter_by_object_type(files, ObjectType.COPY)
    }
    (seg,) = readback.filter_by_object_type(files, ObjectType.SEG)
    assert seg.NumberOfFrames == 4
    for frame in seg.PerFrameFunctionalGroupsSequence:
        image = frame.DerivationImageSequence[0].SourceImageSequence[0]
        copy = copies[image.ReferencedSOPInstanceUID]
        assert frame.PlanePositionSequence[0].ImagePositionPatient == copy.ImagePositionPatient
        assert seg.FrameOfReferenceUID == copy.FrameOfReferenceUID
    assert [(s.SegmentNumber, s.SegmentLabel) for s in seg.SegmentSequence] == [
        (1, "Stratum corneum"),
        (2, "Viable epidermis"),
        (3, "Dermal-epidermal junction"),
        (4, "Papillary dermis"),
    ]


def test_write_segmentation_multi_frame_original_references_frames(tmp_path):
    case = make_stack_case(tmp_path, labels=(1, 2, 3))
    header = case.source.headers[0]
    header.NumberOfFrames = 3
    source = replace(case.source, headers=(header,) * 3, frame_indices=(2, 1, 0))
    files = replace(case, source=source).write(
        tmp_path / "out", references=[ReferenceTarget.ORIGINALS]
    )
    copies = readback.filter_by_object_type(files, ObjectType.COPY)
    assert [copy.SourceImageSequence[0].ReferencedFrameNumber for copy in copies] == [3, 2, 1]
    actual = hd.seg.segread(files[3].path).get_pixels_by_source_frame(
        header.SOPInstanceUID, [1, 2, 3], combine_segments=True
    )
    assert actual[:, 0, 0].tolist() == [3, 2, 1]
    images = [
        i for i in readback.walk_content_items(dcmread(files[4].path)) if i.ValueType == "IMAGE"
    ]
    assert [image.ReferencedSOPSequence[0].ReferencedFrameNumber for image in images] == [1]


def test_write_segmentation_large_mosaic_uses_bounded_memory(tmp_path):
    case = make_stack_case(tmp_path, labels=[[[1, 2, 2], [2, 2, 3]]])
    case.write(tmp_path / "warm")
    original = dcmread(case.source.paths[0])
    original.Rows = original.Columns = side = 12_001
    original.save_as(case.source.paths[0])
    header = dcmread(case.source.paths[0], stop_before_pixels=True)
    case = replace(case, source=replace(case.source, headers=(header,)))
    tracemalloc.start()
    (file,) = case.write(
        tmp_path / "out", object_types=[ObjectType.SEG], references=[ReferenceTarget.ORIGINALS]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < side**2 / 8
    assert np.bitwise_count(np.frombuffer(dcmread(file.path).PixelData, "u1")).sum() == side**2


@pytest.mark.parametrize(
    ("shape", "labels", "expected_type"),
    [
        ((350, 530), (1, 2), "FRACTIONAL"),
        ((33, 53), (1, 2, 3), "BINARY"),
        ((41, 51), (1, 2, 3), "FRACTIONAL"),
        ((8, 53), (1, 2, 3), "FRACTIONAL"),
        ((35, 56), (1, 2, 3), "BINARY"),
        ((35, 55), (1,), "BINARY"),
    ],
)
def test_write_segmentation_padded_unaligned_frames_are_fractional(
    tmp_path, shape, labels, expected_type
):
    files = make_stack_case(tmp_path, labels, shape).write(
        tmp_path / "out", object_types=[ObjectType.SEG]
    )
    seg = files[-1]
    assert dcmread(seg.path).SegmentationType == expected_type
    assert readback.find_validation_errors([seg]) == []
    assert read_labels_on_copy(files).mean(axis=(1, 2)).tolist() == list(labels)
    for index, label in enumerate(labels):
        assert np.array_equal(read_segment_mask(seg.path, label, index), np.ones(shape, bool))
