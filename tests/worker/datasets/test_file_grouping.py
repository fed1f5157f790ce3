"""Every image file is read as part of one input, or has a reason why not."""

import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

from dicom_node.conversion.image_inventory import list_section_pages
from dicom_node.series.sources import FallbackSpacing
from models.errors import InputDeclinedError
from models.modality import ImagingModality
from tests.support.file_factories import (
    make_noise_sections,
    read_table,
    write_export,
    write_photograph_file,
    write_series,
)
from tests.support.requirements import require_executable
from worker.datasets.discovery import InputDiscovery
from worker.datasets.inputs import InputIgnoredError
from worker.datasets.manifests.strata import read_strata_manifest
from worker.datasets.stack_loading import PLACEHOLDER_SPACING, load_display_stack

IMPORT_OPTIONS = ("--pixel-um", 1, "--step-um", 2, "--patient-id", 1, "--out", "out", "--json")


def write_sections(directory, names, seed=0, side_px=32):
    directory.mkdir(parents=True, exist_ok=True)
    sections = make_noise_sections(seed, len(names), side_px)
    for name, section in zip(names, sections, strict=True):
        Image.fromarray(section).save(directory / name)
    return sections


def format_names(name_format, *bounds):
    return [name_format.format(index) for index in range(*bounds)]


def read_sections(batch_input):
    return list(batch_input.read_sources(PLACEHOLDER_SPACING)[0].stack.sections)


@pytest.mark.parametrize(
    "names",
    [
        ["scan.bmp", *format_names("scan ({}).bmp", 2, 13)],
        ["scan.bmp", *format_names("scan({}).bmp", 1, 13)],
        ["scan 7.bmp", *format_names("scan 7 ({}).bmp", 2, 13)],
        ["scan.bmp", *format_names("scan {}.bmp", 2, 13)],
        format_names("z{}um.bmp", -16, 84, 2),
        format_names("Stack 1.{}.bmp", 1, 51),
    ],
    ids=lambda names: names[1],
)
def test_find_inputs_unambiguous_names_reads_every_section_in_order(tmp_path, names):
    expected_sections = write_sections(tmp_path, names)
    (batch_input,) = InputDiscovery().find_inputs([tmp_path])
    np.testing.assert_array_equal(read_sections(batch_input), expected_sections)


@pytest.mark.parametrize(
    "names",
    [
        ["scan.bmp", *format_names("scan_{}.bmp", 1, 9)],
        ["v00 surface.bmp", *format_names("v{:02}.bmp", 1, 9)],
        ["v00.png", *format_names("v{:02}.bmp", 1, 9)],
        [*format_names("corneum{}.bmp", 1, 4), *format_names("epidermis{}.bmp", 4, 20)],
        [*format_names("zm{}um.bmp", 2, 8, 2), *format_names("zp{}um.bmp", 0, 20, 2)],
        ["scan.bmp", "scan (2).bmp"],
        ["top.bmp", "middle.bmp", "bottom.bmp"],
    ],
    ids=lambda names: names[0],
)
def test_find_inputs_ambiguous_names_declines_every_section(tmp_path, names):
    write_sections(tmp_path, names)
    inputs = InputDiscovery().find_inputs([tmp_path])
    assert {type(batch_input.error) for batch_input in inputs} == {InputDeclinedError}
    assert {file.name for batch_input in inputs for file in batch_input.source_files} == set(names)


@pytest.mark.parametrize(
    ("name_format", "section_count", "side_px"),
    [("b{}.bmp", 3, 32), ("b{}.bmp", 12, 24), ("a{}.png", 12, 32)],
)
@pytest.mark.usefixtures("in_process_pool")
def test_import_second_stack_in_directory_imports_both(
    dermnode, name_format, section_count, side_px
):
    write_sections(Path("visit"), format_names("a{}.bmp", 12), seed=1)
    write_sections(Path("visit"), format_names(name_format, section_count), seed=2, side_px=side_px)
    run = dermnode("import", "visit", *IMPORT_OPTIONS)
    assert not run.failed
    assert sorted(row["instances"] for row in run.json) == sorted((12, section_count))
    assert "visit/a0.bmp..a11.bmp" in {row["input"] for row in run.json}


