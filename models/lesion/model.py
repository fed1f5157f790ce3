"""The lesion analysis: a photograph in, its outline and measurements out."""

from collections.abc import Sequence

import numpy as np

from models.bundle import ModelBundle
from models.dermoscopy.image_ops import Rgb, get_shape, make_disc_kernel
from models.dermoscopy.preparation import PreparedPhotograph, prepare_photograph
from models.findings import Classification, Note
from models.images import Photograph
from models.lesion import summary_image
from models.lesion.inference import INPUT_SIZE_PX
from models.lesion.measurements import build_measurements
from models.lesion.morphometry import measure_lesion
from models.lesion.segmenter import LesionSegmenter
from models.lesion.types import LesionFinding, LesionStatus
from models.measurement import Measurement

_NOTE_TEXTS = {
    LesionStatus.NONE: "No lesion was detected. This does not exclude a lesion.",
    LesionStatus.CUT_OFF: "The lesion reaches the edge of the field: its sizes are lower bounds.",
    LesionStatus.UNSURE: "The lesion's outline is unsure, so the lesion was not measured.",
    LesionStatus.SEVERAL: "Several lesions were outlined, so none was measured.",
}
_SEGMENT_REMARKS = {LesionStatus.UNSURE: "unsure", LesionStatus.SEVERAL: "several"}


class LesionModel:
    """Outlines and measures the lesion with one bundle."""

    def __init__(self, bundle: ModelBundle, thread_count: int = 1) -> None:
        self.card = bundle.card
        self.segmenter = LesionSegmenter(bundle, thread_count)

    def warm_up(self) -> None:
        """Run the allocations and lazy imports that would otherwise delay the first photograph."""
        mask = make_disc_kernel(INPUT_SIZE_PX // 2) > 0
        rgb = np.zeros((*mask.shape, 3), np.uint8)
        self.segmenter.outline_lesion(rgb, mask)
        measure_lesion(rgb, mask, get_shape(mask))

    def analyse(self, photograph: Photograph, *, research: bool = False) -> LesionFinding:
        """Preprocess and check `photograph`, then outline and measure its lesion.

        Raises InputDeclinedError if it is unsuitable. `research` skips the check that it is skin.
        """
        return self.analyse_prepared(photograph, prepare_photograph(photograph, research))

    def analyse_prepared(
        self, photograph: Photograph, prepared: PreparedPhotograph
    ) -> LesionFinding:
        """Analyse a photograph that is already at the working size and has passed the checks."""
        outline = self.segmenter.outline_lesion(prepared.rgb, prepared.field.interior)
        status = outline.status
        measurements: tuple[Measurement, ...] = ()
        if status.is_measurable:
            measurements = build_measurements(
                measure_lesion(prepared.rgb, outline.mask, photograph.source_shape),
                photograph.pixel_um,
                is_cut_off=status is LesionStatus.CUT_OFF,
            )
        return LesionFinding(
            labels=outline.mask[np.newaxis].view(np.uint8),
            measurements=measurements,
            classifications=(Classification("lesion_status", "Lesion outline", status.value),),
            notes=(Note(f"lesion_{status}", _NOTE_TEXTS[status]),) if status in _NOTE_TEXTS else (),
            segment_remark=_SEGMENT_REMARKS.get(status, ""),
            status=status,
            confidence=outline.confidence,
            prepared=prepared,
        )

    def render_summary(
        self, photograph: Photograph, finding: LesionFinding, caption: Sequence[str]
    ) -> Rgb:
        """Render the summary image of `finding`, with `caption` as its last lines."""
        return summary_image.render_summary(photograph, finding, caption)
