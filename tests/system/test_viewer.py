"""What a clinician sees in OHIF, after Orthanc has forwarded a study to a real node."""

import cv2
import numpy as np
import pytest
from pydicom import uid

from dicom_node.conversion.converter import write_photograph
from models.bundle import ModelBundle
from models.strata.model import StrataModel
from models.strata.stratum import Stratum
from tests.dicom_node.variants import simulate_plain_skin
from tests.support.node_process import HEADLESS_ROLES, NodeProcess
from tests.support.orthanc import Orthanc
from tests.support.study_factories import (
    make_phantom_identity,
    simulate_small_photograph,
    simulate_small_stack,
    write_photograph_study,
    write_stack_study,
)
from tests.system.ohif import run_ohif


@pytest.fixture(scope="module")
def pacs():
    with Orthanc() as server:
        yield server


@pytest.fixture(scope="module")
def viewer(pacs):
    with run_ohif(pacs) as browser:
        yield browser


@pytest.fixture(scope="module")
def jobs(pacs, tmp_path_factory):
    """The jobs by patient ID, after delivery."""
    directory = tmp_path_factory.mktemp("node")
    unaligned_rgb = cv2.resize(simulate_small_photograph().rgb, (530, 350))
    studies = [
        write_stack_study(directory, "STACK"),
        write_photograph_study(directory, "VESSELS"),
        write_photograph_study(
            directory,
            "UNCOPIED",
            SOPClassUID=uid.VLPhotographicImageStorage,
            PixelSpacing=None,
            TrackingID="L1",
            TrackingUID="2.25.11",
        ),
        [write_photograph(simulate_plain_skin(), 12.5, make_phantom_identity("NONE"), directory)],
        [write_photograph(unaligned_rgb, 12.5, make_phantom_identity("UNALIGNED"), directory)],
        write_stack_study(directory, "MOVIE", ImageAcquisitionDepth=0.04),
    ]
    settings = {"destinations": [{"address": str(pacs.peer)}], "rules": [{"pixel_um": 12.5}]}
    with NodeProcess(directory, HEADLESS_ROLES, **settings) as node:
        pacs.add_modality("DERMNODE", node.peer.port)
        for paths in studies:
            (study,) = set(map(pacs.upload, paths))
            pacs.forward(study, "DERMNODE")
        return {
            job["patient_id"]: job for job in node.wait_until_settled(len(studies), timeout_s=300)
        }


def get_measurements(job):
    (finding,) = job["findings"]
    return {measurement["key"]: measurement for measurement in finding["measurements"]}


def find_most_correlated(sample, candidates):
    return int(
        np.argmax(
            [np.corrcoef(np.ravel(sample), np.ravel(candidate))[0, 1] for candidate in candidates]
        )
    )


def test_ohif_strata_result_shows_each_interface_and_depth(viewer, jobs):
    stack = simulate_small_stack().stack
    depths = [
        get_measurements(jobs["STACK"])[f"{initials}_depth_from_first_section_um"]
        for initials in ("ve", "dej", "pd")
    ]
    labels = StrataModel(ModelBundle.load_shipped("strata")).analyse(stack).labels.ravel()
    surface, *starts = (int(np.argmax(labels == stratum)) for stratum in Stratum)
    below_surface = [stack.depths_um[start] - stack.depths_um[surface] for start in starts]
    assert [depth["value"] for depth in depths] == below_surface
    viewer.open_study(jobs["STACK"]["study_uid"])
    legend = viewer.open_segmentation("Strata segmentation")
    names = [stratum.title for stratum in Stratum]
    assert list(legend) == names

    def identify_displayed_section():
        """Return the section's index, from its texture, and its stratum, from its tint."""
        middle = np.s_[50:-50, 50:-50]
        image = viewer.capture_image(stack.sections[0].shape)[middle]
        tint = image.mean(axis=(0, 1))
        return np.ptp(tint) > 20 and (
            find_most_correlated(
                image.mean(axis=2), [section[middle] for section in stack.sections]
            ),
            names[find_most_correlated(tint, legend.values())],
        )

    for start, above, below in zip(starts, names, names[1:], strict=False):
        for expected in ((start - 1, above), (start, below)):
            viewer.scroll_to(expected[0] + 1)
            viewer.wait_until(
                lambda expected=expected: identify_displayed_section() == expected, expected
            )

    viewer.open_series("Strata report")
    for depth, start in zip(depths, starts, strict=True):
        text = viewer.wait_for_text(f"{depth['name']}: {depth['value']:.2f} um")
        assert f"({start + 1}/{len(stack.sections)})" in text
        viewer.select_next_finding()


def compute_overlap_fraction(mask, other):
    return cv2.dilate(other.astype(np.uint8), np.ones((9, 9), np.uint8))[mask].mean()


def find_green_pixels(image):
    return image[..., 1].astype(int) - image[..., ::2].max(axis=2) > 40


@pytest.mark.parametrize("patient", ["VESSELS", "UNCOPIED"])
def test_ohif_vessel_result_shows_aligned_overlay_and_area(viewer, jobs, patient):
    photograph = simulate_small_photograph()
    vessels = photograph.mask
    viewer.open_study(jobs[patient]["study_uid"])
    assert list(viewer.open_segmentation("Vessel segmentation")) == ["Blood vessel", "Lesion"]

    def capture_aligned_overlay():
        overlay = find_green_pixels(image := viewer.capture_image(vessels.shape))
        is_aligned = (
            overlay.any()
            and compute_overlap_fraction(overlay, vessels) > 0.7
            and compute_overlap_fraction(vessels, overlay) > 0.5
        )
        return is_aligned and (image, overlay)

    image, overlay = viewer.wait_until(capture_aligned_overlay, "overlay on the vessels")
    assert np.median(np.abs(image.astype(int) - photograph.rgb)[~overlay]) < 4
    assert all(
        compute_overlap_fraction(overlay, np.flip(vessels, axes)) < 0.45 for axes in (0, 1, (0, 1))
    )

    area = get_measurements(jobs[patient])["vessel_area_mm2"]
    viewer.open_series("Vessel report")
    text = viewer.wait_for_text(f"{area['name']}: {area['value']:.2f} mm2")
    for key in ("lesion_vessel_share_percent", "lesion_area_mm2", "lesion_longest_diameter_mm"):
        measurement = get_measurements(jobs[patient])[key]
        assert f"{measurement['name']}: {measurement['value']:.2f}" in text


def test_ohif_frames_that_end_within_a_byte_load(viewer, jobs):
    viewer.open_study(jobs["UNALIGNED"]["study_uid"])
    assert list(viewer.open_segmentation("Vessel segmentation")) == ["Blood vessel", "Lesion"]
    viewer.wait_until(lambda: find_green_pixels(viewer.capture_image((350, 530))).any(), "overlay")


def test_ohif_empty_segmentation_shows_none_detected(viewer, jobs):
    viewer.open_study(jobs["NONE"]["study_uid"])
    assert list(viewer.open_segmentation("Vessel segmentation")) == ["Blood vessel", "Lesion"]
    assert not find_green_pixels(viewer.capture_image((768, 1024))).any()
    viewer.open_series("Vessel report")
    assert viewer.wait_for_text("Vessel area, whole field (none detected)")


def test_ohif_declined_study_opens_on_notice(viewer, jobs):
    viewer.open_study(jobs["MOVIE"]["study_uid"])
    assert "Not analysed" in viewer.get_text()
    viewer.open_series("Not analysed (text)")
    assert jobs["MOVIE"]["reason"] in viewer.wait_for_text("This is not a negative finding.")
