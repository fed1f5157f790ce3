"""Loads the photographs of a manifest with their vessel masks."""

from pathlib import Path

from models.errors import DermnodeError
from models.progress import ProgressCallback, ignore_progress
from models.vessels.training.dataset import AnnotatedPhotograph
from worker.datasets.labelled import LabelledDataset
from worker.datasets.masked_photographs import MaskedPhotograph, load_masked_photographs


def load_annotated_photographs(
    file: Path, on_progress: ProgressCallback = ignore_progress
) -> LabelledDataset[AnnotatedPhotograph]:
    """Load the usable rows as examples. Raises DermnodeError if none, or if any is invalid."""
    return load_masked_photographs(file, _build_example, on_progress)


def _build_example(photograph: MaskedPhotograph) -> AnnotatedPhotograph:
    if photograph.mask.mean() > 0.5:
        raise DermnodeError("mask covers most of the image; vessels must be white on black")
    return AnnotatedPhotograph(
        photograph.rgb, photograph.mask, photograph.subject, photograph.region, photograph.split
    ).downsample()
