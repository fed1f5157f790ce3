"""Reads the public data sets on which the shipped model is trained and evaluated."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from models.errors import DermnodeError
from models.lesion.dataset import LesionExample

_COLUMNS = ("image", "mask", "subject", "split")


def read_examples(directory: Path, split: str) -> list[LesionExample]:
    """Return the rows of `directory`/manifest.csv whose `split` column equals `split`.

    Paths are relative to `directory`. Raises DermnodeError if a column or a file is missing, or if
    no row is in `split`.
    """
    path = directory / "manifest.csv"
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            if missing := [name for name in _COLUMNS if name not in (reader.fieldnames or ())]:
                raise DermnodeError(f"{path} lacks the column(s) {', '.join(missing)}")
            examples = [_read_example(directory, row) for row in reader if row["split"] == split]
    except OSError as error:
        raise DermnodeError(f"the data set in {directory} cannot be read: {error}") from error
    if not examples:
        raise DermnodeError(f"{path} has no row with split {split!r}")
    return examples


def _read_example(directory: Path, row: dict[str, str]) -> LesionExample:
    with Image.open(directory / row["image"]) as image, Image.open(directory / row["mask"]) as mask:
        return LesionExample.from_arrays(
            np.asarray(image.convert("RGB")), np.asarray(mask.convert("L")) > 0, row["subject"]
        )
