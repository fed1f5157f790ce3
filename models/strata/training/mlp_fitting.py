"""Fitting and averaging of networks.

scikit-learn's MLPClassifier accepts neither soft nor missing targets, and both are needed here.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from models.strata.inference.linear import Linear
from models.strata.inference.mlp import Network, sigmoid

_HIDDEN_UNITS = 32
_L2_PENALTY = 10.0
_MAX_ITERATIONS = 200


def fit_network(
    inputs: NDArray[np.float32], targets: NDArray[np.float32], rng: np.random.Generator
) -> Network:
    """Minimise the cross-entropy by L-BFGS. `targets` are probabilities, or NaN if unknown."""
    is_known, targets = ~np.isnan(targets), np.nan_to_num(targets)
    shapes = ((_HIDDEN_UNITS, inputs.shape[1]), (targets.shape[1], _HIDDEN_UNITS))
    ends = np.cumsum([np.prod(shapes[0]), np.prod(shapes[1]), _HIDDEN_UNITS])

    def build_network(parameters: NDArray[np.float64]) -> Network:
        hidden, output, hidden_bias, output_bias = np.split(parameters.astype(np.float32), ends)
        return Network(
            Linear(hidden.reshape(shapes[0]), hidden_bias),
            Linear(output.reshape(shapes[1]), output_bias),
        )

    def compute_loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        network, weights = build_network(parameters), parameters[: ends[1]]
        hidden = np.tanh(network.hidden(inputs))
        logits = network.output(hidden)
        losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - targets * logits
        errors = (sigmoid(logits) - targets) * is_known
        deltas = errors @ network.output.weights * (1 - hidden**2)
        parts = (deltas.T @ inputs, errors.T @ hidden, deltas.sum(axis=0), errors.sum(axis=0))
        gradient = np.concatenate([part.ravel() for part in parts], dtype=np.float64)
        gradient[: ends[1]] += _L2_PENALTY * weights
        loss = (losses * is_known).sum(dtype=np.float64)
        return float(loss + _L2_PENALTY / 2 * weights @ weights), gradient

    initial = np.zeros(ends[-1] + targets.shape[1])
    initial[: ends[0]] = rng.normal(0, 0.5 / np.sqrt(inputs.var(axis=0).sum() + 1e-9), ends[0])
    initial[ends[0] : ends[1]] = rng.normal(0, 0.3, ends[1] - ends[0])
    options = {"maxiter": _MAX_ITERATIONS}
    return build_network(
        minimize(compute_loss, initial, jac=True, method="L-BFGS-B", options=options).x
    )


def average_networks(networks: Sequence[Network], scale: float = 1.0) -> Network:
    """Return one wider network whose logits are the mean of those of `networks`, times `scale`."""
    return Network(
        Linear(
            np.vstack([network.hidden.weights for network in networks]),
            np.hstack([network.hidden.bias for network in networks]),
        ),
        Linear(
            np.hstack([network.output.weights for network in networks]) * (scale / len(networks)),
            np.mean([network.output.bias for network in networks], axis=0) * scale,
        ),
    )
