import math

import cv2
import numpy as np
import pytest

from models.lesion.measurements import build_measurements
from models.lesion.morphometry import measure_lesion

SHAPE = (768, 1024)
BROWN = np.full((*SHAPE, 3), (120, 80, 60), np.uint8)


def draw_ellipse(semi_axes, angle=0):
    return cv2.ellipse(np.zeros(SHAPE, np.uint8), (500, 380), semi_axes, angle, 0, 360, 1, -1) > 0


def draw_polygon(points):
    return cv2.fillPoly(np.zeros(SHAPE, np.uint8), [np.round(points).astype(np.int32)], 1) > 0


@pytest.mark.parametrize("angle", [0, 30, 90, 125])
def test_measure_lesion_ellipse_matches_geometry(angle):
    result = measure_lesion(BROWN, draw_ellipse((300, 150), angle), SHAPE)
    assert result.area_px == pytest.approx(math.pi * 300 * 150, rel=0.01)
    assert result.longest_diameter.length_px == pytest.approx(600, rel=0.01)
    assert result.perpendicular_diameter.length_px == pytest.approx(300, rel=0.01)
    assert result.border_irregularity == pytest.approx(1.189, abs=0.01)
    assert result.shape_asymmetry < 0.03
    assert result.colour_asymmetry < 0.1


@pytest.mark.parametrize("radius", [20, 80, 350])
def test_measure_lesion_circle_of_any_size_has_irregularity_near_one(radius):
    result = measure_lesion(BROWN, draw_ellipse((radius, radius)), SHAPE)
    assert result.border_irregularity == pytest.approx(1, abs=0.06)


def test_measure_lesion_reduced_photograph_gives_source_coordinates():
    result = measure_lesion(BROWN, draw_ellipse((300, 100)), (3072, 4096))
    longest, perpendicular = result.longest_diameter, result.perpendicular_diameter
    assert result.area_px == pytest.approx(16 * math.pi * 300 * 100, rel=0.01)
    assert sorted([longest.start[0], longest.end[0]]) == pytest.approx([800, 3204], abs=6)
    assert sorted([perpendicular.start[1], perpendicular.end[1]]) == pytest.approx(
        [1120, 1924], abs=6
    )
    directions = [np.subtract(line.end, line.start) for line in (longest, perpendicular)]
    assert np.dot(*directions) == pytest.approx(0, abs=1e-3)


def test_measure_lesion_concave_outline_keeps_perpendicular_diameter_inside():
    mask = draw_ellipse((400, 150))
    mask[330:430, 250:] = False
    line = measure_lesion(BROWN, mask, SHAPE).perpendicular_diameter
    x, y = np.linspace(line.start, line.end, 50)[2:-2].astype(int).T
    assert mask[y, x].mean() > 0.95


def test_measure_lesion_scalene_triangle_has_shape_asymmetry_at_any_rotation_and_zoom():
    corners = np.array([[-200, -100], [260, -100], [-120, 180]])
    values = []
    for angle, zoom in ((0, 1), (0.7, 1), (2.1, 0.4)):
        cosine, sine = math.cos(angle), math.sin(angle)
        mask = draw_polygon(zoom * corners @ [[cosine, sine], [-sine, cosine]] + (500, 380))
        values.append(measure_lesion(BROWN, mask, SHAPE).shape_asymmetry)
    assert min(values) > 0.2
    assert np.ptp(values) < 0.02


def test_measure_lesion_dark_half_has_colour_asymmetry_but_dark_centre_has_none():
    mask = draw_ellipse((200, 200))
    dark_half, dark_centre = BROWN.copy(), BROWN.copy()
    dark_half[:, :500] = dark_centre[draw_ellipse((100, 100))] = 20
    assert measure_lesion(dark_half, mask, SHAPE).colour_asymmetry > 15
    assert measure_lesion(dark_centre, mask, SHAPE).colour_asymmetry < 1


def test_measure_lesion_surrounding_colour_does_not_change_colour_asymmetry():
    mask = draw_ellipse((200, 150))
    rgb = BROWN.copy()
    rgb[:, :500][~mask[:, :500]] = 255
    assert measure_lesion(rgb, mask, SHAPE).colour_asymmetry < 0.5


def test_build_measurements_known_scale_gives_millimetres():
    morphometry = measure_lesion(BROWN, draw_ellipse((300, 150)), SHAPE)
    measurements = build_measurements(morphometry, pixel_um=10, is_cut_off=False)
    assert {each.key: each.value for each in measurements} == pytest.approx(
        {
            "lesion_area_mm2": 14.1,
            "lesion_longest_diameter_mm": 6,
            "lesion_perpendicular_diameter_mm": 3,
            "lesion_border_irregularity_ratio": 1.19,
            "lesion_shape_asymmetry_percent": 0,
            "lesion_colour_asymmetry_percent": 0,
        },
        rel=0.01,
    )
    lengths_px = [math.dist(*each.line) for each in measurements if each.line]
    assert lengths_px == pytest.approx([600, 300], rel=0.01)
    assert all(len(each.name) <= 64 and each.name.isascii() for each in measurements)


def test_build_measurements_cut_off_gives_only_lower_bounds():
    morphometry = measure_lesion(BROWN, draw_ellipse((300, 150)), SHAPE)
    measurements = build_measurements(morphometry, pixel_um=None, is_cut_off=True)
    assert [each.key for each in measurements] == [
        "lesion_area_lower_bound_px",
        "lesion_longest_diameter_lower_bound_px",
    ]
