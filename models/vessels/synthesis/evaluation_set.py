"""The fixed test set: vessels drawn over photographs outside training and validation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from models.dermoscopy.image_ops import compress_jpeg
from models.vessels.synthesis.backgrounds import read_image
from models.vessels.synthesis.compositing import composite_vessels
from models.vessels.training.dataset import AnnotatedPhotograph


def generate_evaluation_set(paths: Sequence[Path]) -> Iterator[AnnotatedPhotograph]:
    """Yield one example for each path, seeded by its file name.

    A photograph's real vessels are not in the mask, so they count as false positives.
    """
    for path in paths:
        rgb, mask = composite_vessels(
            np.random.default_rng(list(path.stem.encode())), read_image(path)
        )
        yield AnnotatedPhotograph(compress_jpeg(rgb, 92), mask, subject=path.stem)
