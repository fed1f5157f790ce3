import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from models.strata.training.sparse_logistic import fit_one_vs_rest


@pytest.mark.parametrize("c", [1.0, 100.0])
def test_fit_one_vs_rest_l1_penalty_reaches_scikit_learn_objective(c):
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=600)
    samples = rng.poisson(rng.uniform(8, 11, (4, 80))[classes]).astype(np.float32)
    samples /= np.linalg.norm(samples, axis=1, keepdims=True)
    fitted = fit_one_vs_rest(samples, classes, 4, c)

    def compute_objective(weights, bias, positive):
        margins = np.where(positive, 1, -1) * (samples @ weights + bias)
        return np.abs(weights).sum() + c * np.logaddexp(0, -margins).sum()

    for k in range(4):
        reference = LogisticRegression(alpha=1 / c, l1_ratio=1, solver="newton-cd-gram")
        reference.fit(samples, classes == k)
        expected = compute_objective(reference.coef_[0], reference.intercept_[0], classes == k)
        assert (
            compute_objective(fitted.weights[k], fitted.bias[k], classes == k) <= 1.005 * expected
        )
    assert (fitted.weights == 0).any()
