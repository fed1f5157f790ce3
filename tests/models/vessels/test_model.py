"""The shipped model, from a photograph to its finding."""

import cv2
import numpy as np
import pytest
from pytest import approx

from models.bundle import DataOrigin, ModelBundle
from models.dermoscopy.image_ops import compress_jpeg, get_shape, resize_image, resize_mask
from models.errors import InvalidBundleError
from models.images import Photograph
from models.lesion.types import LesionFinding, LesionStatus
from models.vessels.model import BLANK_NOTE, NONE_DETECTED_NOTE, VesselModel
from models.vessels.segmenter import SegmenterParameters
from models.vessels.summary_image import SHAPE_COLOURS
from models.vessels.synthesis.backgrounds import read_image
from models.vessels.synthesis.boxes import read_boxes
from tests.support.requirements import require_real_data


def compute_dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def analyse_array(model, rgb, pixel_um=None):
    return model.analyse(Photograph(np.ascontiguousarray(rgb), get_shape(rgb), pixel_um))


def get_values(finding):
    return {measurement.key: measurement.value for measurement in finding.measurements}


def replace_card(bundle, **changes):
    return ModelBundle.create(bundle.card.model_copy(update=changes), bundle.weights)


@pytest.fixture(scope="module")
def finding(model, simulated):
    return analyse_array(model, simulated.rgb, simulated.pixel_um)


def test_shipped_bundle_is_small_and_states_limits(shipped):
    assert len(shipped.weights) < 5_000_000
    assert shipped.card.training.images is shipped.card.evaluation.images is DataOrigin.SIMULATED
    limits = " ".join(shipped.card.limits)
    assert "expert outlines" in limits and "dark skin" in limits


def test_analyse_simulated_photograph_segments_and_measures_vessels(finding, simulated):
    assert compute_dice(finding.mask, simulated.mask) > 0.85
    true_mm2 = simulated.mask.sum() * (simulated.pixel_um / 1000) ** 2
    assert get_values(finding)["vessel_area_mm2"] == approx(true_mm2, rel=0.1)
    assert get_values(finding)["vessel_share_percent"] == approx(
        100 * finding.mask.mean(), rel=0.01
    )


@pytest.mark.parametrize("transform", [np.fliplr, np.rot90])
def test_analyse_flipped_or_rotated_image_gives_transformed_mask(model, simulated, transform):
    rgb = simulated.rgb[:683]  # not a multiple of the network's stride
    assert (
        compute_dice(
            analyse_array(model, transform(rgb)).mask, transform(analyse_array(model, rgb).mask)
        )
        > 0.97
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda rgb: compress_jpeg(rgb, 85),
        lambda rgb: (rgb * np.array([0.85, 0.95, 1.0])).astype(np.uint8),
        lambda rgb: (rgb * np.array([0.62, 0.52, 0.46])).astype(np.uint8),
    ],
    ids=["compressed", "bluer light", "darkened"],
)
def test_analyse_other_camera_gives_similar_mask(model, simulated, finding, change):
    assert compute_dice(analyse_array(model, change(simulated.rgb)).mask, finding.mask) > 0.85


def test_analyse_large_source_gives_aligned_mask_and_equal_measurements(model, simulated, finding):
    shape = (2250, 3000)
    pixel_um = simulated.pixel_um * 1024 / 3000
    large = model.analyse(Photograph(resize_image(simulated.rgb, (1125, 1500)), shape, pixel_um))
    assert large.mask.shape == shape
    assert compute_dice(resize_mask(large.mask, finding.mask.shape), finding.mask) > 0.95
    for key in ("vessel_area_mm2", "vessel_share_percent", "vessel_length_mm", "mean_calibre_mm"):
        assert get_values(large)[key] == approx(get_values(finding)[key], rel=0.05)


