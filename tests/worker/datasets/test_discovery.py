import shutil

import pydicom
import pytest
from PIL import Image
from pydicom import uid

from dicom_node.conversion.converter import write_photograph
from dicom_node.conversion.iod_builder import Identity
from dicom_node.series.sources import FallbackSpacing, SpacingOrigin
from models.errors import InputDeclinedError, JobHeldError
from models.modality import ImagingModality
from tests.support.file_factories import (
    make_noise_sections,
    write_export,
    write_photograph_file,
    write_series,
)
from worker.config.schema import Rule, Settings
from worker.datasets.discovery import InputDiscovery
from worker.datasets.inputs import InputIgnoredError, SpacingResolver
from worker.datasets.manifests.strata import read_strata_manifest
from worker.datasets.stack_loading import load_display_stack


def list_inputs(root, discovery=None):
    return [
        (
            batch_input.path.relative_to(root).as_posix(),
            type(batch_input.error) if batch_input.error else batch_input.modality,
        )
        for batch_input in (discovery or InputDiscovery()).find_inputs([root])
    ]


def test_find_inputs_mixed_tree_classifies_each_file(tmp_path):
    write_export(tmp_path / "Stack #10", make_noise_sections(1))
    write_export(tmp_path / "Stack #2", make_noise_sections(2))
    write_photograph_file(tmp_path / "Stack #2" / "macro.jpg")
    write_series(tmp_path / "pacs", 3)
    first, *rest = map(Image.fromarray, make_noise_sections(4))
    first.save(tmp_path / "deep.tif", save_all=True, append_images=rest)
    Image.new("1", (8, 8)).save(tmp_path / "mask.png")
    for name in ("notes.docx", "._deep.tif", "broken.dcm", "torn.jpg"):
        (tmp_path / name).write_text("no image")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list_inputs(tmp_path) == [
        ("Stack #2", ImagingModality.RCM),
        ("Stack #2/macro.jpg", ImagingModality.DERMOSCOPY),
        ("Stack #10", ImagingModality.RCM),
        ("broken.dcm", InputDeclinedError),
        ("deep.tif", ImagingModality.RCM),
        ("mask.png", InputIgnoredError),
        ("pacs", ImagingModality.RCM),
        ("torn.jpg", InputDeclinedError),
    ]


def test_find_inputs_series_across_directories_is_one_input(tmp_path):
    files = write_series(tmp_path / "a", 1)
    (tmp_path / "b").mkdir()
    shutil.move(files[0], tmp_path / "b" / "IM1")
    shutil.copy(files[1], tmp_path / "b" / "IM2")
    (batch_input,) = InputDiscovery().find_inputs([tmp_path, files[2]])
    assert len(batch_input.read_sources(FallbackSpacing())[0].stack.sections) == 4


def test_find_inputs_incomplete_stack_declines(tmp_path):
    write_series(tmp_path, 1)[-1].unlink()
    assert "Only 3 of the stack's 4" in str(InputDiscovery().find_inputs([tmp_path])[0].error)


def test_find_inputs_generic_class_requires_option_or_rule(tmp_path):
    path = write_photograph(
        make_noise_sections(1)[0][..., None].repeat(3, 2), None, Identity("P"), tmp_path
    )
    dataset = pydicom.dcmread(path)
    dataset.SOPClassUID, dataset.Modality = uid.SecondaryCaptureImageStorage, "OT"
    dataset.save_as(path)
    settings = Settings(rules=[Rule(manufacturer="derm*", analyse="dermoscopy")])
    assert list_inputs(tmp_path) == [(path.name, JobHeldError)]
    assert list_inputs(tmp_path, InputDiscovery(ImagingModality.DERMOSCOPY)) == [
        (path.name, ImagingModality.DERMOSCOPY)
    ]
    assert list_inputs(tmp_path, InputDiscovery(settings=settings)) == [
        (path.name, ImagingModality.DERMOSCOPY)
    ]


def test_resolve_spacing_prefers_options_then_manifest_then_settings(tmp_path):
    write_export(tmp_path / "a", make_noise_sections(1))
    (tmp_path / "m.csv").write_text("stack,step_um\na,1.5\n")
    (batch_input,) = InputDiscovery().find_inputs([tmp_path / "m.csv"])
    settings = Settings(rules=[Rule(pixel_um=0.75, step_um=3)])
    assert SpacingResolver(settings).resolve_spacing(batch_input) == FallbackSpacing(
        0.75, 1.5, SpacingOrigin.SETTINGS | SpacingOrigin.MANIFEST
    )
    assert SpacingResolver(settings, 0.5, 1.5).resolve_spacing(batch_input) == FallbackSpacing(
        0.5, 1.5, SpacingOrigin.COMMAND_LINE
    )
    with pytest.raises(JobHeldError, match=r"step_um is 1\.5 and --step-um is 2"):
        SpacingResolver(settings, step_um=2).resolve_spacing(batch_input)


def test_load_display_stack_without_spacing_crops_footer(tmp_path):
    write_export(tmp_path / "a", make_noise_sections(1))
    write_export(tmp_path / "a" / "again", make_noise_sections(2))
    (tmp_path / "m.csv").write_text("stack\na\n")
    stack = load_display_stack(read_strata_manifest(tmp_path / "m.csv")[0])
    assert (stack.sections[3] == make_noise_sections(1)[3]).all()
