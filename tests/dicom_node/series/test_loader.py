"""Which sections form a stack, in what order, and at what scale."""

import random
import shutil

import numpy as np
import pytest
from pydicom import uid

from dicom_node.io import limits
from dicom_node.series import stack_geometry
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing, SpacingOrigin
from models.errors import InputDeclinedError, JobHeldError
from models.modality import ImagingModality
from tests.dicom_node.variants import (
    build_item,
    edit_attributes,
    make_skin_image,
    write_multi_frame_file,
    write_photograph_file,
    write_stack_files,
)

NOTHING_GIVEN = FallbackSpacing()
NO_DEPTH = {"ImageAcquisitionDepth": None}
NO_SPACING = {"SharedFunctionalGroupsSequence": ...}


def make_numbered_stack(count):
    """Each section is filled with its own index."""
    return np.arange(count, dtype=np.uint8).repeat(16).reshape(count, 4, 4)


def write_series(directory, depths_um, entry=None, **attributes):
    paths = write_stack_files(directory, make_numbered_stack(len(depths_um)), depths_um)
    for index, path in enumerate(paths):
        if changes := attributes | (entry(index) if entry else {}):
            edit_attributes(path, **changes)
    random.Random(0).shuffle(paths)
    return paths


def read_stacks(paths, scale=NOTHING_GIVEN):
    return read_sources(paths, ImagingModality.RCM, scale)


def describe_layout(paths, scale=NOTHING_GIVEN):
    """For each stack, the depth of each section by its index, shallowest first."""
    return [
        [
            (int(s[0, 0]), d)
            for s, d in zip(entry.stack.sections, entry.stack.depths_um, strict=True)
        ]
        for entry in read_stacks(paths, scale)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_read_sources_any_numbering_orders_by_depth(tmp_path, seed):
    random_generator = random.Random(seed)
    depths = np.cumsum([random_generator.choice([1.5, 2, 2, 7]) for _ in range(12)]).tolist()
    depths = [depths, depths[::-1], random_generator.sample(depths, 12)][seed % 3]
    paths = write_series(tmp_path, depths)
    assert describe_layout(paths) == [sorted(enumerate(depths), key=lambda pair: pair[1])]
    (source,) = read_stacks(paths)
    for section, header, path in zip(
        source.stack.sections, source.headers, source.paths, strict=True
    ):
        assert header.InstanceNumber == int(path.stem[-4:]) == section[0, 0] + 1
        assert "PixelData" not in header


def test_read_sources_header_spacing_overrides_fallback(tmp_path):
    (source,) = read_stacks(write_series(tmp_path, [0, 2, 6]), FallbackSpacing(1, 7))
    assert (source.stack.pixel_um, source.stack.depths_um) == (0.5, (0, 2, 6))
    assert source.scale_note == (
        "Pixel size 0.5 µm, from the header. Depths from the header, 2 to 4 µm apart."
    )


@pytest.mark.parametrize(
    ("depths", "expected"),
    [([0, -2, -4], [(0, 0), (1, 2), (2, 4)]), ([2, 0, -2], [(2, -2), (1, 0), (0, 2)])],
    ids=["an axis that points up", "a start above the skin"],
)
def test_read_sources_negative_depths_are_heights(tmp_path, depths, expected):
    assert describe_layout(write_series(tmp_path, depths)) == [expected]


@pytest.mark.parametrize(
    "entry",
    [
        lambda i: {"ImagePositionPatient": [5, 5, 1 - 0.003 * i]},
        lambda i: {
            "ImagePositionPatient": [0.003 * i, 0, 0],
            "ImageOrientationPatient": [0, 1, 0, 0, 0, 1],
        },
        lambda i: {"SliceLocation": 0.003 * i},
        lambda _: {"SpacingBetweenSlices": 0.003},
        lambda _: {"SpacingBetweenSlices": 0.003, "ImagePositionPatient": [0, 0, 0]},
    ],
)
def test_read_sources_alternative_position_attributes_give_depths(tmp_path, entry):
    assert describe_layout(write_series(tmp_path, [0] * 3, entry, **NO_DEPTH)) == [
        [(0, 0), (1, 3), (2, 6)]
    ]


def build_per_frame_groups(sequence, keyword, values):
    return [build_item(**{sequence: [build_item(**{keyword: value})]}) for value in values]


@pytest.mark.parametrize(
    "attributes",
    [
        {"SpacingBetweenSlices": 0.003, "ImageAcquisitionDepth": 0.01},
        {"SliceLocationVector": [0, -0.003, -0.006]},
        {
            "SharedFunctionalGroupsSequence": [
                build_item(
                    PixelMeasuresSequence=[
                        build_item(PixelSpacing=[0.0005] * 2, SpacingBetweenSlices=0.003)
                    ]
                )
            ]
        },
        {
            "PerFrameFunctionalGroupsSequence": build_per_frame_groups(
                "PlanePositionSlideSequence", "ZOffsetInSlideCoordinateSystem", [10, 13, 16]
            )
        },
    ],
)
def test_read_sources_multi_frame_instance_gives_stack(tmp_path, attributes):
    path = write_multi_frame_file(tmp_path, make_numbered_stack(3), **attributes)
    assert describe_layout([path]) == [[(0, 0), (1, 3), (2, 6)]]
    assert read_stacks([path])[0].frame_indices == (0, 1, 2)


def test_read_sources_frames_follow_in_stack_position(tmp_path):
    groups = build_per_frame_groups("FrameContentSequence", "InStackPositionNumber", [3, 1, 2])
    path = write_multi_frame_file(
        tmp_path, make_numbered_stack(3), PerFrameFunctionalGroupsSequence=groups
    )
    assert describe_layout([path], FallbackSpacing(step_um=2)) == [[(1, 0), (2, 2), (0, 4)]]


def test_read_sources_missing_section_with_step_leaves_gap(tmp_path):
    paths = sorted(write_series(tmp_path, [0] * 5, **NO_DEPTH))
    del paths[2]
    scale = FallbackSpacing(step_um=1.5, origin=SpacingOrigin.MANIFEST)
    assert describe_layout(paths, scale) == [[(0, 0), (1, 1.5), (3, 4.5), (4, 6)]]
    note = read_stacks(paths, scale)[0].scale_note
    assert "Depth step 1.5 µm, from the manifest." in note
    assert "skips 1 of 5" in note


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (NO_DEPTH, "no depth step. Set step_um"),
        (NO_DEPTH | {"SliceThickness": 0.003}, "no depth step"),
        (NO_DEPTH | {"SpacingBetweenSlices": 1}, "depth step of 1000 µm is not plausible"),
        (NO_SPACING, "no pixel size. Set pixel_um"),
        (NO_SPACING | {"PixelSpacing": [1, 1]}, "pixel size of 1000 µm is not plausible"),
        (NO_SPACING | {"PixelSpacing": [0, 0]}, "no pixel size"),
        (NO_DEPTH | NO_SPACING, "no pixel size.*no depth step"),
    ],
)
def test_read_sources_no_spacing_holds_job(tmp_path, attributes, message):
    paths = write_series(tmp_path, [0, 2, 4], **attributes)
    with pytest.raises(JobHeldError, match=message):
        read_stacks(paths)
    (source,) = read_stacks(paths, FallbackSpacing(0.5, 2))
    assert (source.stack.pixel_um, source.stack.depths_um) == (0.5, (0, 2, 4))
    assert "from the settings" in source.scale_note


