"""Real photographs used as backgrounds. Their own vessels are not annotated."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from models.dermoscopy.features import compute_local_mean, compute_log_colour
from models.dermoscopy.field_of_view import find_visible_skin
from models.dermoscopy.image_ops import (
    Floats,
    Mask,
    Rgb,
    blur_image,
    dilate_mask,
    get_shape,
    label_components,
    make_disc_kernel,
    resize_mask,
)
from models.dermoscopy.preparation import resize_to_working_size
from models.holdout import hash_to_unit_interval
from models.images import WORKING_SIZE_PX
from models.vessels.synthesis.boxes import Box

_TEST_FRACTION = 0.1
_VALIDATION_FRACTION = 0.15
_CELL_PX = 48
_MAX_HARD_NEGATIVES = 20
"""Per photograph."""
_LESION_POINT_COUNT = 40
_MAX_UPSAMPLING = 2


@dataclass(frozen=True)
class ImageSplit:
    """Photographs assigned to training, validation and test by a hash of their names."""

    training: list[Path]
    validation: list[Path]
    test: list[Path]
    lesion_masks: Mapping[str, Path] = field(default_factory=dict)
    """Keyed by the photograph's name."""

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Split the JPEG and PNG files of `directory`."""
        split = cls([], [], [])
        for path in sorted(directory.iterdir()):
            if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
                holdout = (
                    split.test
                    if hash_to_unit_interval(path.stem) < _TEST_FRACTION
                    else split.validation
                )
                (holdout if _is_held_out(path) else split.training).append(path)
        return split

    def add_lesions(self, manifest: Path) -> Self:
        """Add the `train` rows of a CSV file with the columns image, mask and split.

        New photographs join training or validation, so the test set is unchanged.
        """
        with manifest.open(newline="", encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
        masks = {manifest.parent / row["image"]: manifest.parent / row["mask"] for row in rows}
        known_names = {path.stem for path in (*self.training, *self.validation, *self.test)}
        paths = sorted(path for path in masks if path.stem not in known_names)
        return replace(
            self,
            training=self.training + [path for path in paths if not _is_held_out(path)],
            validation=self.validation + [path for path in paths if _is_held_out(path)],
            lesion_masks={path.stem: mask_path for path, mask_path in masks.items()},
        )


def _is_held_out(path: Path) -> bool:
    return hash_to_unit_interval(path.stem) < _TEST_FRACTION + _VALIDATION_FRACTION


def read_image(path: Path, max_upsampling: float = math.inf) -> Rgb:
    """Read an image file as RGB at the working size, or `max_upsampling` times its own if less."""
    with Image.open(path) as image:
        size_px = round(min(WORKING_SIZE_PX, max_upsampling * max(image.size)))
        return resize_to_working_size(np.asarray(image.convert("RGB")), size_px)


@dataclass(frozen=True)
class Background:
    """A photograph at the working size, with masks of the same shape."""

    rgb: Rgb
    field: Mask
    ignore_mask: Mask
    """Possible real vessels, excluded from the loss. Labelling them as background would train the
    network to distinguish drawn vessels from real ones."""
    vessels: Mask
    """Pseudo-labels of the real vessels."""
    boxes: Sequence[Box]
    hard_negatives: Sequence[tuple[int, int]] = ()
    """(row, column) of an earlier network's false positives."""
    lesion_points: Sequence[NDArray[np.intp]] = ()
    """Random (row, column) positions inside the lesion."""

    @classmethod
    def from_image(cls, rgb: Rgb, boxes: Sequence[Box] = ()) -> Self:
        """Ignore blood-coloured detail and vessel boxes, except inside boxes without a vessel."""
        skin = find_visible_skin(rgb)
        ignore_mask = dilate_mask(find_blood_coloured(rgb, skin), 3)
        for box in boxes:
            ignore_mask[box.get_slices(get_shape(rgb))] = box.has_vessel
        return cls(rgb, skin, ignore_mask, np.zeros_like(skin), boxes)

    def build_shape_labels(self) -> NDArray[np.uint8]:
        """Return `VesselShape.label` inside the boxes that name a shape, and 0 elsewhere."""
        labels = np.zeros(self.field.shape, np.uint8)
        for box in self.boxes:
            if box.shape:
                labels[box.get_slices(get_shape(labels))] = box.shape.label
        return labels

    def refine_labels(self, logits: Floats) -> Self:
        """Return a copy labelled with an earlier network's (rows, columns) `logits`.

        Predictions that touch a vessel box become pseudo-labels, and those outside `ignore_mask`
        become hard negatives.
        """
        shape = get_shape(logits)
        labels = label_components((logits > 0) & self.field)
        # Ignore whole components, so that a vessel's faint end is not a hard negative.
        ignored_px = np.bincount(labels.ravel(), self.ignore_mask.ravel())
        is_ignored = ignored_px > 0.3 * np.bincount(labels.ravel())
        is_ignored[0] = False
        ignore_mask = self.ignore_mask | dilate_mask(is_ignored[labels], 3)
        vessels = np.zeros_like(ignore_mask)
        if slices := [box.get_slices(shape) for box in self.boxes if box.has_vessel]:
            region = np.zeros_like(vessels)
            for window in slices:
                region[window] = True
            region |= dilate_mask(np.isin(labels, labels[region & (labels > 0)]), 4)
            estimated, uncertain = _estimate_vessel_mask(self.rgb, self.field, logits)
            vessels, ignore_mask = estimated & region, np.where(region, uncertain, ignore_mask)
        for box in self.boxes:
            if not box.has_vessel:
                ignore_mask[box.get_slices(shape)] = vessels[box.get_slices(shape)] = False
        hard_negatives = _find_densest_cells((logits > -1) & self.field & ~ignore_mask & ~vessels)
        return replace(
            self, ignore_mask=ignore_mask, vessels=vessels, hard_negatives=hard_negatives
        )


