"""Bounding boxes on real photographs, labelled as containing a vessel or not."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from models.dermoscopy.image_ops import Mask, Shape, get_shape
from models.vessels.shapes import VesselShape

TRAINING_BOXES = Path(__file__).with_name("training_boxes.csv")
"""Model-labelled, at earlier networks' predictions. No clinician checked them."""
_SHAPES = {shape.value: shape for shape in VesselShape} | {
    "arborizing": VesselShape.BRANCHING,
    "comma": VesselShape.LINEAR,
}
_MIN_FOUND_FRACTION = 0.005
_MAX_CLEAN_FRACTION = 0.001


@dataclass(frozen=True)
class Box:
    """A labelled box. `content` names the vessel shape or the other structure in it."""

    left: float
    top: float
    right: float
    bottom: float
    """As fractions of the photograph's width and height."""
    has_vessel: bool
    content: str

    @property
    def shape(self) -> VesselShape | None:
        """The vessel shape that `content` names, if any."""
        return _SHAPES.get(self.content) if self.has_vessel else None

    def get_slices(self, shape: Shape) -> tuple[slice, slice]:
        """Return the row and column slices of the box in an image of `shape`."""
        rows, columns = shape
        return (
            slice(round(self.top * rows), round(self.bottom * rows)),
            slice(round(self.left * columns), round(self.right * columns)),
        )

    def agrees_with(self, mask: Mask) -> bool:
        """Return whether `mask` covers at least 0.5% of a vessel box, or under 0.1% of another."""
        fraction = float(mask[self.get_slices(get_shape(mask))].mean())
        return (
            fraction >= _MIN_FOUND_FRACTION if self.has_vessel else fraction < _MAX_CLEAN_FRACTION
        )


def read_boxes(path: Path) -> dict[str, list[Box]]:
    """Read a CSV file of boxes, grouped by its `isic_id` column."""
    boxes = defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            left, top, right, bottom = (float(row[key]) for key in ("x0", "y0", "x1", "y1"))
            box = Box(left, top, right, bottom, row["label"] == "vessel", row["content"])
            boxes[row["isic_id"]].append(box)
    return dict(boxes)
