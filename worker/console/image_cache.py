"""An LRU cache of the stacks and photographs that the console displays."""

import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from db.tables import Job
from models.errors import InputDeclinedError, JobHeldError
from models.images import Photograph, Stack
from models.modality import ImagingModality
from worker.analyses.registry import ANALYSES
from worker.config.routing import route_input
from worker.node import Node

IMAGES_REMOVED_MESSAGE = "The images have been removed from the node."
_MAX_CACHED_SERIES = 4


class ImageCache:
    """Keeps the most recently viewed series open. Thread-safe."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._load_cached = lru_cache(_MAX_CACHED_SERIES)(_load_images)
        self._lock = threading.Lock()  # A page requests a dozen sections at once.

    def get_images(self, job: Job) -> list[Stack | Photograph]:
        """Return the input's current images, in the order of the findings' numbers.

        A stack with no known spacing gets a placeholder, so do not measure these images.
        Raises InputDeclinedError if they were removed or cannot be read.
        """
        relative_paths = [image.path for image in job.input.images]
        if job.input.removed_at or not all(relative_paths):
            raise InputDeclinedError(IMAGES_REMOVED_MESSAGE)
        paths = tuple(self._node.data_directory / path for path in relative_paths if path)
        routing = route_input(self._node.settings, job.input)
        analysis = ANALYSES.get(job.kind or "")
        modality = analysis.modality if analysis else None
        with self._lock:
            return self._load_cached(paths, modality, routing.pixel_um, routing.step_um)


def _load_images(
    paths: tuple[Path, ...],
    modality: ImagingModality | None,
    pixel_um: float | None,
    step_um: float | None,
) -> list[Stack | Photograph]:
    from dicom_node.series.loader import read_sources
    from dicom_node.series.sources import FallbackSpacing
    from worker.datasets.stack_loading import PLACEHOLDER_SPACING

    if modality is None:
        with suppress(InputDeclinedError):
            stacks = _load_images(paths, ImagingModality.RCM, pixel_um, step_um)
            if all(map(_is_greyscale_stack, stacks)):
                return stacks
        modality = ImagingModality.DERMOSCOPY
    try:
        sources = read_sources(paths, modality, FallbackSpacing(pixel_um, step_um))
    except JobHeldError:
        spacing = PLACEHOLDER_SPACING if modality is ImagingModality.RCM else FallbackSpacing()
        sources = read_sources(paths, modality, spacing)
    return [source.image for source in sources]


def _is_greyscale_stack(image: Stack | Photograph) -> bool:
    """Decodes the first section, which raises InputDeclinedError if it is in colour."""
    return isinstance(image, Stack) and len(image.sections) > 1 and image.sections[0].ndim == 2
