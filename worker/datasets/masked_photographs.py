"""Loads the photographs of a manifest with their masks, for any segmentation model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dicom_node.series.sources import FallbackSpacing
from models.dermoscopy.image_ops import Mask, Rgb
from models.errors import DermnodeError
from models.holdout import Split
from models.progress import ProgressCallback
from worker.datasets.inputs import compute_fingerprint
from worker.datasets.labelled import LabelledDataset, LabelledSample
from worker.datasets.manifests.masks import MaskRow, read_mask_manifest
from worker.datasets.photograph_loading import find_photograph_input, read_photograph

_MAX_CLASS_COUNT = 16
"""A mask with more distinct values has soft edges or compression noise, not classes."""


@dataclass(frozen=True)
class MaskedPhotograph:
    """The decoded files of one row. `rgb` may be downsampled, and so smaller than the masks."""

    rgb: Rgb
    mask: Mask
    region: Mask | None
    subject: str
    split: Split | None


def load_masked_photographs[T](
    file: Path,
    build_example: Callable[[MaskedPhotograph], T],
    on_progress: ProgressCallback,
    preferred_column: str = "mask",
) -> LabelledDataset[T]:
    """Convert each usable row with `build_example`, which may raise DermnodeError to refuse it.

    Raises DermnodeError if no row is usable, or if any is invalid.
    """

    def load_sample(row: MaskRow, subject: str) -> LabelledSample[T]:
        batch_input = find_photograph_input(row.path)
        source = read_photograph(batch_input, FallbackSpacing())
        mask = _read_mask(row.mask, "mask")
        region = _read_mask(row.region, "region") if row.region else None
        photograph = MaskedPhotograph(source.photograph.rgb, mask, region, subject, row.split)
        fingerprint, simulated = compute_fingerprint(source), source.phantom or row.simulated
        example = build_example(photograph)
        return LabelledSample(row, batch_input, example, subject, fingerprint, simulated)

    if not (rows := read_mask_manifest(file, preferred_column)):
        raise DermnodeError(f"every row of {file} is flagged as unusable")
    return LabelledDataset.from_rows(file, rows, load_sample, on_progress)


def _read_mask(path: Path, column: str) -> Mask:
    """The foreground may be 1 or 255, any colour on black, or opaque on a transparent layer."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            is_lossy = file.format == "JPEG"
        if image.has_transparency_data and np.ptp(alpha := np.array(image.convert("RGBA"))[..., 3]):
            return np.asarray(alpha > alpha.max() / 2)
    except OSError, ValueError, SyntaxError:
        raise DermnodeError(f"{column} is damaged, or is not an image") from None
    values = np.array(image if image.mode in ("L", "I;16") else image.convert("RGB"))
    values = values.max(axis=2) if values.ndim == 3 else values
    is_soft = is_lossy or len(np.unique(values)) > _MAX_CLASS_COUNT
    return np.asarray(values > (values.max() / 2 if is_soft else 0))