def load_background(path: Path, boxes: Sequence[Box], lesion_mask_path: Path | None) -> Background:
    """Read the photograph at `path` with its `boxes` and, if it has one, its lesion mask."""
    background = Background.from_image(read_image(path, _MAX_UPSAMPLING), boxes)
    if lesion_mask_path is None:
        return background
    with Image.open(lesion_mask_path) as image:
        lesion = resize_mask(np.asarray(image.convert("L")) > 0, get_shape(background.rgb))
    # Low-resolution photographs are sampled less often.
    count = round(
        _LESION_POINT_COUNT * (max(lesion.shape) / WORKING_SIZE_PX) ** 2 * lesion.mean() ** 0.5
    )
    points = np.random.default_rng(0).choice(np.argwhere(lesion), count)
    return replace(background, lesion_points=list(points))


def _find_densest_cells(mask: Mask) -> list[tuple[int, int]]:
    """Return the (row, column) centres of the cells that contain most of `mask`."""
    cells, counts = np.unique(np.argwhere(mask) // _CELL_PX, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")[: min(_MAX_HARD_NEGATIVES, np.sum(counts > 15))]
    return [(row, column) for row, column in (cells[order] * _CELL_PX + _CELL_PX // 2).tolist()]


def _estimate_vessel_mask(rgb: Rgb, skin: Mask, logits: Floats) -> tuple[Mask, Mask]:
    """Return pseudo-labels and an ignore mask, valid where vessels are known to be present.

    The contour follows the image's half-maximum density, as for drawn vessels, so that the network
    does not reinforce its own errors of width.
    """
    red, green, _ = np.moveaxis(compute_log_colour(rgb), 2, 0)
    blood_density = blur_image(0.5 * red - green, 1)
    depth = np.asarray(
        cv2.morphologyEx(blood_density, cv2.MORPH_TOPHAT, make_disc_kernel(10)), np.float32
    )
    ridge = np.asarray(cv2.dilate(depth, make_disc_kernel(3)), np.float32)
    core = (depth > 0.6 * ridge) & (depth > 0.024) & (logits > -2) & skin
    labels = label_components(core)
    vessels = core & (np.bincount(labels.ravel(), (core * (logits + 2)).ravel()) > 25)[labels]
    possible = dilate_mask((logits > -3) | find_blood_coloured(rgb, skin), 2)
    margins = dilate_mask(vessels, 3) & ~dilate_mask(vessels, 1) & (depth < 0.35 * ridge)
    return vessels, possible & ~margins


def find_blood_coloured(rgb: Rgb, skin: Mask) -> Mask:
    """Return the mask of detail that absorbs green more than red and blue, unlike melanin."""
    colour = compute_log_colour(rgb)
    local_mean = compute_local_mean(colour)
    red, green, blue = np.moveaxis(local_mean - blur_image(colour, 1.5), 2, 0)
    magenta = green - (red + blue) / 2
    local_max: Floats = np.asarray(cv2.dilate(np.abs(green), make_disc_kernel(3)), np.float32)
    has_blood_hue = (magenta > 0.22 * local_max) & (red < 0.65 * green) & (blue > 0.3 * green)
    # In brown lesions the blue channel clips, which gives darker brown the hue of blood.
    pigment_density = np.percentile(local_mean[::8, ::8][skin[::8, ::8]], 80, axis=0) - local_mean
    pigmented = (pigment_density[..., 2] > 0.3) & (
        pigment_density[..., 2] > 0.95 * pigment_density[..., 1]
    ) | (pigment_density[..., 0] > 0.4)
    # Under pigment, blood is accepted only if its hue is unambiguous and blue is not clipped.
    pigmented &= (magenta < 0.3 * local_max) | (rgb[..., 2] < 60)
    candidates = (magenta > 0.014) & (green > 0.035) & has_blood_hue & ~pigmented & skin
    _, labels, stats, _ = cv2.connectedComponentsWithStats(candidates.astype(np.uint8))
    return np.asarray(candidates & (stats[:, cv2.CC_STAT_AREA] >= 8)[labels])
