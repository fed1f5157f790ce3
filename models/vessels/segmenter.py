"""Inference with a bundle's ONNX network."""

from dataclasses import replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from models.bundle import ModelBundle, ModelCard
from models.dermoscopy.features import compute_features
from models.dermoscopy.field_of_view import FieldOfView, find_field_of_view
from models.dermoscopy.image_ops import (
    Floats,
    Rgb,
    get_shape,
    label_components,
)
from models.dermoscopy.onnx_session import open_session
from models.errors import InvalidBundleError
from models.vessels import ANALYSIS_NAME
from models.vessels.architecture import Architecture
from models.vessels.preprocessing import PreprocessingConfig
from models.vessels.segmentation import VesselSegmentation
from models.vessels.shapes import SHAPE_STRIDE_PX

_LEVELS_PER_LOGIT = 24
_GROUPING_KERNEL = np.ones((21, 21), np.uint8)
_CONFIDENT_LOGIT = 2
INPUT_NAME = "features"
STRIDE_PX = 16
"""The height and width of the network's input must be multiples of this."""


class SegmenterParameters(BaseModel):
    """The `parameters` of a vessel model card. Aliases are the stored keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True
    )

    architecture: Architecture
    preprocessing: PreprocessingConfig = Field(alias="preparation")
    threshold: float = Field(0.5, gt=0, lt=1)
    min_evidence: float = Field(0, ge=0, alias="least_evidence")
    """A group of nearby predictions is discarded unless the sum of its logits above
    `_CONFIDENT_LOGIT` reaches this. False positives tend to be isolated."""
    classifies_shapes: bool = False
    """Whether the network has a second output, with one logit for each `VesselShape`."""

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        """Parse `card.parameters`. Raises InvalidBundleError unless they are valid."""
        if card.kind != ANALYSIS_NAME:
            raise InvalidBundleError(f"{card.label} is a {card.kind} model, not a vessel model")
        try:
            return cls.model_validate(card.parameters)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise InvalidBundleError(
                f"{card.label}: parameter {first_error['loc'][0]}: {first_error['msg']}"
            ) from error

    def quantise_logits(self, logits: Floats) -> NDArray[np.uint8]:
        """Threshold and filter (rows, columns) `logits` into 8 bits; vessels are above 127."""
        excess = logits - np.float32(np.log(self.threshold / (1 - self.threshold)))
        mask = excess > 0
        labels = label_components(cv2.dilate(mask.astype(np.uint8), _GROUPING_KERNEL) > 0)
        groups, vessel_excess = labels[mask], excess[mask]
        evidence = np.bincount(groups, np.maximum(vessel_excess - _CONFIDENT_LOGIT, 0))
        excess[mask] = np.where(evidence[groups] >= self.min_evidence, vessel_excess, -1)
        return np.asarray(np.clip(np.ceil(excess * _LEVELS_PER_LOGIT) + 127, 0, 255), np.uint8)


class Segmenter:
    """Runs the network of `bundle` on `threads` CPU threads."""

    def __init__(self, bundle: ModelBundle, threads: int = 1) -> None:
        self.parameters = SegmenterParameters.from_card(bundle.card)
        self._session = open_session(bundle.weights, threads)
        output_count = len(self._session.get_outputs())
        if output_count != 1 + self.parameters.classifies_shapes:
            raise InvalidBundleError(
                f"{bundle.card.label}: the network has {output_count} outputs, but "
                f"classifies_shapes is {self.parameters.classifies_shapes}"
            )

    def segment(self, rgb: Rgb, field: FieldOfView | None = None) -> VesselSegmentation:
        """Segment `rgb` at its own resolution, without quality checks.

        `field` may have another resolution. It is computed from `rgb` if None.
        """
        field = field.resize_masks(get_shape(rgb)) if field else find_field_of_view(rgb)
        preprocessing = self.parameters.preprocessing
        (top, bottom), (left, right) = _compute_padding(rgb), _compute_padding(rgb.swapaxes(0, 1))
        inpainted = preprocessing.inpaint_artefacts(field.blacken_border(rgb))
        padded = cv2.copyMakeBorder(inpainted, top, bottom, left, right, cv2.BORDER_REFLECT)
        batch = compute_features(np.asarray(padded, np.uint8), preprocessing.normalise)[None]
        outputs = self._session.run(None, {INPUT_NAME: batch})
        logits = outputs[0][0, 0, top : top + rgb.shape[0], left : left + rgb.shape[1]]
        search_mask = preprocessing.get_search_mask(field.skin)
        quantised_logits = self.parameters.quantise_logits(np.where(search_mask, logits, -np.inf))
        segmentation = VesselSegmentation(quantised_logits, field.skin)
        if not self.parameters.classifies_shapes:
            return segmentation
        rows, columns = np.divmod(np.flatnonzero(segmentation.mask), rgb.shape[1])
        cells = (rows + top) // SHAPE_STRIDE_PX, (columns + left) // SHAPE_STRIDE_PX
        shape_labels = np.zeros_like(quantised_logits)
        shape_labels[rows, columns] = outputs[1][0][:, *cells].argmax(axis=0) + 1
        return replace(segmentation, shape_labels=shape_labels)


def _compute_padding(rgb: Rgb) -> tuple[int, int]:
    """Return the rows to add above and below to reach a multiple of `STRIDE_PX`.

    An odd row goes to the brighter end, so that a flipped photograph has the same alignment to the
    network's grid.
    """
    half, odd = divmod(-len(rgb) % STRIDE_PX, 2)
    top_is_brighter = rgb[:STRIDE_PX].sum() > rgb[-STRIDE_PX:].sum()
    return (half + odd, half) if top_is_brighter else (half, half + odd)
