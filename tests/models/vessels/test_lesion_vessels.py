"""The share, pattern and distribution of a lesion's vessels, on constructed label maps."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from models.dermoscopy.image_ops import mask_to_uint8, resize_mask
from models.measurement import format_measurement
from models.vessels.lesion_vessels import (
    AtypicalVessels,
    VesselDistribution,
    VesselPattern,
    classify_pattern,
    describe_lesion_vessels,
)
from models.vessels.measurements import build_lesion_classifications, build_lesion_measurements
from models.vessels.segmentation import VesselSegmentation
from models.vessels.shapes import VesselShape

ROWS, COLUMNS = np.indices((300, 400))
RADIUS = np.hypot(ROWS - 150, COLUMNS - 200)
LESION = RADIUS < 120
LATTICE = (ROWS % 10 < 3) & (COLUMNS % 10 < 3)
"""Covers 9% of any region."""
CLUSTER = np.hypot(ROWS - 150, COLUMNS - 270) < 45


def build_segmentation(mask, shape=VesselShape.DOTTED, skin=None):
    skin = np.ones_like(mask) if skin is None else skin
    return VesselSegmentation(mask_to_uint8(mask), skin, mask * np.uint8(shape.label))


@pytest.mark.parametrize("lesion_shape", [(300, 400), (1500, 2000), (150, 200)])
def test_describe_lesion_vessels_separates_shares_at_any_mask_resolution(lesion_shape):
    segmentation = build_segmentation(LATTICE & (LESION | (ROWS >= 150)))
    actual = describe_lesion_vessels(segmentation, resize_mask(LESION, lesion_shape))
    assert actual.lesion_share_percent == approx(9, rel=0.02)
    assert actual.surrounding_share_percent == approx(4.5, rel=0.03)


def test_describe_lesion_vessels_ignores_vessels_outside_lesion():
    actual = describe_lesion_vessels(build_segmentation(LATTICE & ~LESION), LESION)
    assert (actual.pattern, actual.distribution) == (VesselPattern.NONE, None)
    classes = {item.key: item.value for item in build_lesion_classifications(actual, True)}
    assert classes == {"vessel_pattern": "none", "atypical_vessels": "does-not-fit"}
    assert format_measurement(next(build_lesion_measurements(actual))) == "0 %, none detected"


def test_describe_lesion_vessels_excludes_frame_from_surrounding_skin():
    skin = RADIUS < 145
    actual = describe_lesion_vessels(build_segmentation(LATTICE & skin, skin=skin), LESION)
    assert actual.surrounding_share_percent == approx(9, rel=0.05)


def test_describe_lesion_vessels_lesion_filling_field_has_no_surrounding_share():
    actual = describe_lesion_vessels(build_segmentation(LATTICE), np.ones_like(LESION))
    measurements = {
        item.key: format_measurement(item) for item in build_lesion_measurements(actual)
    }
    assert measurements == {
        "lesion_vessel_share_percent": "9 %",
        "surrounding_vessel_share_percent": "not visible",
    }


@pytest.mark.parametrize("lesion", [LESION, np.zeros_like(LESION)], ids=["hidden", "empty"])
def test_describe_lesion_vessels_invisible_lesion_is_uncertain(lesion):
    segmentation = build_segmentation(np.zeros_like(LESION), skin=COLUMNS < 150)
    actual = describe_lesion_vessels(segmentation, lesion)
    assert (actual.lesion_share_percent, actual.pattern) == (None, VesselPattern.UNCERTAIN)
    assert actual.atypical_vessels is AtypicalVessels.UNCERTAIN


def test_describe_lesion_vessels_without_shape_classes_gives_shares_only():
    actual = describe_lesion_vessels(
        replace(build_segmentation(LATTICE), shape_labels=None), LESION
    )
    assert actual.lesion_share_percent == approx(9, rel=0.02)
    assert (actual.pattern, actual.distribution, actual.atypical_vessels) == (None, None, None)


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        (LESION, VesselDistribution.REGULAR),
        (RADIUS < 55, VesselDistribution.CENTRAL),
        (RADIUS > 90, VesselDistribution.PERIPHERAL),
        (CLUSTER, VesselDistribution.CLUSTERED),
        ((RADIUS > 90) & (COLUMNS > 260), VesselDistribution.CLUSTERED),
    ],
)
def test_describe_lesion_vessels_names_distribution(region, expected):
    actual = describe_lesion_vessels(build_segmentation(LATTICE & region), LESION)
    assert actual.distribution is expected


@pytest.mark.parametrize(
    ("shape", "region", "expected"),
    [
        (VesselShape.DOTTED, CLUSTER, AtypicalVessels.FITS),
        (VesselShape.LINEAR, CLUSTER, AtypicalVessels.FITS),
        (VesselShape.DOTTED, LESION, AtypicalVessels.DOES_NOT_FIT),
        (VesselShape.LOOPED, CLUSTER, AtypicalVessels.DOES_NOT_FIT),
        (VesselShape.BRANCHING, CLUSTER, AtypicalVessels.DOES_NOT_FIT),
    ],
)
def test_describe_lesion_vessels_compares_with_atypical_description(shape, region, expected):
    actual = describe_lesion_vessels(build_segmentation(LATTICE & region, shape), LESION)
    assert actual.atypical_vessels is expected


@pytest.mark.parametrize(
    ("areas_px", "share_percent", "expected"),
    [
        ((900, 100, 0, 0), 2, VesselPattern.DOTTED),
        ((100, 800, 0, 100), 2, VesselPattern.LINEAR),
        ((0, 200, 800, 0), 2, VesselPattern.LINEAR),
        ((0, 400, 0, 600), 2, VesselPattern.BRANCHING),
        ((500, 400, 100, 0), 2, VesselPattern.POLYMORPHOUS),
        ((0, 0, 500, 500), 2, VesselPattern.POLYMORPHOUS),
        ((40, 0, 0, 0), 2, VesselPattern.UNCERTAIN),
        ((40, 0, 0, 0), 0.05, VesselPattern.NONE),
    ],
)
def test_classify_pattern_follows_shape_areas(areas_px, share_percent, expected):
    shape_areas_px = dict(zip(VesselShape, areas_px, strict=True))
    assert classify_pattern(shape_areas_px, share_percent) is expected
