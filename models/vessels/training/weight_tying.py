"""Weight tying that makes the compact network equivariant to flips and 90° rotations.

Each of the eight symmetries of the square rotates a kernel and permutes channels. Weights in one
orbit are kept equal. The network remains a plain stack of convolutions, at no extra inference cost.
"""

import torch
from torch import Tensor, nn

from models.vessels.training.networks import CompactNet

_SYMMETRIES = [(rotations, flip) for flip in (False, True) for rotations in range(4)]
_BLOCK_SIZE = 16
"""Each block of hidden channels has 4 invariant, 4 axial and 8 regular-representation ones."""


class WeightTying:
    """Averages weights and gradients over their orbits."""

    def __init__(self, network: nn.Module) -> None:
        """Compute the orbits. Only a CompactNet is tied."""
        state = network.state_dict(keep_vars=True) if isinstance(network, CompactNet) else {}
        weights = {name: tensor for name, tensor in state.items() if tensor.ndim}
        parameters = {name: tensor for name, tensor in weights.items() if tensor.requires_grad}
        self._weights, self._parameters = list(weights.values()), list(parameters.values())
        if state:
            self._weight_orbits = _compute_orbits(weights)
            self._parameter_orbits = _compute_orbits(parameters)

    def tie_weights(self) -> None:
        """Replace each weight by the mean of its orbit."""
        if self._weights:
            _average_orbits(self._weights, *self._weight_orbits)

    def tie_gradients(self) -> None:
        """Replace each gradient by the mean of its orbit."""
        if gradients := [p.grad for p in self._parameters if p.grad is not None]:
            _average_orbits(gradients, *self._parameter_orbits)


def _compute_orbits(tensors: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the orbit index of each element of the concatenated `tensors`, and the orbit sizes."""
    parts, offset = [], 0
    for name, tensor in tensors.items():
        indices = torch.arange(tensor.numel()).view(tensor.shape)
        images = [_transform_indices(indices, name.startswith("head"), *s) for s in _SYMMETRIES]
        parts.append(torch.stack(images).amin(0).flatten().to(tensor.device) + offset)
        offset += tensor.numel()
    _, orbits, sizes = torch.cat(parts).unique(return_inverse=True, return_counts=True)
    return orbits, sizes


@torch.no_grad()
def _average_orbits(tensors: list[Tensor], orbits: Tensor, sizes: Tensor) -> None:
    values = torch.cat([tensor.flatten() for tensor in tensors])
    means = values.new_zeros(len(sizes)).index_add_(0, orbits, values) / sizes
    parts = means.index_select(0, orbits).split([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view(tensor.shape))


def _transform_indices(indices: Tensor, is_head: bool, rotations: int, flip: bool) -> Tensor:
    # The head's four channels are the corners of a 2x2 block of pixels.
    corners = _transform_grid(torch.arange(4).view(2, 2), rotations, flip).flatten()
    indices = indices[
        corners if is_head else _get_channel_permutation(len(indices), rotations, flip)
    ]
    if indices.ndim == 1:
        return indices
    return _transform_grid(
        indices[:, _get_channel_permutation(indices.shape[1], rotations, flip)], rotations, flip
    )


def _get_channel_permutation(count: int, rotations: int, flip: bool) -> Tensor:
    if count < _BLOCK_SIZE:  # input channels and shape classes are invariant
        return torch.arange(count)
    # The symmetries act freely on the eight offsets (±1, ±2) and (±2, ±1).
    rows, columns = torch.tensor([0, 1, 3, 4, 4, 3, 1, 0]), torch.tensor([3, 4, 4, 3, 1, 0, 0, 1])
    grid = torch.zeros(5, 5, dtype=torch.long)
    grid[rows, columns] = torch.arange(8)
    permutation = _transform_grid(grid, rotations, flip)[rows, columns]
    block = torch.cat([torch.arange(4), 4 + permutation[:4] % 4, 8 + permutation])
    return (torch.arange(0, count, _BLOCK_SIZE)[:, None] + block).flatten()


def _transform_grid(grid: Tensor, rotations: int, flip: bool) -> Tensor:
    return torch.rot90(grid.flip(-1) if flip else grid, rotations, (-2, -1))
