"""Morphometry of shapes with known dimensions."""

import numpy as np
import pytest
from pytest import approx

from models.measurement import Unit, format_measurement
from models.vessels.measurements import build_area_measurements, build_shape_measurements
from models.vessels.morphometry import compute_morphometry

ROWS, COLUMNS = np.indices((240, 240))


def draw_dot(row, column, diameter):
    return np.hypot(ROWS - row, COLUMNS - column) <= diameter / 2


def draw_line(degrees, length, width, start=(120.2, 120.3)):
    """Draw a round-capped line, whose total length is `length + width`."""
    row_step, column_step = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    rows, columns = ROWS - start[0], COLUMNS - start[1]
    along = np.clip(rows * row_step + columns * column_step, 0, length)
    return np.hypot(rows - along * row_step, columns - along * column_step) <= width / 2


def draw_ring(radius, width):
    return np.abs(np.hypot(ROWS - 120, COLUMNS - 120) - radius) <= width / 2


@pytest.mark.parametrize("degrees", [0, 10, 22, 45, 67, 90, 135])
@pytest.mark.parametrize("width", [3, 6, 11])
def test_morphometry_straight_line_is_measured_at_any_angle(degrees, width):
    actual = compute_morphometry(draw_line(degrees, 100, width))
    assert (actual.count, actual.branch_points) == (1, 0)
    assert actual.length_px == approx(100 + width, rel=0.04)
    assert actual.mean_calibre_px == approx(width, abs=0.6)
    assert actual.max_calibre_px == approx(width, abs=1.1)
    assert actual.tortuosity == approx(1, abs=0.02)


@pytest.mark.parametrize("diameter", [1, 2, 4, 7, 12, 20])
def test_morphometry_disc_is_dot(diameter):
    actual = compute_morphometry(draw_dot(50, 50, diameter))
    assert (actual.count, actual.tortuosity) == (1, None)
    assert actual.mean_calibre_px == approx(diameter, abs=1)


def test_morphometry_semicircle_has_tortuosity_half_pi():
    actual = compute_morphometry(draw_ring(80, 5) & (ROWS >= 120))
    assert actual.tortuosity == approx(np.pi / 2, rel=0.03)
    assert actual.length_px == approx(80 * np.pi, rel=0.03)


def test_morphometry_closed_ring_has_length_and_no_junction():
    actual = compute_morphometry(draw_ring(50, 5))
    assert actual.length_px == approx(100 * np.pi, rel=0.03)
    assert (actual.count, actual.branch_points) == (1, 0)


@pytest.mark.parametrize("arms", [(0, 120, 240), (0, 90, 180), (10, 100, 190, 280), (0, 150, 210)])
def test_morphometry_star_has_one_branch_point(arms):
    actual = compute_morphometry(np.any([draw_line(degrees, 80, 6) for degrees in arms], axis=0))
    assert (actual.count, actual.branch_points) == (1, 1)
    assert actual.length_px == approx(len(arms) * 83, rel=0.05)


def test_morphometry_comb_has_one_branch_point_per_tooth():
    teeth = [draw_line(90, 50, 4, (40, column)) for column in (60, 100, 140, 180)]
    assert (
        compute_morphometry(np.any([draw_line(0, 200, 6, (40, 20)), *teeth], axis=0)).branch_points
        == 4
    )


def test_morphometry_short_spur_is_not_branch():
    assert compute_morphometry(draw_line(0, 100, 8) | draw_dot(116, 170, 5)).branch_points == 0


def test_morphometry_mean_calibre_is_weighted_by_length():
    actual = compute_morphometry(draw_line(0, 180, 3, (30, 20)) | draw_line(0, 50, 11, (90, 20)))
    assert actual.mean_calibre_px == approx((183 * 3 + 61 * 11) / 244, abs=0.3)
    assert actual.max_calibre_px == approx(11, abs=0.5)


@pytest.mark.parametrize("seed", range(20))
def test_morphometry_random_mask_gives_finite_values(seed):
    rng = np.random.default_rng(seed)
    actual = compute_morphometry(rng.random((40, 50)) < rng.uniform(0.02, 1))
    assert actual.count > 0
    assert 0 < actual.mean_calibre_px <= actual.max_calibre_px + 1e-6 < 60
    assert actual.tortuosity is None or actual.tortuosity >= 1 - 1e-9


def measure_mask(mask, source_px, pixel_um):
    shapes = build_shape_measurements(compute_morphometry(mask), source_px, pixel_um, reported=True)
    return {measurement.key: measurement for measurement in shapes}


def test_shape_measurements_count_connected_components():
    junction = draw_line(0, 60, 4) | draw_line(120, 60, 4) | draw_line(240, 60, 4)
    actual = measure_mask(
        junction | draw_dot(10, 10, 6) | draw_dot(10, 30, 6) | draw_line(0, 80, 4, (220, 20)),
        1,
        None,
    )
    assert (actual["vessel_count"].value, actual["branch_point_count"].value) == (4, 1)


def test_measurements_use_millimetres_only_with_pixel_size():
    mask = draw_line(0, 95, 5)
    scaled, unscaled = measure_mask(mask, 2, 10.0), measure_mask(mask, 2, None)
    assert scaled["vessel_length_mm"].value == approx(2, rel=0.02)
    assert scaled["mean_calibre_mm"].value == approx(0.1, rel=0.03)
    assert unscaled["vessel_length_px"].value == approx(200, rel=0.02)
    assert all(measurement.unit is not Unit.MILLIMETRE for measurement in unscaled.values())
    assert [format_measurement(m) for m in build_area_measurements(500, 20_000, 10.0)] == [
        "0.05 mm²",
        "2.5 %",
    ]
    assert [format_measurement(m) for m in build_area_measurements(500, 20_000, None)] == [
        "500 px",
        "2.5 %",
    ]


def test_measurements_empty_mask_reads_none_detected():
    empty = [
        *build_area_measurements(0, 100, None),
        *measure_mask(np.zeros((9, 9), bool), 1, None).values(),
    ]
    assert all("none detected" in format_measurement(measurement) for measurement in empty)
