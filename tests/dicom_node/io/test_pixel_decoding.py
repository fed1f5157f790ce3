"""The same image, however it is encoded, is the same input to a model."""

import io
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.data import get_testdata_file

from dicom_node.io.attributes import get_code_string, get_positive_int
from dicom_node.io.part10 import read_part10_file
from dicom_node.io.pixel_decoding import FrameDecoder, compute_pixel_digest, decompress_pixels
from dicom_node.results.references import InstanceReference
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing
from models.errors import InputDeclinedError
from models.modality import ImagingModality
from tests.dicom_node.variants import (
    COLOUR_MODELS,
    LOSSLESS,
    WITHOUT_PEERS,
    edit_attributes,
    encode_jpeg,
    make_skin_image,
    make_speckle,
    replace_streams,
    write_multi_frame_file,
    write_photograph_file,
    write_stack_files,
)
from tests.support.requirements import require_real_data

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


def read_photograph(path):
    (source,) = read_sources([path], ImagingModality.DERMOSCOPY, FallbackSpacing())
    return source


def read_stack(*paths):
    (source,) = read_sources(paths, ImagingModality.RCM, FallbackSpacing())
    return source.stack


def get_difference(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("syntax", LOSSLESS)
def test_decode_photograph_lossless_syntax_is_exact(tmp_path, syntax):
    rgb = make_skin_image(91, 121)
    path = write_photograph_file(tmp_path, rgb)
    digest = compute_pixel_digest(path)
    LOSSLESS[syntax](path)
    np.testing.assert_array_equal(read_photograph(path).photograph.rgb, rgb)
    assert compute_pixel_digest(path) == digest


@pytest.mark.parametrize("max_value", [255, 4095, 65535])
@pytest.mark.parametrize("syntax", LOSSLESS)
def test_decode_section_lossless_multi_frame_is_exact(tmp_path, syntax, max_value):
    sections = make_speckle(max_value=max_value) // 2
    path = write_multi_frame_file(tmp_path, sections, max_value, SpacingBetweenSlices=0.002)
    digest = compute_pixel_digest(path)
    actual = read_stack(LOSSLESS[syntax](path))
    with ThreadPoolExecutor(3) as threads:
        backwards = list(threads.map(actual.sections.__getitem__, range(5, -1, -1)))
    np.testing.assert_array_equal(backwards, sections[::-1], strict=True)
    assert actual.max_value == max_value
    assert compute_pixel_digest(path) == digest


@pytest.mark.parametrize("model", COLOUR_MODELS)
def test_decode_photograph_any_colour_model_keeps_colours(tmp_path, model):
    rgb = make_skin_image()
    source = read_photograph(COLOUR_MODELS[model](write_photograph_file(tmp_path, rgb), rgb))
    if "palette" in model:
        rgb = np.asarray(Image.fromarray(rgb).quantize(256).convert("RGB"))
    assert source.photograph.rgb.dtype == np.uint8
    assert get_difference(source.photograph.rgb, rgb) < 1.5


@pytest.mark.parametrize(
    ("attributes", "store"),
    [
        ({"PhotometricInterpretation": "MONOCHROME1"}, lambda a: 4095 - a),
        ({}, lambda a: a | 0x9000),
        ({"HighBit": 15}, lambda a: a << 4),
        ({"PixelRepresentation": 1, "RescaleIntercept": 2048}, lambda a: a.astype("i2") - 2048),
        (
            {"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3, "PlanarConfiguration": 0},
            lambda a: np.dstack([a] * 3),
        ),
    ],
    ids=["MONOCHROME1", "overlay bits", "high bit", "signed", "grey as RGB"],
)
def test_decode_section_any_grey_encoding_is_exact(tmp_path, attributes, store):
    sections = make_speckle(1, 4095)
    (path,) = write_stack_files(tmp_path, sections, max_value=4095)
    actual = read_stack(edit_attributes(path, **attributes, PixelData=store(sections[0]).tobytes()))
    np.testing.assert_array_equal(actual.sections[0], sections[0], strict=True)
    assert actual.max_value == 4095


def test_decode_section_12_bit_jpeg_is_decoded(tmp_path):
    section = make_skin_image()[..., 1].astype(np.uint16) * 16
    (path,) = write_stack_files(tmp_path, [section], max_value=4095)
    stream = imagecodecs.jpeg8_encode(section, level=95, bitspersample=12)
    actual = read_stack(replace_streams(path, uid.JPEGExtended12Bit, [stream]))
    assert get_difference(actual.sections[0], section) < 8


def test_decode_section_colour_image_is_declined(tmp_path):
    actual = read_stack(write_photograph_file(tmp_path, make_skin_image(), pixel_um=0.5))
    with pytest.raises(InputDeclinedError, match="Section 1 of 1: The image is in colour"):
        actual.sections[0]


@pytest.mark.parametrize("shape", [(1501, 2101), (4099, 1203)])
def test_decode_photograph_large_jpeg_and_native_are_reduced_alike(tmp_path, shape):
    rgb = np.asarray(
        Image.fromarray(make_skin_image()).resize(shape[::-1], Image.Resampling.BILINEAR)
    )
    path = write_photograph_file(tmp_path, rgb)
    raw = read_photograph(path).photograph
    source = read_photograph(COLOUR_MODELS["jpeg"](path, rgb))
    assert 1024 <= max(raw.rgb.shape) < 2048
    assert source.photograph.source_shape == raw.source_shape == shape
    assert get_difference(source.photograph.rgb, raw.rgb) < 1
    assert get_difference(source.decode_full_rgb(), rgb) < 1


def test_decode_photograph_real_malformed_files_follow_jpeg_stream():
    paths = sorted(require_real_data("dicom").glob("*.dcm"))
    assert paths
    for path in paths:
        source = read_photograph(path)
        content = path.read_bytes()
        expected_image = Image.open(io.BytesIO(content[content.index(b"\xff\xd8\xff") :]))
        assert source.photograph.source_shape == expected_image.size[::-1]
        colour = source.photograph.rgb.mean(axis=(0, 1))
        np.testing.assert_allclose(colour, np.mean(expected_image.reduce(8), axis=(0, 1)), atol=1.5)
        reference = InstanceReference.from_header(source.header)
        assert reference.sop_class_uid == uid.VLPhotographicImageStorage
        assert get_code_string(source.header, "Modality") == "XC"
        assert get_positive_int(source.header, "InstanceNumber") == 1
        assert source.header.PatientID == f'"{path.stem}"'
        assert source.photograph.pixel_um is None


@pytest.mark.parametrize("model", ["jpeg", "RGB jpeg tagged YBR", "lossy jpeg 2000"])
def test_decompress_any_syntax_keeps_image(tmp_path, model):
    path = COLOUR_MODELS[model](
        write_photograph_file(tmp_path, make_skin_image()), make_skin_image()
    )
    dataset = pydicom.dcmread(path)
    decompress_pixels(dataset, path)
    dataset.save_as(tmp_path / "raw.dcm")
    assert (
        get_difference(pydicom.dcmread(tmp_path / "raw.dcm").pixel_array, make_skin_image()) < 1.5
    )
    assert compute_pixel_digest(tmp_path / "raw.dcm") == compute_pixel_digest(path)


def test_compute_pixel_digest_depends_on_pixels_not_patient(tmp_path):
    path = write_photograph_file(tmp_path, make_skin_image())
    digest = compute_pixel_digest(path)
    assert compute_pixel_digest(edit_attributes(path, PatientName="Roe^Jane")) == digest
    rgb = make_skin_image()
    rgb[-1, -1, -1] ^= 1
    assert compute_pixel_digest(edit_attributes(path, PixelData=rgb.tobytes())) != digest


def test_compute_pixel_digest_undecodable_pixels_depends_on_bytes(tmp_path):
    path = write_photograph_file(tmp_path, make_skin_image())
    digests = [
        compute_pixel_digest(replace_streams(path, uid.MPEG2MPML, [b]))
        for b in (b"ab", b"ab", b"ac")
    ]
    assert digests[0] == digests[1] != digests[2]


def test_compute_pixel_digest_report_depends_on_content(tmp_path):
    path = tmp_path / "report.dcm"
    pydicom.dcmread(get_testdata_file("reportsi.dcm", download=False)).save_as(path)
    digest = compute_pixel_digest(path)
    assert (
        compute_pixel_digest(edit_attributes(WITHOUT_PEERS["implicit"](path), PatientName="Roe"))
        == digest
    )
    assert compute_pixel_digest(edit_attributes(path, CompletionFlag="COMPLETE")) != digest


def set_size(stream, rows, columns):
    at = stream.index(b"\xff\xc0") + 5
    return stream[:at] + rows.to_bytes(2) + columns.to_bytes(2) + stream[at + 4 :]


@pytest.mark.parametrize(
    ("header", "stream", "reason"),
    [
        ((60000, 60000), (60000, 60000), "past the limit of 1 GiB"),
        ((9000, 9000), (9000, 9000), "too many for its"),
        ((90, 122), (60000, 60000), "not of the size that its header describes"),
    ],
)
def test_frame_decoder_decompression_bomb_allocates_nothing(tmp_path, header, stream, reason):
    path = write_photograph_file(tmp_path, make_skin_image())
    streams = [set_size(encode_jpeg(make_skin_image()), *stream)]
    replace_streams(path, uid.JPEGBaseline8Bit, streams, Rows=header[0], Columns=header[1])
    with pytest.raises(InputDeclinedError, match=reason):
        read_photograph(path)


def test_frame_decoder_mosaic_is_memory_mapped(tmp_path):
    side = 9000
    (path,) = write_stack_files(tmp_path, make_speckle(1, shape=(2, 2)))
    content = edit_attributes(path, Rows=side, Columns=side).read_bytes()
    with path.open("wb") as file:
        file.write(content[:-8] + (side * side).to_bytes(4, "little"))
        file.seek(side * side - 1, io.SEEK_CUR)
        file.write(b"\x07")
    tracemalloc.start()
    mosaic = read_stack(path).sections[0]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < side * side / 20
    assert (mosaic.shape, mosaic[-1, -1]) == ((side, side), 7)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (
            lambda p: replace_streams(
                p, uid.JPEGBaseline8Bit, [encode_jpeg(make_skin_image())[:900]]
            ),
            "damaged",
        ),
        (lambda p: replace_streams(p, uid.JPEG2000, [b"not an image!"]), "damaged"),
        (lambda p: replace_streams(p, uid.MPEG2MPML, [b"film"]), "MPEG2.*does not decode"),
        (lambda p: edit_attributes(p, PhotometricInterpretation="CMYK"), "colour model"),
        (lambda p: edit_attributes(p, PhotometricInterpretation="YBR_FULL_422"), "ambiguous"),
        (
            lambda p: edit_attributes(
                p, SamplesPerPixel=1, PhotometricInterpretation="PALETTE COLOR"
            ),
            "palette",
        ),
        (lambda p: edit_attributes(p, Rows=91), "fewer pixels"),
        (lambda p: edit_attributes(p, Rows=45, NumberOfFrames=2), "movie of 2 frames"),
    ],
)
def test_frame_decoder_unsupported_pixels_declines_with_cause(tmp_path, damage, reason):
    with pytest.raises(InputDeclinedError, match=reason):
        read_photograph(damage(write_photograph_file(tmp_path, make_skin_image())))


@pytest.mark.parametrize(
    "name",
    [
        "SC_jpeg_no_color_transform.dcm",
        "SC_jpeg_no_color_transform_2.dcm",
        "SC_rgb_jpeg_app14_dcmd.dcm",
        "SC_rgb_small_odd_big_endian.dcm",
        "SC_rgb_rle_16bit_2frame.dcm",
        "SC_ybr_full_422_uncompressed.dcm",
        "examples_palette.dcm",
    ],
)
def test_frame_decoder_pydicom_samples_match_pydicom(name):
    path = Path(get_testdata_file(name, download=False))
    dataset = pydicom.dcmread(path)
    expected = pydicom.pixels.pixel_array(dataset, index=0)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        expected = pydicom.pixels.apply_color_lut(expected, dataset)
    assert get_difference(FrameDecoder(read_part10_file(path)).decode_image(0), expected) < 0.5
