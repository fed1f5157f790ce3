"""The shipped lesion model."""

import cv2
import numpy as np
import pytest

from models.bundle import ModelBundle
from models.dermoscopy.field_of_view import find_field_of_view
from models.dermoscopy.image_ops import blur_image, get_shape, resize_mask
from models.dermoscopy.preparation import PreparedPhotograph, resize_to_working_size
from models.errors import InputDeclinedError, InvalidBundleError
from models.images import Photograph
from models.lesion import LESION_COLOUR
from models.lesion.evaluation import compute_jaccard
from models.lesion.model import LesionModel
from models.lesion.types import LesionStatus
from models.vessels.simulator import simulate_photograph
from tests.support.requirements import require_real_data

SHAPE = (768, 1024)
BROWN, PINK, VIOLET = (0.6, 0.9, 1.1), (0.08, 0.4, 0.28), (0.6, 1.2, 0.7)


@pytest.fixture(scope="module")
def model(shipped_bundle):
    model = LesionModel(shipped_bundle)
    model.warm_up()
    return model


def simulate_skin(centres=(), absorbance=BROWN):
    """Return textured skin with an elliptical lesion at each (x, y), and the lesions' mask."""
    rng = np.random.default_rng(0)
    mask = np.zeros(SHAPE, np.uint8)
    for centre in centres:
        cv2.ellipse(mask, centre, (170, 130), 20, 0, 360, 1, -1)
    texture = blur_image(rng.standard_normal(SHAPE, np.float32), 4)
    density = blur_image(mask.astype(np.float32), 5) * (1 + 2 * texture) + 0.2 * texture
    rgb = (215, 175, 160) * np.exp(-density[..., None] * absorbance)
    return (rgb + rng.normal(0, 2, (*SHAPE, 1))).clip(0, 255).astype(np.uint8), mask > 0


def analyse_photograph(model, rgb, pixel_um=None):
    reduced = resize_to_working_size(np.ascontiguousarray(rgb))
    photograph = Photograph(rgb, get_shape(rgb), pixel_um)
    return model.analyse_prepared(
        photograph, PreparedPhotograph(reduced, find_field_of_view(reduced))
    )


@pytest.mark.parametrize("absorbance", [BROWN, PINK, VIOLET])
def test_analyse_one_lesion_is_outlined_and_measured(model, absorbance):
    rgb, expected = simulate_skin([(480, 400)], absorbance)
    finding = analyse_photograph(model, rgb, pixel_um=10)
    assert (finding.status, finding.notes) == (LesionStatus.OUTLINED, ())
    assert compute_jaccard(finding.mask, expected) > 0.8
    values = {each.key: each.value for each in finding.measurements}
    assert values["lesion_longest_diameter_mm"] == pytest.approx(3.4, rel=0.1)
    assert [each.value for each in finding.classifications] == ["outlined"]


def test_analyse_plain_skin_has_no_lesion(model):
    finding = analyse_photograph(model, simulate_skin()[0])
    assert (finding.status, finding.measurements) == (LesionStatus.NONE, ())
    assert not finding.mask.any()
    assert finding.has_note("lesion_none")


def test_analyse_lesion_at_the_edge_gives_lower_bounds(model):
    finding = analyse_photograph(model, simulate_skin([(90, 400)])[0])
    assert finding.status is LesionStatus.CUT_OFF
    assert [each.key for each in finding.measurements] == [
        "lesion_area_lower_bound_px",
        "lesion_longest_diameter_lower_bound_px",
    ]


def test_analyse_two_lesions_are_drawn_but_not_measured(model):
    rgb, expected = simulate_skin([(260, 260), (760, 500)])
    finding = analyse_photograph(model, rgb)
    assert finding.status is LesionStatus.SEVERAL
    assert finding.measurements == ()
    assert compute_jaccard(finding.mask, expected) > 0.8


def test_analyse_confidence_below_the_cards_threshold_is_drawn_but_not_measured(shipped_bundle):
    parameters = shipped_bundle.card.parameters | {"min_confidence": 1}
    card = shipped_bundle.card.model_copy(update={"parameters": parameters})
    model = LesionModel(ModelBundle.create(card, shipped_bundle.weights))
    finding = analyse_photograph(model, simulate_skin([(480, 400)])[0])
    assert (finding.status, finding.measurements) == (LesionStatus.UNSURE, ())
    assert finding.mask[400, 480]


def test_analyse_simulated_photograph_outlines_its_naevus(model):
    photograph = Photograph(simulate_photograph(1).rgb, SHAPE)
    finding = model.analyse(photograph)
    assert finding.status is LesionStatus.OUTLINED
    assert 0.08 < finding.mask.mean() < 0.25
    summary = model.render_summary(photograph, finding, ["caption"])
    assert (summary == LESION_COLOUR).all(axis=2).sum() > 500


def test_analyse_real_photograph_is_steady_under_rotation_and_cropping(model):
    rgb = cv2.imread(require_real_data("lesions/images/ISIC_0000000.jpg"), cv2.IMREAD_COLOR_RGB)
    expected = resize_mask(analyse_photograph(model, rgb).mask, get_shape(rgb))
    for transform in (np.rot90, np.fliplr, lambda image: image[40:-30, 30:-60]):
        mask = analyse_photograph(model, transform(rgb)).mask
        reference = transform(expected)
        assert compute_jaccard(resize_mask(mask, reference.shape), reference) > 0.92


def test_analyse_blank_photograph_is_declined(model):
    with pytest.raises(InputDeclinedError, match="blank"):
        model.analyse(Photograph(np.full((*SHAPE, 3), 128, np.uint8), SHAPE))


def test_outline_lesion_empty_field_is_declined(model):
    with pytest.raises(InputDeclinedError, match="blank"):
        model.segmenter.outline_lesion(np.zeros((*SHAPE, 3), np.uint8), np.zeros(SHAPE, bool))


def test_outline_lesion_mismatched_field_raises(model):
    with pytest.raises(ValueError, match=r"rgb has shape \(768, 1024, 3\)"):
        model.segmenter.outline_lesion(np.zeros((*SHAPE, 3), np.uint8), np.ones((10, 10), bool))


def test_lesion_model_vessel_bundle_raises():
    with pytest.raises(InvalidBundleError, match="not a lesion model"):
        LesionModel(ModelBundle.load_shipped("vessels"))
