"""Non-DICOM image files decode to what a viewer shows, or are declined with the cause."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from dicom_node.conversion.converter import import_photograph, read_image_files
from dicom_node.io import color_profiles
from dicom_node.io.image_files import IMAGE_SUFFIXES, list_pages
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing
from models.errors import InputDeclinedError
from models.modality import ImagingModality
from tests.dicom_node.variants import PATIENT, convert_from_srgb, make_skin_image, make_speckle

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "data" / "images"
SECTIONS = make_speckle(6, shape=(40, 40))
ADOBE_RGB = imagecodecs.cms_profile("adobergb")


def read_photograph(path):
    (source,) = read_image_files(path, ImagingModality.DERMOSCOPY, PATIENT, FallbackSpacing())
    return source.photograph.rgb


def get_mean_error(rgb):
    return np.abs(rgb.astype(int) - make_skin_image()).mean()


def assert_sections(path, expected=SECTIONS):
    np.testing.assert_array_equal([page.decode_section() for page in list_pages(path)], expected)


@pytest.mark.parametrize(
    ("suffix", "options", "expected_method"),
    [
        (".jfif", {"quality": 95}, "ISO_10918_1"),
        (".webp", {"quality": 95}, "VP8"),
        (".webp", {"lossless": True}, None),
        (".avif", {"quality": 95}, "AV1"),
        (".jp2", {}, "ISO_15444_1"),
        (".ppm", {}, None),
        (".gif", {}, None),
    ],
)
def test_import_photograph_each_format_keeps_colors(tmp_path, suffix, options, expected_method):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(make_skin_image()).save(path, **options)
    dataset = pydicom.dcmread(import_photograph(path, PATIENT, FallbackSpacing(), tmp_path))
    assert suffix in IMAGE_SUFFIXES
    assert get_mean_error(dataset.pixel_array) < 1.5
    assert dataset.get("LossyImageCompressionMethod") == expected_method


@pytest.mark.parametrize("name", ["simulated_skin.heic", "simulated_skin_rotated_p3.heic"])
def test_read_image_files_heic_is_upright_srgb(name):
    assert get_mean_error(read_photograph(FIXTURE_DIRECTORY / name)) < 1.5


@pytest.mark.parametrize("suffix", [".webp", ".avif"])
def test_read_image_files_exif_orientation_is_applied_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(make_skin_image())).save(
        tmp_path / f"a{suffix}", exif=exif, quality=95
    )
    assert get_mean_error(read_photograph(tmp_path / f"a{suffix}")) < 1.5


@pytest.mark.parametrize("suffix", [".webp", ".gif", ".png"])
def test_list_pages_animation_is_declined(tmp_path, suffix):
    first, *others = map(Image.fromarray, SECTIONS)
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=others)
    with pytest.raises(InputDeclinedError, match="sequence of 6 images"):
        list_pages(tmp_path / f"a{suffix}")


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("payload", [b"\0\x08\0\x02\x01\x12\0\x03", b"II*\0\xff\xff\0\0", b"MM"])
def test_read_image_files_malformed_exif_is_ignored(tmp_path, suffix, payload):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(make_skin_image()).save(
        path, dpi=(72, 72), quality=95, exif=b"Exif\0\0" + payload
    )
    assert get_mean_error(read_photograph(path)) < 1.5


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
def test_import_photograph_icc_profile_gives_srgb_before_and_after(tmp_path, suffix):
    path, stored = tmp_path / f"a{suffix}", convert_from_srgb(make_skin_image(), ADOBE_RGB)
    options = {} if suffix == ".tif" else {"quality": 98}
    Image.fromarray(stored).save(path, icc_profile=ADOBE_RGB, **options)
    imported = import_photograph(path, PATIENT, FallbackSpacing(), tmp_path)
    (source,) = read_sources([imported], ImagingModality.DERMOSCOPY, FallbackSpacing())
    assert get_mean_error(stored) > 4
    assert get_mean_error(read_photograph(path)) < 1.5
    np.testing.assert_array_equal(source.photograph.rgb, read_photograph(path))


def test_read_image_files_exif_adobe_rgb_without_profile_is_converted(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    image = Image.fromarray(convert_from_srgb(make_skin_image(), ADOBE_RGB))
    image.save(tmp_path / "a.jpg", exif=exif, quality=98)
    assert get_mean_error(read_photograph(tmp_path / "a.jpg")) < 1.5


def save_png(path, rgb, chunk_type, chunk_data):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(chunk_type, chunk_data)
    Image.fromarray(rgb).save(path, pnginfo=chunks)
    return path


@pytest.mark.parametrize(
    ("profile_name", "chunk_type", "chunk_data"),
    [
        ("linearrgb", b"gAMA", struct.pack(">L", 100_000)),
        ("srgb", b"gAMA", struct.pack(">L", 45_455)),
        ("displayp3", b"cICP", bytes([12, 13, 0, 1])),
    ],
)
def test_read_image_files_png_color_chunk_is_applied(
    tmp_path, profile_name, chunk_type, chunk_data
):
    stored = convert_from_srgb(make_skin_image(), imagecodecs.cms_profile(profile_name))
    path = save_png(tmp_path / "a.png", stored, chunk_type, chunk_data)
    assert get_mean_error(read_photograph(path)) < 0.6


def test_list_pages_hdr_image_is_declined(tmp_path):
    with pytest.raises(InputDeclinedError, match=r"HDR.*transfer characteristics 16"):
        list_pages(save_png(tmp_path / "a.png", make_skin_image(), b"cICP", bytes([9, 16, 0, 1])))


def test_read_image_files_damaged_profile_is_declined(tmp_path):
    Image.fromarray(make_skin_image()).save(tmp_path / "a.png", icc_profile=ADOBE_RGB[:100])
    with pytest.raises(InputDeclinedError, match="ICC profile is damaged"):
        read_photograph(tmp_path / "a.png")


@pytest.mark.parametrize("profile_name", ["srgb", "sgray"])
def test_convert_to_srgb_srgb_or_inapplicable_profile_returns_input(profile_name):
    rgb = make_skin_image()
    assert color_profiles.convert_to_srgb(rgb, imagecodecs.cms_profile(profile_name)) is rgb


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_read_image_files_transparent_pixels_are_black(tmp_path, suffix):
    rgba = np.dstack([make_skin_image(), np.full((90, 122), 250, np.uint8)])
    rgba[:, 61:, 3] = 20
    options = {"lossless": True} if suffix == ".webp" else {}
    Image.fromarray(rgba).save(tmp_path / f"a{suffix}", **options)
    rgb = read_photograph(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(rgb[:, :61], make_skin_image()[:, :61])
    assert not rgb[:, 61:].any()


def test_read_image_files_transparent_palette_entry_is_black(tmp_path):
    image = Image.fromarray(make_skin_image()).quantize(8)
    image.save(tmp_path / "a.png", transparency=3)
    is_black = ~read_photograph(tmp_path / "a.png").any(axis=2)
    np.testing.assert_array_equal(is_black, np.asarray(image) == 3)


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {"compression": "jpeg", "quality": 98}), ("YCbCr", {}), ("CMYK", {}), ("P", {})],
)
def test_read_image_files_tiff_color_model_keeps_colors(tmp_path, mode, options):
    image = Image.fromarray(make_skin_image())
    image = image.quantize() if mode == "P" else image.convert(mode)
    image.save(tmp_path / "a.tif", **options)
    rgb = read_photograph(tmp_path / "a.tif")
    assert np.abs(rgb.astype(int) - image.convert("RGB")).mean() < 1


def test_read_image_files_planar_16_bit_tiff_keeps_colors(tmp_path):
    planes = make_skin_image().transpose(2, 0, 1).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    assert get_mean_error(read_photograph(tmp_path / "a.tif")) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "metadata": {"axes": "ZYX"}, "truncate": True, "byteorder": ">"},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"metadata": None, "tile": (16, 16), "compression": "zlib"},
    ],
)
def test_list_pages_tiff_depth_axis_gives_sections(tmp_path, options):
    sections = make_speckle(6, 65535, (40, 40))
    tifffile.imwrite(tmp_path / "a.tif", sections, **options)
    assert_sections(tmp_path / "a.tif", sections)


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("subfile_type", [0, 1])
@pytest.mark.parametrize("thumbnail_index", [0, 3, 6])
def test_list_pages_tiff_thumbnail_is_dropped(tmp_path, thumbnail_index, subfile_type, metadata):
    pages = [(section, 0) for section in SECTIONS]
    pages.insert(thumbnail_index, (SECTIONS[0, ::5, ::5], subfile_type))
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for samples, page_type in pages:
            writer.write(samples, subfiletype=page_type, metadata=metadata)
    assert_sections(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("options", "expected_reason"),
    [
        ({"imagej": True, "metadata": {"axes": "ZCYX"}}, "2 channels"),
        ({"ome": True, "metadata": {"axes": "CZYX"}}, "6 channels"),
        ({"imagej": True, "metadata": {"axes": "TZYX"}}, "6 time points"),
        ({}, "which axis is depth"),
    ],
)
def test_list_pages_tiff_hyperstack_is_declined(tmp_path, options, expected_reason):
    hyperstack = np.stack([SECTIONS, SECTIONS // 2], axis=1)
    tifffile.imwrite(tmp_path / "a.tif", hyperstack, photometric="minisblack", **options)
    with pytest.raises(InputDeclinedError, match=expected_reason):
        list_pages(tmp_path / "a.tif")


@pytest.mark.parametrize("is_ome", [False, True])
def test_list_pages_tiff_with_two_stacks_is_declined(tmp_path, is_ome):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=is_ome) as writer:
        for _ in range(2):
            writer.write(SECTIONS, metadata={"axes": "ZYX"})
    with pytest.raises(InputDeclinedError, match="holds 2 stacks"):
        list_pages(tmp_path / "a.tif")


def test_list_pages_truncated_tiff_is_declined_without_logging_its_name(tmp_path, caplog):
    path = tmp_path / "Jane Doe.tif"
    first, *others = map(Image.fromarray, SECTIONS)
    first.save(path, save_all=True, append_images=others)
    with tifffile.TiffFile(path) as tiff:
        end_offset = tiff.pages[4].offset
    path.write_bytes(path.read_bytes()[:end_offset])
    with pytest.raises(InputDeclinedError, match="truncated"):
        list_pages(path)
    assert "Jane" not in caplog.text
