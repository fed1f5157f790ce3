"""DICOM attributes that change what a viewer shows are applied, or declined with the cause."""

import subprocess

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from dicom_node.io.color_profiles import get_named_profile
from dicom_node.io.transcoding import transcode_file
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing
from models.errors import InputDeclinedError
from models.modality import ImagingModality
from tests.dicom_node.variants import (
    WITHOUT_PEERS,
    build_item,
    convert_from_srgb,
    edit_attributes,
    encode_jpeg,
    make_skin_image,
    make_speckle,
    replace_streams,
    write_multi_frame_file,
    write_photograph_file,
    write_stack_files,
)
from tests.support.requirements import require_executable

SECTIONS = make_speckle(3)
DISPLAY_P3 = imagecodecs.cms_profile("displayp3")


def read_photograph(path):
    (source,) = read_sources([path], ImagingModality.DERMOSCOPY, FallbackSpacing())
    return source.photograph.rgb


def read_stack(paths):
    (source,) = read_sources(paths, ImagingModality.RCM, FallbackSpacing())
    return np.array(list(source.stack.sections)), source.scale_note


def get_mean_error(rgb):
    return np.abs(rgb.astype(int) - make_skin_image()).mean()


def build_lut(entries):
    lut = build_item()
    lut.add_new("LUTDescriptor", "US", [len(entries), 0, 16])
    lut.add_new("LUTData", "US", entries.tolist())
    return [lut]


@pytest.mark.parametrize(
    ("color_space", "attributes"),
    [
        ("DISPLAYP3", {"ICCProfile": DISPLAY_P3}),
        ("DISPLAYP3", {"ICCProfile": DISPLAY_P3, "ColorSpace": "SRGB"}),
        ("DISPLAYP3", {"OpticalPathSequence": [build_item(ICCProfile=DISPLAY_P3)]}),
        *((name, {"ColorSpace": name}) for name in ("DISPLAYP3", "ADOBERGB", "ROMMRGB")),
    ],
)
def test_photograph_wide_gamut_is_converted_to_srgb(tmp_path, color_space, attributes):
    stored = convert_from_srgb(make_skin_image(), get_named_profile(color_space))
    assert get_mean_error(stored) > 3
    path = edit_attributes(write_photograph_file(tmp_path, stored), **attributes)
    assert get_mean_error(read_photograph(path)) < 0.6


def test_photograph_profile_in_jpeg_stream_is_applied(tmp_path):
    stream = encode_jpeg(convert_from_srgb(make_skin_image(), DISPLAY_P3), icc_profile=DISPLAY_P3)
    path = replace_streams(
        write_photograph_file(tmp_path, make_skin_image()), uid.JPEGBaseline8Bit, [stream]
    )
    assert get_mean_error(read_photograph(path)) < 1.5
    decompressed = pydicom.filereader.read_dataset(
        transcode_file(path, uid.ExplicitVRLittleEndian), False, True
    )
    assert decompressed.ICCProfile.startswith(DISPLAY_P3)


RECTANGLE = {
    "ShutterShape": "RECTANGULAR",
    "ShutterLeftVerticalEdge": 11,
    "ShutterRightVerticalEdge": 40,
    "ShutterUpperHorizontalEdge": 3,
    "ShutterLowerHorizontalEdge": 20,
}
CIRCLE = {
    "ShutterShape": "CIRCULAR",
    "CenterOfCircularShutter": [21, 41],
    "RadiusOfCircularShutter": 9,
}
POLYGON = {
    "ShutterShape": "POLYGONAL",
    "VerticesOfThePolygonalShutter": [3, 11, 3, 40, 20, 40, 20, 11],
}
ROWS, COLUMNS = np.indices((90, 122)) + 1
IN_RECTANGLE = (ROWS >= 3) & (ROWS <= 20) & (COLUMNS >= 11) & (COLUMNS <= 40)
IN_CIRCLE = np.hypot(ROWS - 21, COLUMNS - 41) <= 9


@pytest.mark.parametrize(
    ("attributes", "expected_opening"),
    [
        (RECTANGLE, IN_RECTANGLE),
        (POLYGON, IN_RECTANGLE),
        (CIRCLE, IN_CIRCLE),
        (
            RECTANGLE | CIRCLE | {"ShutterShape": ["RECTANGULAR", "CIRCULAR"]},
            IN_RECTANGLE & IN_CIRCLE,
        ),
    ],
)
def test_photograph_shutter_is_black(tmp_path, attributes, expected_opening):
    rgb = read_photograph(
        edit_attributes(write_photograph_file(tmp_path, make_skin_image()), **attributes)
    )
    np.testing.assert_array_equal(rgb, make_skin_image() * expected_opening[..., np.newaxis])


@pytest.mark.parametrize(
    ("attributes", "expected_reason"),
    [
        ({"Rows": 122, "Columns": 90}, r"Rows \(122\) and Columns \(90\) are swapped"),
        (
            {"PixelData": np.dstack([make_skin_image(), make_skin_image()[..., 0]]).tobytes()},
            "43,920 bytes.*alpha",
        ),
        (
            {"PixelData": np.pad(make_skin_image().reshape(90, -1), [(0, 0), (0, 2)]).tobytes()},
            "layout",
        ),
        (
            {"PixelData": make_skin_image().tobytes() * 2},
            "65,880 bytes and the header describes 32,940",
        ),
        ({"PixelAspectRatio": [4, 3]}, "Pixel Aspect Ratio is 4:3"),
        ({"ColorSpace": "OTHER"}, "Color Space"),
        ({"ICCProfile": b"placeholder!"}, "ICC profile is damaged"),
        ({"ShutterShape": "BITMAP"}, "shutter"),
        ({"ShutterShape": "CIRCULAR"}, "shutter"),
    ],
)
def test_photograph_inconsistent_header_is_declined(tmp_path, attributes, expected_reason):
    with pytest.raises(InputDeclinedError, match=expected_reason):
        read_photograph(
            edit_attributes(write_photograph_file(tmp_path, make_skin_image()), **attributes)
        )


