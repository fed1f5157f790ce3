"""A multi-label perceptron with one hidden layer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.strata.inference.linear import Linear


@dataclass(frozen=True)
class Network:
    """Maps inputs of shape (samples, features) to logits of shape (samples, outputs)."""

    hidden: Linear
    output: Linear

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.output(np.tanh(self.hidden(inputs)))


def sigmoid(logits: NDArray[np.floating]) -> NDArray[np.float32]:
    """Convert logits to probabilities, without overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
