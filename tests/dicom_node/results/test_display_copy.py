from dataclasses import replace
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, get_frame

from dicom_node.conversion.converter import read_image_files
from dicom_node.io.dicom_file import ObjectType
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing
from models.modality import ImagingModality
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import (
    IDENTITY,
    load_photograph_case,
    make_photograph_case,
    make_stack_case,
)
from tests.dicom_node.variants import convert_from_srgb, make_skin_image

RGB = np.stack([*np.indices((40, 60)) * 4, np.full((40, 60), 30)], axis=-1).astype(np.uint8)
TURNED = Image.Exif()
TURNED[ExifTags.Base.Orientation] = 6


@pytest.mark.parametrize("max_value", [255, 4095, 65535])
def test_write_display_copy_sections_are_exact_and_surface_first(tmp_path, max_value):
    case = make_stack_case(tmp_path, labels=(1, 2, 3), max_value=max_value)
    copies = readback.filter_by_object_type(case.write(tmp_path / "out"), ObjectType.COPY)
    assert np.array_equal([copy.pixel_array for copy in copies], case.source.stack.sections)
    assert [copy.ImagePositionPatient[2] for copy in copies] == [0, -0.002, -0.004]
    assert [copy.InstanceNumber for copy in copies] == [1, 2, 3]
    first = copies[0]
    assert (first.PixelSpacing, first.SliceThickness) == ([0.0005] * 2, 0.002)
    assert first.WindowWidth == 2**first.BitsStored == max_value + 1
    assert first.FrameOfReferenceUID != case.source.headers[0].FrameOfReferenceUID


def make_jpeg_case(directory, sop_class, photometric="YBR_FULL_422", **options):
    frame = BytesIO()
    Image.fromarray(RGB).save(frame, "JPEG", quality=98, **options)
    path = make_photograph_case(directory, RGB.shape[:2]).source.path
    dataset = dcmread(path)
    dataset.SOPClassUID, dataset.PhotometricInterpretation = sop_class, photometric
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.PixelData = encapsulate([frame.getvalue()], fragments_per_frame=2)
    dataset.save_as(path)
    (source,) = read_sources([path], ImagingModality.DERMOSCOPY, FallbackSpacing())
    return load_photograph_case(path, source.photograph.rgb), frame.getvalue()


@pytest.mark.parametrize(
    ("sop_class", "photometric"),
    [
        (uid.DermoscopicPhotographyImageStorage, "YBR_FULL_422"),
        (uid.VLPhotographicImageStorage, "RGB"),  # viewable, but for the misleading colour tag
    ],
)
def test_write_display_copy_jpeg_is_passed_through(tmp_path, sop_class, photometric):
    case, frame = make_jpeg_case(tmp_path, sop_class, photometric)
    (copy,) = readback.filter_by_object_type(case.write(tmp_path / "out"), ObjectType.COPY)
    assert get_frame(copy.PixelData, 0, number_of_frames=1)[: len(frame)] == frame
    assert (copy.PhotometricInterpretation, copy.LossyImageCompression) == ("YBR_FULL_422", "01")


@pytest.mark.parametrize("options", [{"keep_rgb": True}, {"progressive": True}])
def test_write_display_copy_ambiguous_jpeg_is_decoded(tmp_path, options):
    case, _ = make_jpeg_case(tmp_path, uid.VLPhotographicImageStorage, **options)
    (copy,) = readback.filter_by_object_type(case.write(tmp_path / "out"), ObjectType.COPY)
    assert copy.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert np.abs(copy.pixel_array - RGB.astype(int)).mean() < 2
    assert copy.LossyImageCompression == "01"