@pytest.mark.parametrize("syntax", ["rle", "jpeg-ls"])
def test_photograph_compressed_with_swapped_dimensions_is_declined(tmp_path, syntax):
    dataset = pydicom.dcmread(
        WITHOUT_PEERS[syntax](write_photograph_file(tmp_path, make_skin_image()))
    )
    dataset.Rows, dataset.Columns = 122, 90
    dataset.save_as(tmp_path / "swapped.dcm")
    with pytest.raises(InputDeclinedError, match="are swapped"):
        read_photograph(tmp_path / "swapped.dcm")


def test_photograph_horizontal_stripes_and_zero_padding_are_accepted(tmp_path):
    rgb = np.repeat(make_skin_image()[:, :1], 200, axis=1)
    path = edit_attributes(
        write_photograph_file(tmp_path, rgb), PixelData=rgb.tobytes() + bytes(4096)
    )
    np.testing.assert_array_equal(read_photograph(path), rgb)


def test_photograph_progressive_jpeg_from_img2dcm_is_decoded(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_jpeg(make_skin_image(), progressive=True))
    subprocess.run(
        [require_executable("img2dcm"), "-vlp", "a.jpg", "a.dcm"], cwd=tmp_path, check=True
    )
    assert get_mean_error(read_photograph(tmp_path / "a.dcm")) < 1.5
    assert make_skin_image().size < len(
        transcode_file(tmp_path / "a.dcm", uid.ExplicitVRLittleEndian).read()
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"PresentationLUTShape": "INVERSE"},
        {"PresentationLUTShape": "INVERSE", "PhotometricInterpretation": "MONOCHROME1"},
        {"PhotometricInterpretation": "MONOCHROME1", "WindowCenter": 128, "WindowWidth": 256},
        {"RescaleSlope": -2, "RescaleIntercept": 100},
        {"ModalityLUTSequence": build_lut(np.arange(255, -1, -1) * 257)},
        {"VOILUTSequence": build_lut(np.arange(255, -1, -1) * 257)},
    ],
)
def test_stack_inverted_storage_gives_displayed_levels(tmp_path, attributes):
    paths = [
        edit_attributes(path, **attributes) for path in write_stack_files(tmp_path, 255 - SECTIONS)
    ]
    np.testing.assert_array_equal(read_stack(paths)[0], SECTIONS, strict=True)


def test_stack_window_around_the_signal_is_applied(tmp_path):
    paths = write_stack_files(tmp_path, SECTIONS.astype(np.uint16) + 1000, max_value=65535)
    sections, note = read_stack(
        [edit_attributes(path, WindowCenter=1128, WindowWidth=256) for path in paths]
    )
    np.testing.assert_array_equal(sections, SECTIONS.astype(np.uint16) * 257)
    assert "window" not in note


@pytest.mark.parametrize(
    ("widths", "expected_note"),
    [((100, 100, 100), "clips the signal"), ((256, 250, 240), "differs")],
)
def test_stack_lossy_window_is_reported_and_not_applied(tmp_path, widths, expected_note):
    paths = write_stack_files(tmp_path, SECTIONS)
    for path, width in zip(paths, widths, strict=True):
        edit_attributes(path, WindowCenter=128, WindowWidth=width)
    sections, note = read_stack(paths)
    np.testing.assert_array_equal(sections, SECTIONS)
    assert expected_note in note


def test_stack_per_frame_rescale_gives_one_grey_scale(tmp_path):
    expected, slopes = SECTIONS // 4 * 4 // np.uint8([1, 2, 4])[:, None, None], (4, 2, 1)
    groups = [
        build_item(
            PixelValueTransformationSequence=[build_item(RescaleSlope=slope, RescaleIntercept=0)]
        )
        for slope in slopes
    ]
    path = write_multi_frame_file(
        tmp_path,
        SECTIONS // 4 * 4,
        SpacingBetweenSlices=0.002,
        PerFrameFunctionalGroupsSequence=groups,
    )
    np.testing.assert_array_equal(read_stack([path])[0], expected)


def test_stack_padding_is_black(tmp_path):
    paths = write_stack_files(tmp_path, SECTIONS)
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.add_new("PixelPaddingValue", "US", 255)
        dataset.add_new("PixelPaddingRangeLimit", "US", 250)
        dataset.save_as(path)
    np.testing.assert_array_equal(read_stack(paths)[0], SECTIONS * (SECTIONS < 250))


@pytest.mark.parametrize(
    ("attributes", "expected_reason"),
    [
        (
            {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "IDENTITY"},
            "polarity is ambiguous",
        ),
        ({"PresentationLUTShape": "LIN OD"}, "Presentation LUT"),
        ({"VOILUTSequence": [build_item(LUTExplanation="empty")]}, "VOI LUT is damaged"),
        ({"PixelRepresentation": 1}, "negative samples"),
        ({"PixelAspectRatio": [1, 2]}, "not square"),
    ],
)
def test_stack_ambiguous_display_is_declined(tmp_path, attributes, expected_reason):
    with pytest.raises(InputDeclinedError, match=expected_reason):
        read_stack(
            [edit_attributes(path, **attributes) for path in write_stack_files(tmp_path, SECTIONS)]
        )


def test_stack_single_section_with_shutter_is_declined(tmp_path):
    (path,) = write_stack_files(tmp_path, SECTIONS[:1])
    with pytest.raises(InputDeclinedError, match="display shutter"):
        read_stack([edit_attributes(path, **RECTANGLE)])
