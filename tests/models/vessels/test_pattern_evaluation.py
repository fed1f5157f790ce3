"""Shapes and patterns from the shipped network, and their evaluation against labels."""

import numpy as np
import pytest

from models.dermoscopy.image_ops import get_shape
from models.errors import DermnodeError
from models.images import Photograph
from models.vessels.lesion_vessels import VesselPattern
from models.vessels.pattern_evaluation import LabelledLesion, evaluate_patterns, read_pattern_labels
from models.vessels.segmentation import count_shapes
from models.vessels.shapes import VesselShape
from models.vessels.synthesis.compositing import apply_absorption, to_uint8
from models.vessels.synthesis.patterns import DrawnPattern, draw_layer, generate_noise

SHAPE = (400, 400)
LESION = np.ones(SHAPE, bool)


def draw_photograph(*patterns):
    """Draw `patterns` on plain skin, with pixels of 15 µm."""
    rng = np.random.default_rng(3)
    skin = np.full((*SHAPE, 3), (220, 180, 165), np.float32)
    texture = 0.03 * generate_noise(rng, SHAPE, 60) + 0.02 * generate_noise(rng, SHAPE, 2)
    skin = apply_absorption(skin, texture, (0.6, 1, 1.3))
    for pattern in patterns:
        skin = apply_absorption(skin, 0.3 * draw_layer(rng, pattern, SHAPE).density, (0.2, 1, 0.75))
    return Photograph(to_uint8(skin), get_shape(skin), pixel_um=15)


@pytest.mark.parametrize(
    ("pattern", "expected", "min_fraction"),
    [
        (DrawnPattern.DOTTED, VesselShape.DOTTED, 0.8),
        (DrawnPattern.COMMA, VesselShape.LINEAR, 0.8),
        (DrawnPattern.HAIRPIN, VesselShape.LOOPED, 0.5),  # the weakest class: see docs/vessels.md
        (DrawnPattern.ARBORIZING, VesselShape.BRANCHING, 0.8),
    ],
)
def test_segment_drawn_pattern_labels_vessels_with_its_shape(
    model, pattern, expected, min_fraction
):
    segmentation = model.segmenter.segment(draw_photograph(pattern).rgb)
    assert np.array_equal(segmentation.shape_labels > 0, segmentation.mask)
    assert (
        count_shapes(segmentation.shape_labels)[expected] > min_fraction * segmentation.mask.sum()
    )


def test_evaluate_patterns_counts_wrong_and_declined_as_disagreement(model):
    dotted = draw_photograph(DrawnPattern.DOTTED)
    blank = Photograph(np.zeros((*SHAPE, 3), np.uint8), SHAPE)
    evaluation = evaluate_patterns(
        model,
        [
            LabelledLesion(dotted, LESION, VesselPattern.DOTTED, "a"),
            LabelledLesion(dotted, LESION, VesselPattern.BRANCHING, "a"),
            LabelledLesion(draw_photograph(), LESION, VesselPattern.NONE, "b"),
            LabelledLesion(blank, LESION, VesselPattern.NONE, "c"),
        ],
    )
    assert (evaluation.subjects, evaluation.samples) == (3, 4)
    assert evaluation.figures == {
        "pattern_agreement": 0.5,
        "pattern_uncertain": 0.25,
        "pattern_recall_branching": 0,
        "pattern_recall_dotted": 1,
        "pattern_recall_none": 0.5,
    }


def test_read_pattern_labels_ignores_case_and_byte_order_mark(tmp_path):
    (table := tmp_path / "labels.csv").write_text("image,pattern\na.jpg, Dotted\n", "utf-8-sig")
    assert read_pattern_labels(table) == {"a.jpg": VesselPattern.DOTTED}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,label\na,none\n", "no column pattern"),
        ("image,pattern\na,arborizing\n", "line 2: pattern is 'arborizing'"),
        ("image,pattern\na,uncertain\n", "line 2: pattern is 'uncertain'"),
        ("image,pattern\na\n", "line 2: pattern is ''"),
        ("image,pattern\na,none\na,dotted\n", "line 3: image repeats"),
    ],
)
def test_read_pattern_labels_invalid_table_raises_with_line(tmp_path, text, message):
    (table := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(DermnodeError, match=message):
        read_pattern_labels(table)