def test_read_sources_wrong_depth_unit_keeps_order_and_gaps(tmp_path):
    paths = write_series(tmp_path, [8000, 6000, 2000, 0])
    with pytest.raises(JobHeldError, match="2000 µm is not plausible"):
        read_stacks(paths)
    assert describe_layout(paths, FallbackSpacing(step_um=2)) == [[(3, 0), (2, 2), (1, 6), (0, 8)]]


def test_read_sources_implausible_fallback_holds_job(tmp_path):
    with pytest.raises(JobHeldError, match=r"command line, 0\.002 µm, is not plausible"):
        read_stacks(
            write_series(tmp_path, [0, 0], **NO_DEPTH),
            FallbackSpacing(step_um=0.002, origin=SpacingOrigin.COMMAND_LINE),
        )


def test_read_sources_single_section_needs_no_step(tmp_path):
    assert describe_layout(write_series(tmp_path, [0], **NO_DEPTH)) == [[(0, 0)]]


@pytest.mark.parametrize(
    ("depths", "entry", "reason"),
    [
        ([0, 2, 4, 6, 6, 8, 10, 12], None, "depth is repeated"),
        ([0, 2, 4, 6, 8, 10, 8, 10, 12, 14, 16, 18], None, "depth is repeated"),
        ([0, 2, 4, 6, 8, 10, 12, 4], None, "depth is repeated"),
        ([20] * 10, None, "movie at one depth"),
        ([0, 2, 4, 6, 9000], None, "too far for a stack"),
        ([0, 2, 4], lambda i: NO_DEPTH if i else {}, "Only 1 of the 3"),
        ([0, 2, 4], lambda i: {"Rows": 2} if i else {}, "differ in size"),
        ([0, 2], lambda i: NO_SPACING | {"PixelSpacing": [0.001 + i / 1000] * 2}, "pixel size"),
        ([0, 2], lambda _: NO_SPACING | {"PixelSpacing": [0.0005, 0.001]}, "not square"),
        ([0] * 3, lambda _: NO_DEPTH | {"InstanceNumber": 1}, "order is unknown"),
        ([0] * 3, lambda i: NO_DEPTH | {"InstanceNumber": 2 * i}, "not consecutive"),
        ([0] * 2, lambda i: NO_DEPTH | {"SpacingBetweenSlices": 0.002 + i / 1000}, "disagree"),
        ([0, 2], lambda _: {"SOPInstanceUID": "1.2.3"}, "same SOP Instance UID"),
        (
            [0],
            lambda _: {"SOPClassUID": uid.ConfocalMicroscopyTiledPyramidalImageStorage},
            "pyramidal",
        ),
    ],
)
def test_read_sources_inconsistent_sections_are_declined(tmp_path, depths, entry, reason):
    with pytest.raises(InputDeclinedError, match=reason):
        read_stacks(write_series(tmp_path, depths, entry), FallbackSpacing(0.5, 2))


