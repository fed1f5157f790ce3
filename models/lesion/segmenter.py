"""Runs a bundle's network in onnxruntime."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from models.bundle import ModelBundle, ModelCard
from models.dermoscopy.image_ops import Floats, Mask, Rgb
from models.dermoscopy.onnx_session import open_session
from models.errors import InputDeclinedError, InvalidBundleError
from models.lesion import ANALYSIS_NAME
from models.lesion.inference import INPUT_NAME, predict_views
from models.lesion.postprocessing import build_outline
from models.lesion.types import Outline


class LesionParameters(BaseModel):
    """The `parameters` of a lesion model's card."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    block_count: int = Field(ge=1)
    """The number of transformer blocks in the network."""
    min_confidence: float = Field(ge=0, le=1)
    """An outline with a lower confidence is unsure."""

    @classmethod
    def from_card(cls, card: ModelCard) -> Self:
        """Parse `card.parameters`. Raises InvalidBundleError if invalid or of another kind."""
        if card.kind != ANALYSIS_NAME:
            raise InvalidBundleError(f"{card.label} is a {card.kind} model, not a lesion model")
        try:
            return cls.model_validate(card.parameters)
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidBundleError(
                f"{card.label}: parameter {first['loc'][0]}: {first['msg']}"
            ) from error


class LesionSegmenter:
    """Outlines the lesion in a photograph."""

    def __init__(self, bundle: ModelBundle, thread_count: int = 1) -> None:
        self.parameters = LesionParameters.from_card(bundle.card)
        self._session = open_session(bundle.weights, thread_count)

    def outline_lesion(self, rgb: Rgb, field_mask: Mask) -> Outline:
        """Outline `rgb` (rows, columns, 3), of about 1024 px, in `field_mask` (rows, columns).

        Raises InputDeclinedError if `field_mask` is empty, and ValueError if the shapes disagree.
        """
        if rgb.shape != (*field_mask.shape, 3):
            raise ValueError(
                f"rgb has shape {rgb.shape}, but field_mask requires {(*field_mask.shape, 3)}"
            )
        if not field_mask.any():
            raise InputDeclinedError("The image is blank, or nearly all black.")
        views = predict_views(self._run_network, rgb, field_mask)
        return build_outline(views, field_mask, self.parameters.min_confidence)

    def _run_network(self, images: Floats) -> Floats:
        return np.asarray(self._session.run(None, {INPUT_NAME: images})[0])
