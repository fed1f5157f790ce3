"""The affine layer of the networks and of the paper's classifier."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Linear:
    """An affine map along the last axis."""

    weights: NDArray[np.float32]
    """(outputs, inputs)."""
    bias: NDArray[np.float32]

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return inputs @ self.weights.T + self.bias