def test_write_display_copy_exif_orientation_is_removed(tmp_path):
    case, _ = make_jpeg_case(tmp_path, uid.VLPhotographicImageStorage, exif=TURNED)
    (copy,) = readback.filter_by_object_type(case.write(tmp_path / "out"), ObjectType.COPY)
    assert not Image.open(BytesIO(get_frame(copy.PixelData, 0, number_of_frames=1))).getexif()
    assert np.abs(copy.pixel_array - RGB.astype(int)).mean() < 2


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1)])
def test_write_display_copy_jpeg_file_is_upright(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(RGB).save(tmp_path / "mole.jpg", quality=98, exif=exif)
    (source,) = read_image_files(
        tmp_path / "mole.jpg", ImagingModality.DERMOSCOPY, IDENTITY, FallbackSpacing()
    )
    case = replace(make_photograph_case(tmp_path, source.photograph.source_shape), source=source)
    (copy,) = readback.filter_by_object_type(case.write(tmp_path / "out"), ObjectType.COPY)
    assert np.abs(copy.pixel_array - np.rot90(RGB, turns).astype(int)).mean() < 2


def test_write_display_copy_large_photograph_is_compressed_at_full_size(tmp_path):
    rgb = np.asarray(Image.fromarray(RGB).resize((2500, 1801)))
    case = make_photograph_case(tmp_path, rgb=rgb)
    copy, seg = case.write(tmp_path / "out", object_types=[ObjectType.SEG])
    assert copy.path.stat().st_size < rgb.size / 10
    assert np.abs(dcmread(copy.path).pixel_array - rgb.astype(np.int16)).mean() < 2
    assert np.array_equal(readback.read_labels(seg.path, [copy.sop_uid])[0], case.finding.mask)
    assert dcmread(seg.path).LossyImageCompression == "01"


def test_write_display_copy_large_mosaic_is_reduced_with_spacing_and_labels(tmp_path):
    case = make_stack_case(tmp_path, [[[1, 2, 3], [4, 0, 2]]], shape=(101, 9001), max_value=4095)
    copy, seg = case.write(tmp_path / "out", object_types=[ObjectType.SEG])
    image = dcmread(copy.path)
    assert (image.Rows, image.Columns) == (34, 3001)
    field_mm = np.multiply(image.PixelSpacing, image.pixel_array.shape)
    assert field_mm == pytest.approx([101 * 0.0005, 9001 * 0.0005])
    assert image.SourceImageSequence[0].SpatialLocationsPreserved == "NO"
    expected = readback.resize_labels(case.finding.labels, (34, 3001))
    assert np.array_equal(readback.read_labels(seg.path, [copy.sop_uid]), expected)


def write_and_read_copy(source, directory):
    case = replace(make_photograph_case(directory, source.photograph.source_shape), source=source)
    (copy,) = readback.filter_by_object_type(case.write(directory / "out"), ObjectType.COPY)
    return copy


def test_write_display_copy_jpeg_file_with_profile_is_srgb(tmp_path):
    profile = imagecodecs.cms_profile("adobergb")
    image = Image.fromarray(convert_from_srgb(make_skin_image(), profile))
    image.save(tmp_path / "mole.jpg", quality=98, icc_profile=profile)
    (source,) = read_image_files(
        tmp_path / "mole.jpg", ImagingModality.DERMOSCOPY, IDENTITY, FallbackSpacing()
    )
    assert (
        np.abs(
            write_and_read_copy(source, tmp_path).pixel_array - make_skin_image().astype(int)
        ).mean()
        < 1.5
    )


def test_write_display_copy_jpeg_instance_with_color_space_is_srgb(tmp_path):
    case, _ = make_jpeg_case(tmp_path, uid.DermoscopicPhotographyImageStorage)
    dataset = dcmread(case.source.path)
    dataset.ColorSpace = "ADOBERGB"
    dataset.save_as(tmp_path / "adobe.dcm")
    (source,) = read_sources(
        [tmp_path / "adobe.dcm"], ImagingModality.DERMOSCOPY, FallbackSpacing()
    )
    copy = write_and_read_copy(source, tmp_path)
    assert np.array_equal(copy.pixel_array, source.photograph.rgb)
    assert np.abs(copy.pixel_array - RGB.astype(int)).mean() > 4


def test_write_display_copy_jpeg_with_malformed_exif_is_passed_through(tmp_path):
    options = {"quality": 98, "dpi": (72, 72), "exif": b"Exif\0\0\0\x08\0\x02\x01\x12\0\x03"}
    Image.fromarray(RGB).save(tmp_path / "mole.jpg", **options)
    (source,) = read_image_files(
        tmp_path / "mole.jpg", ImagingModality.DERMOSCOPY, IDENTITY, FallbackSpacing()
    )
    assert write_and_read_copy(source, tmp_path).file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit
