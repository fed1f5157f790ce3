import numpy as np
import pytest

from models.lesion.inference import predict_views
from models.lesion.postprocessing import build_outline
from models.lesion.types import LesionStatus

FIELD = np.ones((300, 400), bool)


def draw_disc(x, y, radius):
    rows, columns = np.indices(FIELD.shape)
    return (np.hypot(columns - x, rows - y) < radius).astype(np.float32)


LESION = draw_disc(150, 150, 60)


@pytest.mark.parametrize(
    ("probability", "expected"),
    [
        (LESION, LesionStatus.OUTLINED),
        (0.1 * LESION, LesionStatus.NONE),
        (draw_disc(150, 150, 2), LesionStatus.NONE),
        (0.6 * LESION, LesionStatus.NONE),
        (0.6 * LESION + 0.3 * draw_disc(150, 150, 20), LesionStatus.UNSURE),
        (draw_disc(20, 150, 60), LesionStatus.CUT_OFF),
        (0.6 * draw_disc(20, 150, 60) + 0.3 * draw_disc(20, 150, 20), LesionStatus.UNSURE),
        (LESION + draw_disc(320, 150, 40), LesionStatus.SEVERAL),
    ],
)
def test_build_outline_probability_map_gives_status(probability, expected):
    outline = build_outline((probability, probability), FIELD, min_confidence=0.5)
    assert outline.status is expected
    assert np.array_equal(outline.mask, (probability > 0.5) & (expected is not LesionStatus.NONE))


def test_build_outline_disagreeing_views_are_unsure():
    outline = build_outline((LESION, draw_disc(150, 150, 30)), FIELD, min_confidence=0.5)
    assert outline.status is LesionStatus.UNSURE
    assert outline.confidence == pytest.approx(0.25, abs=0.01)


def test_build_outline_holes_are_filled_and_small_or_weak_regions_discarded():
    probability = LESION - draw_disc(150, 150, 20) + draw_disc(320, 150, 10)
    probability += 0.6 * draw_disc(320, 240, 40)
    outline = build_outline((probability, probability), FIELD, min_confidence=0.5)
    assert outline.status is LesionStatus.OUTLINED
    assert np.array_equal(outline.mask, LESION > 0)


def test_build_outline_lesion_at_round_field_stop_is_cut_off():
    field = draw_disc(200, 150, 100)
    outline = build_outline((LESION * field, LESION * field), field > 0, min_confidence=0.5)
    assert outline.status is LesionStatus.CUT_OFF


@pytest.mark.parametrize("centre", [(120, 90), (280, 200), (70, 150)])
def test_predict_views_both_views_align_with_the_photograph(centre):
    field = draw_disc(200, 150, 145) > 0
    expected = (draw_disc(*centre, 30) > 0) & field
    rgb = np.dstack([np.uint8(255) * expected] * 3)
    for view in predict_views(lambda images: 10 * (images[:, :1] - 0.5), rgb, field):
        assert np.count_nonzero((view > 0.5) ^ expected) < 0.03 * expected.sum()
        assert not view[~field].any()