def test_scan_second_stack_in_directory_lists_both(dermnode):
    expected_stacks = [
        write_sections(Path("tree/anna/arm"), format_names(f"{seed}_{{}}.bmp", 5), seed)
        for seed in (1, 2)
    ]
    for _ in range(2):
        assert not dermnode("scan", "tree").failed
        rows = read_strata_manifest(Path("tree/manifest.csv"))
        actual_stacks = [list(load_display_stack(row).sections) for row in rows]
        np.testing.assert_array_equal(actual_stacks, expected_stacks)
    assert len(InputDiscovery().find_inputs([Path("tree/manifest.csv")])) == 2


def test_scan_manifest_without_series_keeps_its_stack_and_gains_the_other(dermnode):
    expected_sections = write_sections(Path("tree/arm"), format_names("v{}.bmp", 12), seed=1)
    write_sections(Path("tree/arm"), format_names("b{}.bmp", 3), seed=2)
    manifest = Path("tree/manifest.csv")
    manifest.write_text("stack,sections\narm,12\n")
    dermnode("scan", "tree")
    assert [row["sections"] for row in read_table(manifest)] == ["12", "3"]
    np.testing.assert_array_equal(
        list(load_display_stack(read_strata_manifest(manifest)[0]).sections), expected_sections
    )
    assert [
        len(batch_input.image_files) for batch_input in InputDiscovery().find_inputs([manifest])
    ] == [12, 3]


@pytest.mark.parametrize(
    "arguments",
    [
        ("analyze", "--out", "out"),
        ("import", *IMPORT_OPTIONS),
        ("scan",),
        ("scan", "--as", "dermoscopy"),
    ],
    ids=["analyze", "import", "scan", "scan-dermoscopy"],
)
def test_command_unreadable_images_names_each_and_fails(dermnode, arguments):
    write_export(Path("tree/stack"), make_noise_sections(1))
    names = ("a.HEIC", "b.webp", "c.CR2", "d.gif")
    for name in names:
        Path("tree/stack", name).write_text("truncated")
    write_photograph_file(Path("tree/e.jpg")).rename("tree/no-extension")
    Path("tree/dangling.png").symlink_to("absent.png")
    run = dermnode(arguments[0], "tree", *arguments[1:])
    assert run.failed
    assert all(name in run.out + run.err for name in (*names, "no-extension", "dangling.png"))


def test_find_inputs_phone_formats_reads_each_as_a_photograph(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "data/images/simulated_skin.heic", tmp_path / "a.HEIC")
    write_photograph_file(tmp_path / "b.webp")
    write_photograph_file(tmp_path / "c.jfif")
    inputs = InputDiscovery().find_inputs([tmp_path])
    assert [batch_input.modality for batch_input in inputs] == [ImagingModality.DERMOSCOPY] * 3
    assert all(
        batch_input.read_sources(FallbackSpacing())[0].photograph.rgb.any()
        for batch_input in inputs
    )


@pytest.mark.parametrize("modality", [None, *ImagingModality])
@pytest.mark.parametrize("name", ["VivaBlock #1", "vivablock2", "VivaCube #1"])
def test_find_inputs_mosaic_directory_declines(tmp_path, monkeypatch, modality, name):
    monkeypatch.chdir(write_export(tmp_path / name, make_noise_sections(1)))
    (batch_input,) = InputDiscovery(modality).find_inputs([Path()])
    assert isinstance(batch_input.error, InputDeclinedError)
    assert "tiles of a mosaic" in str(batch_input.error)
    with pytest.raises(InputDeclinedError, match="tiles of a mosaic"):
        list_section_pages(tmp_path / name)


