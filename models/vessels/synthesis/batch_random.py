"""Random parameters for each patch of a batch, as tensors on the training device."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from models.vessels.synthesis.tensor_ops import resize_batch


class BatchRandom:
    """Samples tensors of shape (count, channels, 1, 1), determined by `rng` alone."""

    def __init__(self, rng: Generator, count: int, device: torch.device) -> None:
        self.rng = rng
        self.count = count
        self.device = device
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def to_tensor(self, values: ArrayLike) -> Tensor:
        """Copy `values`, of shape (count,) or (count, channels), to the device."""
        array = np.asarray(values, np.float32).reshape(self.count, -1, 1, 1)
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def sample_uniform(self, low: float, high: float, probability: float = 1) -> Tensor:
        """Sample from [low, high) with `probability`, and otherwise return 0."""
        is_applied = self.rng.random(self.count) < probability
        return self.to_tensor(self.rng.uniform(low, high, self.count) * is_applied)

    def sample_log_uniform(self, low: float, high: float, probability: float = 1) -> Tensor:
        """Sample log-uniformly from [low, high) with `probability`, and otherwise return 1."""
        return self.sample_uniform(np.log(low), np.log(high), probability).exp()

    def sample_normal(self, deviation: float, channels: int = 1) -> Tensor:
        """Sample from a normal distribution with mean 0."""
        return self.to_tensor(self.rng.normal(0, deviation, (self.count, channels)))

    def sample_bernoulli(self, probability: float) -> Tensor:
        """Sample 1.0 with `probability`, and otherwise 0.0."""
        return self.sample_uniform(1, 1, probability)

    def sample_white_noise(self, channels: int, side_px: int) -> Tensor:
        """Return standard normal noise of shape (count, channels, side_px, side_px)."""
        shape = (self.count, channels, side_px, side_px)
        return torch.randn(shape, generator=self._generator, device=self.device)

    def sample_smooth_noise(self, scale_px: int, side_px: int) -> Tensor:
        """Return noise of shape (count, 1, side_px, side_px), correlated over `scale_px`."""
        coarse = self.sample_white_noise(1, side_px // scale_px + 2)
        return resize_batch(coarse, side_px)
