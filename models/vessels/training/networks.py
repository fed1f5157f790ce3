"""The U-Nets. Each maps (batch, channels, rows, columns) features to a tuple of logits.

Attribute names are the names of ONNX initialisers in stored bundles.
"""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.vessels.architecture import Architecture
from models.vessels.shapes import VesselShape


def build_network(
    architecture: Architecture, in_channels: int, classifies_shapes: bool = False
) -> nn.Module:
    """Return a randomly initialised network. The paper's cannot classify shapes."""
    match architecture:
        case Architecture.PAPER:
            return PaperNet(in_channels)
        case Architecture.COMPACT:
            return CompactNet(in_channels, (32, 48, 80, 80), (0, 0, 0, 0), classifies_shapes)
        case Architecture.RESIDUAL:
            return CompactNet(in_channels, (32, 48, 80, 80), (0, 1, 1, 3), classifies_shapes)


class PaperNet(nn.Module):
    """Jaworek-Korjakowska's 64-1024 U-Net, padded so that the output has the input's size."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        widths = (64, 128, 256, 512, 1024)
        decoder_widths = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(
            _build_double_convolution(*pair) for pair in pairwise((in_channels, *widths))
        )
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(*pair, 2, stride=2) for pair in decoder_widths
        )
        self.up = nn.ModuleList(_build_double_convolution(*pair) for pair in decoder_widths)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return logits of shape (batch, 1, rows, columns)."""
        skips: list[Tensor] = []
        for level in self.down:
            skips.append(level(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            x = level(torch.cat([skips.pop(), enlarge(x)], 1))
        classes: Tensor = self.head(x)
        # The softmax of two classes is the sigmoid of their difference.
        return (classes[:, 1:] - classes[:, :1],)


class CompactNet(nn.Module):
    """A U-Net with a stride-2 stem and a pixel-shuffle head.

    `widths` and `residual_counts` have one entry for each of the strides 2, 4, 8 and 16.
    """

    def __init__(
        self,
        in_channels: int,
        widths: tuple[int, ...],
        residual_counts: tuple[int, ...],
        classifies_shapes: bool,
    ) -> None:
        super().__init__()
        entries: list[list[nn.Module]] = [[_build_convolution_block(in_channels, widths[0], 4, 2)]]
        entries += [[nn.MaxPool2d(2), _build_convolution_block(*pair)] for pair in pairwise(widths)]
        self.down = nn.ModuleList(
            nn.Sequential(
                *entry,
                _build_convolution_block(width, width),
                *(_ResidualBlock(width) for _ in range(count)),
            )
            for entry, width, count in zip(entries, widths, residual_counts, strict=True)
        )
        decoder_widths = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(nn.Conv2d(*pair, 1, bias=False) for pair in decoder_widths)
        self.up = nn.ModuleList(_build_convolution_block(w, w) for _, w in decoder_widths)
        self.head = nn.Conv2d(widths[0], 4, 3, padding=1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, -3)
        self.shape_branch = _ShapeBranch(widths[1], widths[2]) if classifies_shapes else None
        self._frozen_modules: list[nn.Module] = []

    def freeze_segmentation(self) -> None:
        """Exclude everything but the shape branch from training, so that masks do not change."""
        self._frozen_modules = [self.down, self.narrow, self.up, self.head]
        for module in self._frozen_modules:
            module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. Frozen batch norms keep their running statistics."""
        super().train(mode)
        for module in self._frozen_modules:
            module.eval()
        return self

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return vessel logits of shape (batch, 1, rows, columns).

        With a shape branch, shape logits of (batch, 4, rows / 4, columns / 4) follow.
        """
        skips, decoded = [], []
        for level in self.down:
            x = level(x)
            skips.append(x)
        bottleneck = skips.pop()
        for narrow, level in zip(self.narrow, self.up, strict=True):
            x = level(skips.pop() + functional.interpolate(narrow(x), scale_factor=2))
            decoded.append(x)
        logits = functional.pixel_shuffle(self.head(x), 2)
        if self.shape_branch is None:
            return (logits,)
        return logits, self.shape_branch(decoded[1], decoded[0], bottleneck)


class _ShapeBranch(nn.Module):
    """Classifies shapes from the features at strides 4 (`fine`), 8 (`coarse`) and 16."""

    def __init__(self, fine_width: int, width: int) -> None:
        super().__init__()
        self.context = nn.Sequential(*(_build_convolution_block(width, width) for _ in range(2)))
        self.merge = _build_convolution_block(width, width)
        self.fine_head = nn.Conv2d(fine_width, len(VesselShape), 1)
        self.coarse_head = nn.Conv2d(width, len(VesselShape), 1)

    def forward(self, fine: Tensor, coarse: Tensor, bottleneck: Tensor) -> Tensor:
        context = self.context(bottleneck + functional.max_pool2d(coarse, 2))
        merged = self.merge(coarse + functional.interpolate(context, scale_factor=2))
        upsampled = functional.interpolate(self.coarse_head(merged), scale_factor=2)
        logits: Tensor = upsampled + self.fine_head(fine)
        return logits


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        # The block starts as the identity, so a trained compact network can initialise the rest.
        nn.init.zeros_(self.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x + self.norm(self.convolution(x)))


def _build_double_convolution(in_channels: int, out_channels: int) -> nn.Sequential:
    first, second = (
        nn.Conv2d(count, out_channels, 3, padding=1) for count in (in_channels, out_channels)
    )
    for convolution in (first, second):
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


def _build_convolution_block(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )
