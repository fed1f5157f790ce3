"""The encodings that devices send, from DCMTK's dcmsend through a real node to the PACS."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread, uid

from dicom_node.conversion.converter import write_photograph
from dicom_node.io.header import describe_original_file
from dicom_node.results.copied_attributes import TYPE_2_KEYWORDS
from tests.dicom_node.results import readback
from tests.dicom_node.variants import COLOUR_MODELS, LOSSLESS, edit_attributes, simulate_plain_skin
from tests.support.deployment import Deployment, get_measured_values
from tests.support.dicom_peers import run_dcmtk
from tests.support.requirements import require_executable
from tests.support.servers import wait_until
from tests.support.study_factories import (
    edit_files,
    make_phantom_identity,
    simulate_small_photograph,
    simulate_small_stack,
    write_photograph_study,
    write_stack_study,
)

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")
VESSEL_SEGMENTS = [1]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    require_executable("dcmsend")
    with Deployment(tmp_path_factory.mktemp("deployment")) as deployment:
        yield deployment


class ProcessedStudy:
    """Sends one study, and holds its job and the results that the PACS received."""

    def __init__(self, deployment, paths, called="DERMNODE"):
        study_uid = dcmread(paths[0]).StudyInstanceUID
        completed = run_dcmtk("dcmsend", replace(deployment.node.peer, ae_title=called), *paths)
        assert completed.returncode == 0, completed.stderr

        def list_finished_jobs():
            jobs = (job for job in deployment.node.list_jobs() if job["study_uid"] == study_uid)
            return [
                job for job in jobs if job["delivered_at"] or job["state"] in ("held", "failed")
            ]

        (self.job,) = wait_until(list_finished_jobs, description="the results")
        assert self.job["delivered_at"], self.job["reason"]
        roles = {delivery["sop_uid"]: delivery["role"] for delivery in self.job["deliveries"]}
        newest = map(describe_original_file, deployment.pacs.files[-len(roles) :])
        self.files = [replace(file, object_type=roles[file.sop_uid]) for file in newest]

    def filter_results(self, role):
        return readback.filter_by_object_type(self.files, role)

    def read_labels(self, segment_numbers=None):
        """Return the segment numbers on the display copy, or else on the one original."""
        (seg,) = (file.path for file in self.files if file.object_type == "seg")
        referenced_images = dcmread(seg).ReferencedSeriesSequence[0].ReferencedInstanceSequence
        return readback.read_labels(
            seg, [image.ReferencedSOPInstanceUID for image in referenced_images], segment_numbers
        )


@pytest.fixture(scope="module")
def photograph(deployment):
    return ProcessedStudy(deployment, write_photograph_study(deployment.input_directory, "RGB"))


@pytest.fixture(scope="module")
def stack(deployment):
    return ProcessedStudy(deployment, write_stack_study(deployment.input_directory, "ORDERED"))


@pytest.mark.parametrize(
    ("colour_model", "min_dice"),
    [
        ("planar", 1),
        ("YBR_FULL_422", 0.85),
        ("YBR jpeg tagged RGB", 0.85),
        ("RGB jpeg tagged YBR", 0.85),
        ("dcmtk baseline", 0.85),
    ],
)
def test_vessels_colour_model_gives_same_mask(deployment, photograph, colour_model, min_dice):
    (path,) = write_photograph_study(deployment.input_directory, colour_model)
    study = ProcessedStudy(
        deployment, [COLOUR_MODELS[colour_model](path, simulate_small_photograph().rgb)]
    )
    actual, expected = study.read_labels(VESSEL_SEGMENTS), photograph.read_labels(VESSEL_SEGMENTS)
    assert 2 * np.sum(actual & expected) / (actual.sum() + expected.sum()) >= min_dice
    (copy,) = study.filter_results("copy")
    assert np.abs(copy.pixel_array.astype(int) - simulate_small_photograph().rgb).mean() < 3


@pytest.mark.parametrize(
    ("sop_class", "syntax"),
    [
        (uid.VLPhotographicImageStorage, "dcmtk jpeg-ls by line"),
        (uid.VLMicroscopicImageStorage, "dcmtk big-endian"),
        (uid.SecondaryCaptureImageStorage, "dcmtk deflated"),
    ],
)
def test_vessels_generic_sop_class_gives_same_mask(deployment, photograph, sop_class, syntax):
    (path,) = write_photograph_study(
        deployment.input_directory, syntax, SOPClassUID=sop_class, Modality="XC"
    )
    study = ProcessedStudy(deployment, [LOSSLESS[syntax](path)], "DERMNODE_DMS")
    np.testing.assert_array_equal(
        study.read_labels(VESSEL_SEGMENTS), photograph.read_labels(VESSEL_SEGMENTS)
    )
    assert get_measured_values(study.job) == get_measured_values(photograph.job)
    assert not study.filter_results("copy")


def test_vessels_plain_skin_reports_none_detected(deployment):
    path = write_photograph(
        simulate_plain_skin(), 12.5, make_phantom_identity("NONE"), deployment.input_directory
    )
    study = ProcessedStudy(deployment, [path])
    assert not study.read_labels(VESSEL_SEGMENTS).any()
    assert ("vessel_area_mm2", "none detected") in readback.read_text_items(
        *study.filter_results("sr")
    )
    assert readback.find_validation_errors(study.files) == []


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        ("ISO_IR 192", "Nguyễn^Thị=阮^氏"),
    ],
)
def test_patient_name_character_set_is_kept_in_results_and_audit(deployment, character_set, name):
    patient_id = f"NAME{len(name)}{len(character_set)}"
    changes = {"SpecificCharacterSet": character_set, "PatientName": name}
    study = ProcessedStudy(
        deployment, write_photograph_study(deployment.input_directory, patient_id, **changes)
    )
    assert {str(dcmread(file.path).PatientName) for file in study.files} == {name}
    output = deployment.node.run("audit", "list", "--patient", patient_id, "--json")
    records = [record for record in json.loads(output.stdout) if record["actor"] == "node"]
    assert {"receive", "analyse", "deliver"} <= {record["action"] for record in records}
    assert {record["patient_name"] for record in records} == {name}
    assert not deployment.find_audit_violations()


@pytest.mark.parametrize("keyword", TYPE_2_KEYWORDS)
def test_results_missing_type_2_attribute_are_valid(deployment, photograph, keyword):
    study = ProcessedStudy(
        deployment, write_photograph_study(deployment.input_directory, keyword, **{keyword: None})
    )
    assert get_measured_values(study.job) == get_measured_values(photograph.job)
    assert readback.find_validation_errors(study.files) == []


def test_strata_shuffled_sections_give_same_labels(deployment, stack):
    paths = write_stack_study(deployment.input_directory, "SHUFFLED")
    originals = [dcmread(path).SOPInstanceUID for path in paths]
    rng = random.Random(0)
    for number, path in enumerate(rng.sample(paths, len(paths)), 1):
        edit_attributes(path, InstanceNumber=number)
    study = ProcessedStudy(deployment, rng.sample(paths, len(paths)))
    copies = study.filter_results("copy")
    assert [copy.SourceImageSequence[0].ReferencedSOPInstanceUID for copy in copies] == originals
    np.testing.assert_array_equal(study.read_labels(), stack.read_labels())
    assert set(np.unique(stack.read_labels())) >= {1, 2, 3, 4}


def convert_to_multi_frame(path, **attributes):
    sections = np.array(simulate_small_stack().stack.sections)
    multi_frame = {"NumberOfFrames": len(sections), "PixelData": sections.tobytes()}
    return edit_attributes(
        path,
        ImagesInAcquisition=1,
        PerFrameFunctionalGroupsSequence=...,
        **multi_frame | attributes,
    )


def test_strata_multi_frame_instance_gives_same_labels(deployment, stack):
    path = convert_to_multi_frame(
        write_stack_study(deployment.input_directory, "FRAMES")[0],
        ImageAcquisitionDepth=None,
        SpacingBetweenSlices=simulate_small_stack().stack.depths_um[1] / 1000,
    )
    study = ProcessedStudy(deployment, [LOSSLESS["dcmtk jpeg lossless sv1"](path)])
    np.testing.assert_array_equal(study.read_labels(), stack.read_labels())
    assert get_measured_values(study.job) == get_measured_values(stack.job)


def test_strata_monochrome1_secondary_captures_give_same_labels(deployment, stack):
    paths = write_stack_study(
        deployment.input_directory,
        "CAPTURES",
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
    )
    simulated = simulate_small_stack().stack
    for path, section, depth_um in zip(paths, simulated.sections, simulated.depths_um, strict=True):
        edit_attributes(
            path,
            ImageAcquisitionDepth=...,
            SharedFunctionalGroupsSequence=...,
            PixelSpacing=[simulated.pixel_um / 1000] * 2,
            SliceLocation=depth_um / 1000,
            PhotometricInterpretation="MONOCHROME1",
            PixelData=(255 - section).tobytes(),
        )
    study = ProcessedStudy(deployment, paths, "DERMNODE_RCM")
    np.testing.assert_array_equal(study.read_labels(), stack.read_labels())
    assert get_measured_values(study.job) == get_measured_values(stack.job)


def repeat_depth(paths):
    for index, path in enumerate(paths):
        edit_attributes(path, ImageAcquisitionDepth=0.004 * (4 if index == 5 else index))
    return paths


@pytest.mark.parametrize(
    ("modify", "reason"),
    [
        (repeat_depth, "A depth is repeated"),
        (lambda paths: edit_files(paths, ImageAcquisitionDepth=0.04), "movie at one depth"),
        (lambda paths: [convert_to_multi_frame(paths[0], FrameTime=100)], "a movie"),
    ],
)
def test_strata_invalid_stack_is_declined_with_notice(deployment, modify, reason):
    study = ProcessedStudy(
        deployment, modify(write_stack_study(deployment.input_directory, reason))
    )
    assert study.job["state"] == "declined"
    assert {file.object_type for file in study.files} == {"notice"}
    (text,) = (dataset for dataset in study.filter_results("notice") if dataset.Modality == "SR")
    assert reason in dict(readback.read_text_items(text))["reason"]
