"""The paper's classifier: one-vs-rest logistic regression with an L1 penalty.

The objective is liblinear's, but for an intercept free of penalty. Liblinear would need 11 GB for
the paper's data. This solver does not copy the samples, and takes Newton steps on the few
weights that are not zero or that violate the optimality condition (Yuan, Ho and Lin 2012).
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from models.strata.features.encoder import ROTATION_COUNT
from models.strata.inference.linear import Linear
from models.strata.stratum import Stratum

_MAX_STEPS = 60
_TOLERANCE = 1e-4
"""The solver stops when a step lowers the objective by less than this fraction."""
_MIN_WORKING_SET_SIZE = 200
"""The working set is this many weights, plus 1.25 times the number of non-zero ones."""
_MIN_CURVATURE = 2e-3
"""Samples below this fraction of the highest curvature are left out of the Hessian."""
_BLOCK_ROWS = 2048
_SWEEP_COUNT = 100


def fit_paper_classifier(
    histograms: NDArray[np.float32],
    strata: NDArray[np.integer],
    c: float,
    start: Linear | None = None,
) -> Linear:
    """Fit to (sections, rotations, words) and 0-based strata. Each rotation is a sample."""
    samples = histograms.reshape(-1, histograms.shape[-1])
    return fit_one_vs_rest(samples, strata.repeat(ROTATION_COUNT), len(Stratum), c, start)


def fit_one_vs_rest(
    samples: NDArray[np.float32],
    classes: NDArray[np.integer],
    class_count: int,
    c: float,
    start: Linear | None = None,
) -> Linear:
    """Minimise |weights| + c * (logistic loss) for each of the classes below `class_count`.

    Starting from the solution for a smaller `c` saves most of the steps.
    """
    if start is None:
        class_sizes = np.bincount(classes, minlength=class_count)
        prior = np.log((class_sizes + 0.5) / (len(classes) - class_sizes + 0.5)).astype(np.float32)
        start = Linear(np.zeros((class_count, samples.shape[1]), np.float32), prior)
    fits = (
        _fit_binary(samples, classes == k, 1 / c, start.weights[k], float(start.bias[k]))
        for k in range(class_count)
    )
    weights, bias = zip(*fits, strict=True)
    return Linear(np.array(weights, np.float32), np.array(bias, np.float32))


def _fit_binary(
    samples: NDArray[np.float32],
    is_positive: NDArray[np.bool_],
    penalty: float,
    start: NDArray[np.float32],
    bias: float,
) -> tuple[NDArray[np.float64], float]:
    def compute_objective(weights: NDArray[np.float64], logits: NDArray[np.float64]) -> float:
        loss = np.logaddexp(0, np.where(is_positive, -logits, logits)).sum()
        return float(loss + penalty * np.abs(weights).sum())

    weights, logits = start.astype(np.float64), (samples @ start).astype(np.float64) + bias
    value = compute_objective(weights, logits)
    for _ in range(_MAX_STEPS):
        step, bias_step = _compute_newton_step(samples, is_positive, weights, logits, penalty)
        change = samples @ step.astype(np.float32) + bias_step
        for step_size in 0.5 ** np.arange(20):
            if (
                new_value := compute_objective(
                    weights + step_size * step, logits + step_size * change
                )
            ) < value:
                break
        else:
            break
        weights, bias = weights + step_size * step, bias + step_size * bias_step
        logits += step_size * change
        improvement, value = value - new_value, new_value
        if improvement < _TOLERANCE * value:
            break
    return weights, bias


def _compute_newton_step(
    samples: NDArray[np.float32],
    is_positive: NDArray[np.bool_],
    weights: NDArray[np.float64],
    logits: NDArray[np.float64],
    penalty: float,
) -> tuple[NDArray[np.float64], float]:
    """Return the steps for the weights and the intercept, which centring decouples."""
    probabilities = (1 + np.tanh(logits / 2)) / 2
    residuals, curvatures = probabilities - is_positive, probabilities * (1 - probabilities) + 1e-12
    total = curvatures.sum()
    gradient, centre = (row.astype(np.float32) @ samples for row in (residuals, curvatures / total))
    gradient = gradient - residuals.sum() * centre

    excess = np.where(weights == 0, np.abs(gradient) - penalty, np.inf)
    working_set = np.argsort(-excess)[: _MIN_WORKING_SET_SIZE + 5 * np.count_nonzero(weights) // 4]
    working_set = np.sort(working_set[excess[working_set] > 0])
    hessian = np.zeros((len(working_set), len(working_set)), np.float32)
    rows = np.flatnonzero(curvatures >= _MIN_CURVATURE * curvatures.max())
    for block in np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS)):
        scaled = samples[block].take(working_set, axis=1) - centre[working_set]
        scaled *= np.sqrt(curvatures[block, None], dtype=np.float32)
        hessian += scaled.T @ scaled

    new_weights, step = weights[working_set], np.zeros_like(weights)
    _descend_coordinates(hessian, gradient[working_set].astype(np.float32), new_weights, penalty)
    step[working_set] = new_weights - weights[working_set]
    return step, float(-residuals.sum() / total - centre @ step)


@njit(nogil=True, cache=True)
def _descend_coordinates(
    hessian: NDArray[np.float32],
    gradient: NDArray[np.float32],
    weights: NDArray[np.float64],
    penalty: float,
) -> None:
    """Minimise the quadratic and the penalty, one weight at a time, in a shuffled order."""
    count, state = len(weights), 1
    for _ in range(_SWEEP_COUNT * count):
        state = state * 48271 % 2147483647
        j = state % count
        row = hessian[j]
        curvature = row[j] + 1e-12
        target = weights[j] - gradient[j] / curvature
        shrunk = max(target - penalty / curvature, 0.0) + min(target + penalty / curvature, 0.0)
        change, weights[j] = np.float32(shrunk - weights[j]), shrunk
        if change != 0:
            for i in range(count):
                gradient[i] += change * row[i]