@pytest.mark.parametrize("has_scale", [True, False])
def test_analyse_cropped_image_gives_same_area_on_same_skin(model, simulated, has_scale):
    pixel_um, centre = simulated.pixel_um if has_scale else None, np.s_[77:-77, 102:-102]
    expected = analyse_array(model, simulated.rgb, pixel_um).mask[centre].sum()
    actual = analyse_array(model, simulated.rgb[centre], pixel_um).mask.sum()
    assert actual == approx(expected, rel=0.06)


def test_analyse_dark_frame_is_excluded_from_mask_and_skin(model, simulated):
    lit = cv2.circle(np.zeros((768, 1024), np.uint8), (512, 384), 380, 1, -1) > 0
    framed = analyse_array(model, simulated.rgb * lit[..., None])
    assert not framed.mask[~lit].any()
    share = 100 * framed.mask.sum() / lit.sum()
    assert get_values(framed)["vessel_share_percent"] == approx(share, rel=0.05)


@pytest.mark.parametrize("colour", [(255, 255, 255), (128, 128, 128), (40, 90, 200)])
def test_analyse_uniform_border_measures_as_black_frame(model, simulated, colour):
    lit = cv2.circle(np.zeros((768, 1024), np.uint8), (512, 384), 380, 1, -1)[..., None] > 0
    expected = analyse_array(model, simulated.rgb * lit)
    actual = analyse_array(model, np.where(lit, simulated.rgb, np.uint8(colour)))
    assert get_values(actual)["vessel_share_percent"] == approx(
        get_values(expected)["vessel_share_percent"], rel=0.03
    )


@pytest.mark.parametrize("region", [np.s_[:, :532], np.s_[84:684, 172:854]], ids=["side", "centre"])
def test_analyse_half_white_image_reports_unassessed_part(shipped, simulated, region):
    strict = replace_card(shipped, parameters=shipped.card.parameters | {"least_evidence": 1e9})
    rgb = simulated.rgb.copy()
    rgb[region] = 255
    finding = analyse_array(VesselModel(strict), rgb)
    assert BLANK_NOTE.format(percent=52) in [note.text for note in finding.notes]
    assert {item.remark for item in finding.measurements} == {"none in the assessable part"}


def test_analyse_empty_mask_notes_that_vessels_are_not_excluded(shipped, simulated):
    strict = replace_card(shipped, parameters=shipped.card.parameters | {"least_evidence": 1e9})
    empty = analyse_array(VesselModel(strict), simulated.rgb)
    assert not empty.mask.any()
    assert empty.notes == (NONE_DETECTED_NOTE,)


def test_analyse_reports_shapes_only_after_real_evaluation(shipped, simulated, finding):
    reported = [measurement.key for measurement in finding.measurements if measurement.reported]
    assert reported == ["vessel_area_mm2", "vessel_share_percent"]
    real = shipped.card.evaluation.model_copy(update={"images": DataOrigin.REAL})
    validated = analyse_array(VesselModel(replace_card(shipped, evaluation=real)), simulated.rgb)
    assert all(measurement.reported for measurement in validated.measurements)


def test_render_summary_overlays_vessels_on_right_panel_only(model, simulated, finding):
    summary_image = model.render_summary(
        Photograph(simulated.rgb, (768, 1024)), finding, ["Simulated"]
    )
    is_outline = np.isin(
        summary_image.astype(int) @ (1, 256, 65536),
        np.dot(list(SHAPE_COLOURS.values()), (1, 256, 65536)),
    )
    left, right = np.array_split(is_outline[40:430], 2, axis=1)
    assert not left.any() and right.sum() > 0.2 * finding.mask.sum()


def build_lesion(status):
    mask = cv2.circle(np.zeros((768, 1024), np.uint8), (512, 384), 250, 1, -1)
    return LesionFinding(labels=mask[np.newaxis], status=status, confidence=1)


@pytest.mark.parametrize("status", [LesionStatus.OUTLINED, LesionStatus.CUT_OFF])
def test_analyse_measurable_lesion_puts_its_share_first(model, simulated, finding, status):
    lesion, photograph = (
        build_lesion(status),
        Photograph(simulated.rgb, (768, 1024), simulated.pixel_um),
    )
    actual = model.analyse(photograph, lesion=lesion)
    inside, outside, *whole_field = actual.measurements
    assert (inside.key, outside.key) == (
        "lesion_vessel_share_percent",
        "surrounding_vessel_share_percent",
    )
    assert inside.value == approx(100 * actual.mask[lesion.mask].mean(), rel=0.05)
    assert outside.value == approx(100 * actual.mask[~lesion.mask].mean(), rel=0.05)
    assert tuple(whole_field) == finding.measurements
    assert actual.has_note("lesion_vessels_partial") == (status is LesionStatus.CUT_OFF)
    assert model.render_summary(photograph, actual, ["Simulated"]).shape[0] < 1100


@pytest.mark.parametrize("status", [LesionStatus.NONE, LesionStatus.UNSURE, LesionStatus.SEVERAL])
def test_analyse_unmeasurable_lesion_gives_whole_field_only(model, simulated, finding, status):
    photograph = Photograph(simulated.rgb, (768, 1024), simulated.pixel_um)
    actual = model.analyse(photograph, lesion=build_lesion(status))
    assert (actual.measurements, actual.classifications) == (finding.measurements, ())


def test_analyse_reports_pattern_only_for_research_or_after_site_evaluation(
    shipped, model, simulated
):
    def get_reported(model, research=False):
        photograph, lesion = (
            Photograph(simulated.rgb, (768, 1024)),
            build_lesion(LesionStatus.OUTLINED),
        )
        finding = model.analyse(photograph, research=research, lesion=lesion)
        return [
            item.key for item in (*finding.classifications, *finding.measurements) if item.reported
        ]

    def load_evaluated(agreement):
        metrics = shipped.card.evaluation.figures | {"pattern_agreement": agreement}
        evaluation = shipped.card.evaluation.model_copy(update={"figures": metrics})
        return VesselModel(replace_card(shipped, evaluation=evaluation))

    assert get_reported(load_evaluated(0.7)) == get_reported(model)
    keys = ["vessel_pattern", "vessel_distribution", "atypical_vessels", *get_reported(model)]
    assert len(set(keys)) == len(keys)
    assert get_reported(model, research=True) == get_reported(load_evaluated(0.8)) == keys


def test_quantise_logits_keeps_weak_predictions_only_near_confident_ones(shipped):
    logits = np.full((20, 100), -5, np.float32)
    logits[:4, :4], logits[:2, 10:12], logits[:9, 80:89] = 4, 1, 1
    parameters = SegmenterParameters.from_card(shipped.card).model_copy(
        update={"threshold": 0.5, "least_evidence": 10}
    )
    assert (parameters.quantise_logits(logits) > 127).sum() == 16 + 4


def test_vessel_model_invalid_bundle_raises_with_cause(shipped):
    with pytest.raises(InvalidBundleError, match="threshold"):
        VesselModel(replace_card(shipped, parameters=shipped.card.parameters | {"threshold": 2}))
    without_shapes = shipped.card.parameters | {"classifies_shapes": False}
    with pytest.raises(InvalidBundleError, match="has 2 outputs"):
        VesselModel(replace_card(shipped, parameters=without_shapes))
    with pytest.raises(InvalidBundleError, match="not a network"):
        VesselModel(ModelBundle.create(shipped.card, b"no network"))


def test_analyse_reference_boxes_matches_card_metrics(model):
    table = require_real_data("dermoscopy/reference.csv")
    agreements = {True: [], False: []}
    for name, boxes in read_boxes(table).items():
        mask = analyse_array(model, read_image(table.with_suffix("") / f"{name}.jpg")).mask
        for box in boxes:
            agreements[box.has_vessel].append(box.agrees_with(mask))
    figures = model.card.evaluation.figures
    assert np.mean(agreements[True]) == approx(figures["real_boxes_found"], abs=0.015)
    assert np.mean(agreements[False]) == approx(figures["real_boxes_clean"], abs=0.015)
