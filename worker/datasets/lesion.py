"""Loads the photographs of a manifest with their lesion masks."""

from pathlib import Path

import numpy as np

from models.errors import DermnodeError
from models.lesion.dataset import LesionExample
from models.progress import ProgressCallback, ignore_progress
from worker.datasets.labelled import LabelledDataset
from worker.datasets.masked_photographs import MaskedPhotograph, load_masked_photographs


def load_lesion_examples(
    file: Path, on_progress: ProgressCallback = ignore_progress
) -> LabelledDataset[LesionExample]:
    """Load the usable rows, with the masks in the column `lesion_mask`, or else `mask`.

    Raises DermnodeError if no row is usable, or if any is invalid.
    """
    return load_masked_photographs(file, _build_example, on_progress, "lesion_mask")


def _build_example(photograph: MaskedPhotograph) -> LesionExample:
    mask = photograph.mask
    if photograph.region is not None:
        raise DermnodeError("region is not supported; a lesion mask covers the whole photograph")
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    if border.all() and not mask.all():
        raise DermnodeError("mask is white along all edges; the lesion must be white on black")
    return LesionExample.from_arrays(photograph.rgb, mask, photograph.subject)
