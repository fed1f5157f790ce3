"""Plain exports, as people really keep them."""

import random
import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import ExifTags, Image
from pydicom import uid

from dicom_node.conversion.converter import import_photograph, import_stack, read_image_files
from dicom_node.conversion.iod_builder import Identity, InvalidIdentityError
from dicom_node.io.header import read_header
from dicom_node.io.part10 import is_dicom
from dicom_node.series.loader import read_sources
from dicom_node.series.modality_detection import detect_modality
from dicom_node.series.sources import FallbackSpacing, SpacingOrigin
from models.errors import InputDeclinedError, JobHeldError
from models.modality import ImagingModality
from tests.dicom_node.variants import PATIENT, make_skin_image, make_speckle
from tests.support.requirements import require_executable

SCALE = FallbackSpacing(0.5, 2, "command line")
SECTIONS = make_speckle(12, shape=(40, 40))


def write_image_stack(directory, name="v{:07}.bmp", sections=SECTIONS, numbers=range(12)):
    directory.mkdir(exist_ok=True)
    for number, section in zip(numbers, sections, strict=False):
        Image.fromarray(section).save(directory / name.format(number))
    return directory


def read_image_stack(path):
    (source,) = read_image_files(path, ImagingModality.RCM, PATIENT, SCALE)
    assert source.original is None
    assert (source.headers[0].Rows, source.headers[0].Columns) == source.stack.sections[0].shape
    return source.stack


def assert_sections(stack, expected):
    np.testing.assert_array_equal(list(stack.sections), expected, strict=True)


def test_import_stack_vivascope_directory_gives_confocal_series(tmp_path):
    directory = tmp_path / "VivaStack #1"
    directory.mkdir()
    for index, section in enumerate(SECTIONS):
        indexed = Image.fromarray(255 - np.pad(section, [(0, 2), (0, 0)], constant_values=200))
        indexed.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
        indexed.save(directory / f"v{index:07}.bmp", dpi=(96, 96))
    identity = Identity("P-1", "Müller^Zoë", "31.1.1980", "female", accession="A1", lesion="L2")
    paths = import_stack(directory, identity, SCALE, tmp_path / "out")

    header = read_header(paths[0])
    assert detect_modality(header).modality is ImagingModality.RCM
    assert (header.patient_details, header.declared_count) == ("Müller^Zoë|19800131|F", 12)
    (source,) = read_sources(paths, ImagingModality.RCM, FallbackSpacing())
    assert_sections(source.stack, SECTIONS)
    assert (source.stack.pixel_um, source.stack.depths_um) == (0.5, tuple(range(0, 24, 2)))
    assert source.headers[0].TrackingID == "L2"
    assert sorted((tmp_path / "out").iterdir()) == paths
    assert is_dicom(paths[0])
    assert not is_dicom(directory / "v0000000.bmp")
    assert_sections(read_image_stack(directory), SECTIONS)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("{}.png", range(1, 13)),
        ("Arm 2 (z{}).TIF", range(12)),
        ("2024.01.05_s{}_830nm.tiff", range(0, 120, 10)),
        ("depth {:.2f} um.png", np.arange(12) * 1.524),
    ],
)
def test_read_image_files_numbered_names_are_in_natural_order(tmp_path, name, numbers):
    stack = read_image_stack(write_image_stack(tmp_path, name, numbers=numbers))
    assert_sections(stack, SECTIONS)
    assert stack.depths_um == tuple(range(0, 24, 2))


def test_read_image_files_unrelated_files_are_excluded(tmp_path):
    write_image_stack(tmp_path)
    write_image_stack(tmp_path, "v{:07}.jpg")
    write_image_stack(tmp_path, "thumb{}.png", SECTIONS[:, :8, :8])
    Image.fromarray(make_skin_image()).save(tmp_path / "macro.png")
    shutil.copy(tmp_path / "v0000003.bmp", tmp_path / "v0000003 - Copy.bmp")
    (tmp_path / "v0000012.bmp").mkdir()
    for name in ["Thumbs.db", "._v0000001.bmp", "notes.txt", "empty.png"]:
        (tmp_path / name).touch()
    assert_sections(read_image_stack(tmp_path), SECTIONS)


def test_read_image_files_missing_file_leaves_gap(tmp_path):
    (write_image_stack(tmp_path) / "v0000002.bmp").unlink()
    assert read_image_stack(tmp_path).depths_um[:4] == (0, 2, 6, 8)


@pytest.mark.parametrize("max_value", [255, 4095, 65535])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw"},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"photometric": "miniswhite"},
    ],
)
def test_read_image_files_multi_page_tiff_gives_stack(tmp_path, max_value, options):
    sections = make_speckle(6, max_value, (40, 40))
    stored = ~sections if "photometric" in options else sections
    tifffile.imwrite(tmp_path / "stack.tif", stored, **options)
    assert_sections(read_image_stack(tmp_path), sections)
    paths = import_stack(tmp_path / "stack.tif", PATIENT, SCALE, tmp_path / "out")
    (source,) = read_sources(paths, ImagingModality.RCM, FallbackSpacing())
    assert_sections(source.stack, sections)
    assert source.stack.max_value == max_value


def test_read_image_files_16_bit_and_rgb_grey_give_sections(tmp_path):
    deep = make_speckle(3, 65535, (40, 40))
    assert_sections(read_image_stack(write_image_stack(tmp_path / "deep", "{}.png", deep)), deep)
    rgb = np.stack([SECTIONS] * 3, axis=-1)
    assert_sections(read_image_stack(write_image_stack(tmp_path / "rgb", sections=rgb)), SECTIONS)


def truncate_file(directory):
    path = write_image_stack(directory) / "v0000007.bmp"
    path.write_bytes(path.read_bytes()[:-500])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda directory: None, "holds no BMP"),
        (
            lambda directory: [
                write_image_stack(directory, name) for name in ("a{}.bmp", "b{}.bmp")
            ],
            "one stack",
        ),
        (
            lambda directory: [
                write_image_stack(directory, name) for name in ("1_{}.bmp", "2_{}.bmp")
            ],
            "one stack",
        ),
        (
            lambda directory: write_image_stack(directory, numbers=[0, 2, 3, 5, 6, 8, 9]),
            "too uneven",
        ),
        (
            lambda directory: write_image_stack(
                write_image_stack(directory), sections=SECTIONS[:1, :30]
            ),
            "differ in size",
        ),
        (truncate_file, "Section 8 of 12: A file is damaged"),
    ],
)
def test_import_stack_invalid_directory_declines_and_writes_nothing(tmp_path, make, reason):
    make(tmp_path)
    with pytest.raises(InputDeclinedError, match=reason):
        import_stack(tmp_path, PATIENT, SCALE, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_read_image_files_dpi_is_not_used_as_spacing(tmp_path):
    with pytest.raises(JobHeldError, match=r"--pixel-um.*--step-um"):
        read_image_files(
            write_image_stack(tmp_path),
            ImagingModality.RCM,
            PATIENT,
            FallbackSpacing(origin=SpacingOrigin.COMMAND_LINE),
        )


def test_import_photograph_repeated_gives_same_uids_and_one_study(tmp_path):
    def import_and_get_uids(directory, identity):
        header = read_header(import_stack(directory, identity, SCALE, tmp_path / "out")[0])
        return header.study_uid, header.sop_uid

    first, other = (
        write_image_stack(tmp_path / "a"),
        write_image_stack(tmp_path / "b", sections=SECTIONS[::-1]),
    )
    study_identity = Identity("P-1", accession="A1")
    study, instance = import_and_get_uids(first, study_identity)
    assert import_and_get_uids(first, study_identity) == (study, instance)
    assert import_and_get_uids(other, study_identity)[0] == study
    assert import_and_get_uids(other, study_identity)[1] != instance
    assert not {study, instance} & set(import_and_get_uids(first, Identity("P-2", accession="A1")))


STORED_AS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_import_photograph_exif_orientation_is_applied(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"photograph{suffix}"
    options = {"quality": 95} if suffix == ".jpg" else {}
    Image.fromarray(STORED_AS[orientation](make_skin_image())).save(path, exif=exif, **options)
    (file_source,) = read_image_files(
        path, ImagingModality.DERMOSCOPY, PATIENT, FallbackSpacing(20)
    )
    imported = import_photograph(path, PATIENT, FallbackSpacing(20), tmp_path)
    (source,) = read_sources([imported], ImagingModality.DERMOSCOPY, FallbackSpacing())
    assert np.abs(file_source.photograph.rgb.astype(int) - make_skin_image()).mean() < 1.5
    np.testing.assert_array_equal(source.photograph.rgb, file_source.photograph.rgb)
    assert source.photograph.source_shape == file_source.photograph.source_shape == (90, 122)
    assert source.photograph.pixel_um == 20
    assert source.header.LossyImageCompression == ("01" if suffix == ".jpg" else "00")


def test_read_image_files_large_rotated_jpeg_is_reduced(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(make_skin_image())).resize((1501, 2101)).save(
        tmp_path / "a.jpg", exif=exif
    )
    (source,) = read_image_files(
        tmp_path / "a.jpg", ImagingModality.DERMOSCOPY, PATIENT, FallbackSpacing()
    )
    assert source.photograph.rgb.shape == (751, 1051, 3)
    assert source.photograph.source_shape == source.decode_full_rgb().shape[:2] == (1501, 2101)


def test_import_photograph_camera_jpeg_keeps_stream_without_metadata(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "secret"
    path = tmp_path / "camera.jpg"
    Image.fromarray(make_skin_image()).save(path, exif=exif, comment="secret")
    path.write_bytes(path.read_bytes() + b"secret")
    imported = import_photograph(path, PATIENT, FallbackSpacing(), tmp_path)
    dataset = pydicom.dcmread(imported)
    assert dataset.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit
    assert b"secret" not in imported.read_bytes()
    assert np.abs(dataset.pixel_array.astype(int) - Image.open(path)).max() <= 1


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("P", "png"), ("CMYK", "jpg")])
def test_import_photograph_other_colour_modes_give_rgb(tmp_path, mode, suffix):
    path = tmp_path / f"a.{suffix}"
    image = Image.fromarray(make_skin_image())
    image = image.quantize() if mode == "P" else image.convert(mode)
    image.save(path)
    imported = pydicom.dcmread(import_photograph(path, PATIENT, FallbackSpacing(), tmp_path))
    assert np.abs(imported.pixel_array.astype(int) - image.convert("RGB")).mean() < 1


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_import_photograph_output_passes_dciodvfy(tmp_path, suffix):
    Image.fromarray(make_skin_image()).save(tmp_path / f"a.{suffix}")
    identity = Identity("P-1", "Doe^Jane", lesion="L1", body_site="back")
    path = import_photograph(tmp_path / f"a.{suffix}", identity, FallbackSpacing(20), tmp_path)
    report = subprocess.run(
        [require_executable("dciodvfy"), path], capture_output=True, text=True
    ).stderr
    assert "DermoscopicPhotographyImage" in report
    assert "Error" not in report, report


def test_read_image_files_decompression_bomb_is_declined(tmp_path):
    path = tmp_path / "a.bmp"
    Image.fromarray(make_skin_image()).save(path)
    content = path.read_bytes()
    path.write_bytes(content[:18] + (10_000).to_bytes(4, "little") * 2 + content[26:])
    with pytest.raises(InputDeclinedError, match="too many for its"):
        read_image_files(path, ImagingModality.DERMOSCOPY, PATIENT, FallbackSpacing())


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("suffix", ["bmp", "jpg", "png", "tif"])
def test_read_image_files_random_corruption_succeeds_or_declines_without_name(tmp_path, suffix):
    path = tmp_path / f"Jane Doe.{suffix}"
    Image.fromarray(make_skin_image(16, 16)).save(path)
    content, random_generator, reasons = path.read_bytes(), random.Random(suffix), []
    for _ in range(60):
        damaged = bytearray(content)
        damaged[random_generator.randrange(200)] = random_generator.randrange(256)
        path.write_bytes(damaged)
        try:
            import_photograph(path, PATIENT, FallbackSpacing(), tmp_path)
        except InputDeclinedError as error:
            reasons.append(str(error))
    assert reasons
    assert "Jane" not in "".join(reasons)


@pytest.mark.parametrize(
    "written",
    [
        "19800131",
        "1980-01-31",
        "1980/1/31",
        "31.01.1980",
        "1/31/1980",
        "31 Jan 1980",
        " 1980-01-31 00:00:00",
    ],
)
def test_identity_unambiguous_date_is_normalised(written):
    assert Identity("P-1", birth_date=written).birth_date == "19800131"


@pytest.mark.parametrize(
    "details",
    [
        {"birth_date": "01/02/1980"},
        {"birth_date": "31.01.80"},
        {"birth_date": "1980"},
        {"study_date": "1980-02-30"},
        {"sex": "yes"},
        {"accession": "A" * 17},
        {"patient_name": "Doe\\Jane"},
        {"study_uid": "../1"},
    ],
)
def test_identity_invalid_value_names_field(details):
    ((name, value),) = details.items()
    with pytest.raises(InvalidIdentityError, match=name) as caught:
        Identity("P-1", **details)
    assert value not in str(caught.value)
