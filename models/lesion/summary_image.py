"""The summary image: the photograph with its outline and diameters, and the measurements."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from models import summary_layout
from models.dermoscopy.image_ops import Rgb, resize_image, resize_mask
from models.images import Photograph
from models.lesion import LESION_COLOUR
from models.lesion.types import LesionFinding

_PANEL_PX = 768
_LINE_COLOUR = (255, 255, 255)


def render_summary(photograph: Photograph, finding: LesionFinding, caption: Sequence[str]) -> Rgb:
    """Return an RGB image of shape (rows, columns, 3), with `caption` as its last lines."""
    scale = _PANEL_PX / max(photograph.source_shape)
    rows, columns = (max(round(side * scale), 1) for side in photograph.source_shape)
    panel = resize_image(photograph.rgb, (rows, columns)).copy()
    mask = resize_mask(finding.mask, (rows, columns)).astype(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    colour = LESION_COLOUR if finding.measurements else summary_layout.NOTE_COLOUR
    cv2.drawContours(panel, contours, -1, colour, 2, cv2.LINE_AA)
    for measurement in finding.measurements:
        if measurement.line is not None:
            start, end = ((int(x * scale), int(y * scale)) for x, y in measurement.line)
            cv2.line(panel, start, end, _LINE_COLOUR, 1, cv2.LINE_AA)
    notes = [note.text for note in finding.notes]
    return summary_layout.stack_panels(
        [
            Image.fromarray(panel),
            summary_layout.render_table(finding.measurements, _PANEL_PX),
            summary_layout.render_paragraphs(notes, _PANEL_PX, summary_layout.NOTE_COLOUR),
            summary_layout.render_paragraphs(
                caption, _PANEL_PX, summary_layout.SECONDARY_TEXT_COLOUR
            ),
        ]
    )