@pytest.mark.parametrize("attributes", [{"FrameTime": 110}, {"ImageAcquisitionDepth": 0.04}])
def test_read_sources_multi_frame_movie_is_declined(tmp_path, attributes):
    with pytest.raises(InputDeclinedError, match="movie at one depth"):
        read_stacks(
            [write_multi_frame_file(tmp_path, make_numbered_stack(5), **attributes)],
            FallbackSpacing(0.5, 2),
        )


@pytest.mark.parametrize(
    "label",
    [
        lambda stack: {"AcquisitionUID": f"1.2.{stack}"},
        lambda stack: {"AcquisitionNumber": stack},
        lambda stack: {"TrackingID": f"lesion {stack}"},
    ],
)
def test_read_sources_labelled_stacks_are_separated(tmp_path, label):
    paths = write_series(tmp_path, [0, 1, 2, 3, 4, 5], lambda index: label(index % 2))
    assert describe_layout(paths) == [[(0, 0), (2, 2), (4, 4)], [(1, 1), (3, 3), (5, 5)]]


@pytest.mark.parametrize("second", [[0, 2, 4, 6], [1, 3, 5, 7], [6, 4, 2, 0]])
def test_read_sources_restarting_depths_separate_stacks(tmp_path, second):
    first, actual = describe_layout(write_series(tmp_path, [0, 2, 4, 6, *second]))
    assert first == [(0, 0), (1, 2), (2, 4), (3, 6)]
    assert actual == sorted(enumerate(second, 4), key=lambda pair: pair[1])


def test_read_sources_acquisition_per_section_gives_one_stack(tmp_path):
    paths = write_series(tmp_path, [0, 2, 4], lambda index: {"AcquisitionNumber": index})
    assert describe_layout(paths) == [[(0, 0), (1, 2), (2, 4)]]


def test_read_sources_multi_frame_instances_are_separate_stacks(tmp_path):
    paths = [write_multi_frame_file(tmp_path, make_numbered_stack(count)) for count in (2, 3)]
    assert sorted(map(len, describe_layout(paths, FallbackSpacing(step_um=2)))) == [2, 3]


def test_read_sources_mosaics_are_separate_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(stack_geometry, "MAX_SECTION_SIDE_PX", 3)
    assert describe_layout(write_series(tmp_path, [20, 40])) == [[(0, 0)], [(1, 0)]]


def test_read_sources_duplicate_file_is_ignored(tmp_path):
    paths = write_series(tmp_path, [0, 2, 4])
    assert describe_layout(
        [*paths, shutil.copy(paths[0], tmp_path / "copy.dcm")]
    ) == describe_layout(paths)


def test_read_sources_too_many_frames_declines_before_decoding(tmp_path):
    path = write_multi_frame_file(tmp_path, make_numbered_stack(2), NumberOfFrames=2_000_000_000)
    with pytest.raises(InputDeclinedError, match=f"past the limit of {limits.MAX_SECTIONS:,}"):
        read_stacks([path])


@pytest.mark.parametrize(
    ("spacing_mm", "given_um", "pixel_um", "note"),
    [
        ([0.02, 0.02], 10, 20, "from the header"),
        (..., None, None, "sizes are in pixels"),
        (..., 10, 10, "from the settings"),
        ([1, 1], None, None, "1000 µm is not plausible"),
        ([0.264583, 0.264583], 10, 10, "264.6 µm is not plausible"),
        ([0.01, 0.02], 10, None, "not square"),
    ],
)
def test_read_sources_photograph_spacing_is_used_if_plausible(
    tmp_path, spacing_mm, given_um, pixel_um, note
):
    path = edit_attributes(
        write_photograph_file(tmp_path, make_skin_image()), PixelSpacing=spacing_mm
    )
    (source,) = read_sources([path], ImagingModality.DERMOSCOPY, FallbackSpacing(given_um))
    assert source.photograph.pixel_um == pixel_um
    assert note in source.scale_note


def test_read_sources_photographs_follow_instance_numbers(tmp_path):
    paths = [
        edit_attributes(write_photograph_file(tmp_path, make_skin_image()), InstanceNumber=n)
        for n in (10, 9)
    ]
    assert [
        source.path for source in read_sources(paths, ImagingModality.DERMOSCOPY, FallbackSpacing())
    ] == paths[::-1]
