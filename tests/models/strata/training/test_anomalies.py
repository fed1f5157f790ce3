import numpy as np
import pytest

from models.strata.features.depth_profile import DepthProfile
from models.strata.preprocessing import Layout
from models.strata.training.anomalies import AnomalyType, fit_thresholds, synthesise_anomaly


def build_index_profile(count, step_um):
    """The only feature is the section index, so a blend reveals its source depth."""
    numbers = np.arange(count)
    layout = Layout((count, 1, 1), numbers, numbers * step_um, np.array([500.0, 500.0]), ())
    return DepthProfile(layout, np.tile(numbers.astype(np.float32)[:, None, None], (1, 4, 1)), 0)


@pytest.mark.parametrize("anomaly_type", AnomalyType)
def test_synthesise_anomaly_any_annotation_blends_tissue_from_wrong_depth(anomaly_type):
    rng, anomaly_count = np.random.default_rng(0), 0
    for _ in range(300):
        count = rng.integers(2, 70)
        profile = build_index_profile(count, rng.uniform(1, 8))
        if plaque := synthesise_anomaly(
            profile, np.sort(rng.integers(count + 1, size=4)), anomaly_type, rng
        ):
            features, is_anomalous = plaque
            assert features.shape == profile.features.shape
            displacement = (features - profile.features)[is_anomalous, 0]
            assert (
                displacement > 0 if anomaly_type is AnomalyType.DERMIS_ABOVE else displacement < 0
            ).all()
            anomaly_count += is_anomalous.any()
    assert anomaly_count > 100


@pytest.mark.parametrize("stack_count", [3, 10, 200])
def test_fit_thresholds_any_stack_count_keeps_false_positive_rates(stack_count):
    rng = np.random.default_rng(0)
    noted, declined = np.transpose(
        [fit_thresholds(rng.normal(size=stack_count)) for _ in range(2000)]
    )
    test_scores = rng.normal(size=(50, 2000))
    assert np.mean(test_scores > noted) == pytest.approx(0.02, abs=0.008)
    assert np.mean(test_scores > declined) < 0.003
