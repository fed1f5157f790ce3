"""Data paths and helpers shared by the vessel benchmarks."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from models.dermoscopy.image_ops import Rgb, get_shape
from models.images import Photograph
from models.vessels.box_evaluation import BoxResult

DATA = Path(os.environ.get("SKIN_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
PHOTOGRAPHS = DATA / "dermoscopy" / "train"
LESION_PHOTOGRAPHS = DATA / "lesions" / "images"
REFERENCE = DATA / "dermoscopy" / "reference"
HAM10000 = DATA / "ham10000"
TUNING_BOXES = Path(__file__).with_name("vessels_tuning_boxes.csv")
"""Model-labelled, on photographs that are not trained on."""


def read_rgb(path: Path) -> Rgb:
    """Read an image file at its own size."""
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def build_photograph(rgb: Rgb, pixel_um: float | None = None) -> Photograph:
    """Wrap an array at its source size."""
    return Photograph(np.ascontiguousarray(rgb), get_shape(rgb), pixel_um)


def format_tally(results: Iterable[BoxResult], has_vessel: bool) -> str:
    """Format the agreement count of the boxes with, or without, a vessel."""
    agreements = [result.agrees for result in results if result.box.has_vessel == has_vessel]
    return f"{sum(agreements)} of {len(agreements)} {'found' if has_vessel else 'clean'}"
