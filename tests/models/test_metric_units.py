import pytest

from models.bundle import SHIPPED_DIRECTORY, read_card
from models.metric_units import MetricUnit, get_metric_unit


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("accuracy", MetricUnit.FRACTION),
        ("patch_sensitivity_min", MetricUnit.FRACTION),
        ("dej_error_sd_um", MetricUnit.MICROMETRE),
        ("dice", MetricUnit.NUMBER),
        ("unlisted_metric", MetricUnit.NUMBER),
    ],
)
def test_get_metric_unit_key_gives_declared_unit(key, expected):
    assert get_metric_unit(key) is expected


def test_get_metric_unit_shipped_strata_card_has_only_correlations_without_unit():
    keys = read_card(SHIPPED_DIRECTORY / "strata").evaluation.figures
    unitless = {key for key in keys if get_metric_unit(key) is MetricUnit.NUMBER}
    assert unitless == {"ve_correlation", "dej_correlation", "pd_correlation"}
