"""Vessel segmentation and measurement of one photograph."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from models.bundle import DataOrigin, ModelBundle
from models.dermoscopy.field_of_view import FieldOfView
from models.dermoscopy.image_ops import Rgb, get_shape, resize_image
from models.dermoscopy.preparation import get_working_shape, prepare_photograph
from models.findings import Note
from models.images import Photograph
from models.lesion.types import LesionFinding, LesionStatus
from models.vessels import MIN_PATTERN_AGREEMENT, summary_image
from models.vessels.findings import VesselFinding
from models.vessels.lesion_vessels import describe_lesion_vessels
from models.vessels.measurements import (
    NONE_DETECTED,
    NONE_DETECTED_IN_PART,
    build_area_measurements,
    build_lesion_classifications,
    build_lesion_measurements,
    build_shape_measurements,
)
from models.vessels.morphometry import compute_morphometry
from models.vessels.segmentation import VesselSegmentation
from models.vessels.segmenter import Segmenter

NONE_DETECTED_NOTE = Note("no_vessels", "Vessels: none detected. This does not exclude vessels.")
WHOLE_FIELD_NOTE = Note(
    "whole_field", "The figures cover all the visible skin, not the lesion alone."
)
CUT_OFF_NOTE = Note(
    "lesion_vessels_partial", "The lesion's vessels are described only in its visible part."
)
PATTERN_NOTE = Note(
    "vessel_pattern",
    "The pattern is a description, not a score or a diagnosis. Regression is not assessed.",
)
BLANK_NOTE = "{percent}% of the image is white, overexposed or blank, and was not assessed."
_MIN_REPORTED_BLANK_PERCENT = 2


class VesselModel:
    """Runs a vessel bundle on `threads` CPU threads."""

    def __init__(self, bundle: ModelBundle, threads: int = 1) -> None:
        self.card = bundle.card
        self.segmenter = Segmenter(bundle, threads)
        evaluation = bundle.card.evaluation
        metrics = evaluation.figures if evaluation else {}
        is_real = evaluation is not None and evaluation.images is DataOrigin.REAL
        self._is_morphometry_validated = is_real and "dice" in metrics
        self._is_pattern_validated = metrics.get("pattern_agreement", 0) >= MIN_PATTERN_AGREEMENT
        cv2.setNumThreads(threads)

    def warm_up(self) -> None:
        """Run the network and the morphometry once, so that the first photograph is not slower."""
        self.segmenter.segment(np.zeros((*get_working_shape((768, 1024)), 3), np.uint8))
        compute_morphometry(np.eye(8, dtype=bool))

    def analyse(
        self, photograph: Photograph, *, research: bool = False, lesion: LesionFinding | None = None
    ) -> VesselFinding:
        """Segment and measure the vessels of `photograph`, and those of a measurable `lesion`.

        Raises InputDeclinedError if the image is unsuitable. `research` skips the check that it
        shows skin, and reports the pattern without a site's evaluation.
        """
        prepared = (lesion and lesion.prepared) or prepare_photograph(photograph, research)
        preprocessing, rgb = self.segmenter.parameters.preprocessing, prepared.rgb
        input_shape = preprocessing.get_input_shape(photograph.source_shape, photograph.pixel_um)
        if input_shape != get_shape(rgb):
            rgb = resize_image(photograph.rgb, input_shape)
        segmentation = self.segmenter.segment(rgb, prepared.field)
        finding = replace(
            self._build_finding(photograph, segmentation, prepared.field), lesion=lesion
        )
        if lesion is None or not lesion.status.is_measurable:
            return finding
        lesion_vessels = describe_lesion_vessels(segmentation, lesion.mask)
        is_pattern_reported = research or self._is_pattern_validated
        classifications = tuple(build_lesion_classifications(lesion_vessels, is_pattern_reported))
        notes = [note for note in finding.notes if note != WHOLE_FIELD_NOTE]
        if lesion.status is LesionStatus.CUT_OFF:
            notes.append(CUT_OFF_NOTE)
        if classifications and is_pattern_reported:
            notes.append(PATTERN_NOTE)
        return replace(
            finding,
            measurements=(*build_lesion_measurements(lesion_vessels), *finding.measurements),
            classifications=classifications,
            notes=tuple(notes),
        )

    def render_summary(
        self, photograph: Photograph, finding: VesselFinding, caption: Sequence[str]
    ) -> Rgb:
        """Render the summary image of `finding`, with `caption` as its last lines."""
        return summary_image.render_summary(photograph, finding, caption)

    def _build_finding(
        self, photograph: Photograph, segmentation: VesselSegmentation, field: FieldOfView
    ) -> VesselFinding:
        mask, working_mask = segmentation.resize_mask(photograph.source_shape), segmentation.mask
        vessel_px = int(np.count_nonzero(mask))
        skin_px = np.count_nonzero(segmentation.skin | working_mask) / working_mask.size * mask.size
        blank_percent = round(100 * float(field.blank.mean()))
        is_partial = blank_percent >= _MIN_REPORTED_BLANK_PERCENT
        empty_remark = NONE_DETECTED_IN_PART if is_partial else NONE_DETECTED
        measurements = (
            *build_area_measurements(vessel_px, skin_px, photograph.pixel_um, empty_remark),
            *build_shape_measurements(
                compute_morphometry(working_mask) if vessel_px else None,
                source_px=max(mask.shape) / max(working_mask.shape),
                pixel_um=photograph.pixel_um,
                empty_remark=empty_remark,
                reported=self._is_morphometry_validated,
            ),
        )
        notes = [WHOLE_FIELD_NOTE if vessel_px else NONE_DETECTED_NOTE]
        if is_partial:
            notes.append(Note("blank_region", BLANK_NOTE.format(percent=blank_percent)))
        return VesselFinding(
            labels=mask[np.newaxis].view(np.uint8),
            measurements=measurements,
            notes=tuple(notes),
            segmentation=segmentation,
        )
