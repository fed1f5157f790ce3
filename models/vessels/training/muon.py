"""Muon (Jordan et al. 2024): SGD with orthogonalised momentum.

`torch.optim.Muon` accepts only 2-D parameters and computes in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.03


class Muon(torch.optim.Optimizer):
    """An optimiser for convolution kernels, flattened to (out_channels, -1)."""

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update each kernel from its gradient."""
        for group in self.param_groups:
            for kernel in group["params"]:
                gradient = kernel.grad.flatten(1)
                momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(gradient))
                momentum.lerp_(gradient, 1 - _MOMENTUM)
                direction = _orthogonalise_matrix(gradient.lerp(momentum, _MOMENTUM))
                kernel.mul_(1 - group["lr"] * _WEIGHT_DECAY)
                kernel.sub_(direction.view(kernel.shape), alpha=group["lr"])


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values near 1."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