@pytest.mark.parametrize("seed", range(10))
def test_find_inputs_random_tree_accounts_for_each_image_once(tmp_path, seed):
    generator = random.Random(seed)
    expected_stacks = []
    for directory in (tmp_path / "a", tmp_path / "a" / "b"):
        directory.mkdir()
        for name_format in generator.sample(("v{:03}.bmp", "v{:03}.png", "arm ({}).tif"), 2):
            names = format_names(name_format, 1, generator.randint(3, 9))
            write_sections(directory, names, generator.getrandbits(32), generator.choice((24, 32)))
            expected_stacks.append(tuple(directory / name for name in names))
        section = expected_stacks[-1][0]
        for index in generator.sample(range(8), generator.randrange(6)):
            match index:
                case 0:
                    shutil.copy(section, section.with_stem(f"{section.stem} - Copy"))
                case 1:
                    write_sections(directory, ["overview.bmp"])
                case 2:
                    (directory / "damaged.jpg").write_text("truncated")
                case 3:
                    Image.new("1", (8, 8)).save(directory / "mask.png")
                case 4:
                    write_export(directory / "VivaBlock #1", make_noise_sections(seed, 2))
                case _:
                    write_photograph_file(
                        directory / f"IMG_{index}.{('tga', 'webp', 'jpg')[index % 3]}"
                    )
    inputs = InputDiscovery().find_inputs([tmp_path])
    accounted_files = Counter(file for batch_input in inputs for file in batch_input.source_files)
    assert accounted_files == Counter(filter(Path.is_file, tmp_path.rglob("*")))
    stacks = [batch_input for batch_input in inputs if batch_input.modality is ImagingModality.RCM]
    assert sorted(
        batch_input.read_sources(PLACEHOLDER_SPACING)[0].paths for batch_input in stacks
    ) == sorted(expected_stacks)
    ignored_names = [
        batch_input.path.stem
        for batch_input in inputs
        if isinstance(batch_input.error, InputIgnoredError)
    ]
    assert all(name.endswith(("Copy", "mask")) for name in ignored_names)


def test_find_inputs_thumbnails_and_second_format_ignores_them_with_reasons(tmp_path):
    for index, section in enumerate(write_sections(tmp_path, format_names("v{}.bmp", 4))):
        Image.fromarray(section).save(tmp_path / f"v{index}.jpg")
        Image.fromarray(section[::4, ::4]).save(tmp_path / f"t{index}.png")
    assert Counter(
        str(batch_input.error) for batch_input in InputDiscovery().find_inputs([tmp_path])
    ) == {
        "None": 1,
        "It is a thumbnail of a section.": 4,
        "It is a section in a second format.": 4,
    }


@pytest.fixture
def dicomdir(tmp_path):
    for index, file in enumerate(write_series(tmp_path / "DICOM", 1)):
        dataset = pydicom.dcmread(file)
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        dataset.save_as(file.with_name(f"IM{index}"), enforce_file_format=True)
        file.unlink()
    subprocess.run([require_executable("dcmmkdir"), "+I", "+r", "DICOM"], cwd=tmp_path, check=True)
    write_photograph_file(tmp_path / "not-indexed.jpg")
    return tmp_path / "DICOMDIR"


def test_find_inputs_dicomdir_reads_indexed_files_in_either_case(tmp_path, dicomdir):
    (batch_input,) = InputDiscovery().find_inputs([dicomdir])
    np.testing.assert_array_equal(read_sections(batch_input), make_noise_sections(1))
    for path in (*tmp_path.glob("DICOM/*"), tmp_path / "DICOM", dicomdir):
        path.rename(path.with_name(path.name.lower()))
    (batch_input,) = InputDiscovery().find_inputs([tmp_path / "dicomdir"])
    assert len(batch_input.files) == 4


def test_find_inputs_dicomdir_with_missing_file_reports_it(tmp_path, dicomdir):
    (tmp_path / "DICOM/IM2").unlink()
    errors = {
        batch_input.path.name: str(batch_input.error)
        for batch_input in InputDiscovery().find_inputs([dicomdir])
    }
    assert "no such file" in errors["IM2"]


def test_find_inputs_damaged_dicomdir_names_the_remedy(tmp_path):
    (tmp_path / "DICOMDIR").write_text("truncated")
    (batch_input,) = InputDiscovery().find_inputs([tmp_path / "DICOMDIR"])
    assert str(batch_input.error) == "The DICOMDIR is damaged. Give its directory instead."
