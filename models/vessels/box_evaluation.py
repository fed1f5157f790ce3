"""Evaluation of detection and shape in labelled boxes on real photographs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from PIL import Image

from models.dermoscopy.image_ops import Shape, get_shape
from models.vessels.segmentation import VesselSegmentation, count_shapes
from models.vessels.segmenter import Segmenter
from models.vessels.shapes import VesselShape
from models.vessels.synthesis.backgrounds import read_image
from models.vessels.synthesis.boxes import Box, read_boxes


@dataclass(frozen=True)
class BoxResult:
    """The prediction for one box on the photograph `name`."""

    name: str
    box: Box
    agrees: bool
    """Whether a box with a vessel is found, or one without is clean."""
    predicted_shape: VesselShape | None
    """The shape with the largest area; None without vessels or without shape classes."""

    @property
    def has_labelled_shape(self) -> bool:
        """Whether the vessel is found and has the shape of the box's label."""
        return self.agrees and self.predicted_shape is self.box.shape


def score_boxes(
    name: str, boxes: Sequence[Box], segmentation: VesselSegmentation, source_shape: Shape
) -> Iterator[BoxResult]:
    """Score the `boxes` of one photograph, with the mask at `source_shape` as in a result."""
    mask, labels = segmentation.resize_mask(source_shape), segmentation.shape_labels
    for box in boxes:
        counts = {} if labels is None else count_shapes(labels[box.get_slices(get_shape(labels))])
        shape = max(counts, key=counts.__getitem__) if any(counts.values()) else None
        yield BoxResult(name, box, box.agrees_with(mask), shape)


def score_box_table(segmenter: Segmenter, table: Path, *directories: Path) -> list[BoxResult]:
    """Score the boxes of `table`, whose photographs are NAME.jpg in one of `directories`."""
    paths = {path.stem: path for directory in directories for path in directory.glob("*.jpg")}
    results: list[BoxResult] = []
    for name, boxes in read_boxes(table).items():
        with Image.open(paths[name]) as image:
            source_shape = (image.height, image.width)
        results += score_boxes(
            name, boxes, segmenter.segment(read_image(paths[name])), source_shape
        )
    return results


def compute_box_metrics(results: Sequence[BoxResult]) -> dict[str, float]:
    """Return the fractions found, clean and of the labelled shape. A miss has the wrong shape."""
    agreements = {
        "real_boxes_found": [result.agrees for result in results if result.box.has_vessel],
        "real_boxes_clean": [result.agrees for result in results if not result.box.has_vessel],
    }
    if any(result.predicted_shape for result in results):
        agreements["real_boxes_shape_agreement"] = [
            result.has_labelled_shape for result in results if result.box.shape
        ]
    return {key: round(fmean(values), 4) for key, values in agreements.items() if values}
