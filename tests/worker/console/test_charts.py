import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worker.analyses.strata import STRATA
from worker.console.charts import BAR_CHART_HEIGHT, build_bar_chart, build_depth_profile_chart

LABELS = [0, 1, 1, 2, 0, 3, 4]
DESCRIPTIONS = [
    "-2 µm: Above the skin",
    "0 µm: Stratum corneum, 100%",
    "2 µm: Stratum corneum, 100%",
    "4 µm: Viable epidermis, 100%",
    "6 µm: Not classified",
    "8 µm: Dermal-epidermal junction, 100%",
    "10 µm: Papillary dermis, 100%",
]


@pytest.mark.parametrize("direction", [1, -1])
def test_depth_profile_either_direction_starts_at_skin_surface(direction):
    labels = np.array(LABELS[::direction])
    sections = {
        "origin": "skin surface",
        "depths_um": [50 + 2.0 * index for index in range(len(labels))],
        "labels": labels[:, None, None].tolist(),
        "probabilities": np.eye(4)[labels - 1].tolist(),
    }
    chart = build_depth_profile_chart(sections, STRATA.results.segments)
    bands = chart.bands[::direction]
    assert [band.description for band in bands] == DESCRIPTIONS
    assert [band.top for band in bands] == sorted(band.top for band in bands)
    assert chart.ticks[0] == (bands[1].centre, "0")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.none() | st.just(0) | st.floats(0.001, 1e7), min_size=1))
def test_bar_chart_any_values_stay_within_axis(values):
    chart = build_bar_chart(values, str)
    assert all(0 <= height <= BAR_CHART_HEIGHT for height, _ in chart.bars)
    assert chart.ticks[-1][0] == pytest.approx(BAR_CHART_HEIGHT)


def test_depth_profile_recorded_depth_offsets_axis():
    labels = np.array([1, 2, 2, 3, 4])
    chart = build_depth_profile_chart(
        {
            "origin": "skin surface",
            "first_section_depth_um": 14,
            "depths_um": [14, 18, 22, 26, 30],
            "labels": labels[:, None, None].tolist(),
            "probabilities": np.eye(4)[labels - 1].tolist(),
        },
        STRATA.results.segments,
    )
    assert chart.bands[0].description == "14 µm: Stratum corneum, 100%"
    assert all(14 <= float(text) <= 30 for _, text in chart.ticks)
    assert chart.ticks[-1] == (chart.bands[-1].centre, "30")
