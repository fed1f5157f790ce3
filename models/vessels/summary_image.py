"""The summary image: the photograph, the enlarged lesion with its vessels, and the results."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from models import summary_layout
from models.dermoscopy.image_ops import Mask, Rgb, get_shape, make_disc_kernel, resize_image
from models.images import Photograph
from models.lesion import LESION_COLOUR
from models.summary_layout import MARGIN_PX, Colour, load_font, render_paragraphs
from models.vessels import VESSEL_COLOUR
from models.vessels.findings import VesselFinding
from models.vessels.shapes import VesselShape

SHAPE_COLOURS: dict[VesselShape, Colour] = {
    VesselShape.DOTTED: (255, 240, 0),
    VesselShape.LINEAR: VESSEL_COLOUR,
    VesselShape.LOOPED: (255, 255, 255),
    VesselShape.BRANCHING: (30, 60, 255),
}
_PANEL_PX = 520
"""Small enough that the text is readable when a viewer fits the image to its window."""
_GAP_PX = 8
_WIDTH_PX = 2 * _PANEL_PX + _GAP_PX
_LESION_MARGIN = 0.08
_MIN_WINDOW_FRACTION = 0.15

type Window = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the photograph's width and height."""
_WHOLE_FIELD: Window = (0, 0, 1, 1)


def render_summary(photograph: Photograph, finding: VesselFinding, caption: Sequence[str]) -> Rgb:
    """Return an RGB image of shape (rows, columns, 3), with `caption` as its last lines."""
    lesion = finding.lesion
    is_enlarged = lesion is not None and lesion.status.is_measurable
    window = _find_window(lesion.mask) if lesion and is_enlarged else _WHOLE_FIELD
    left, right = _render_view(photograph, _WHOLE_FIELD), _render_view(photograph, window)
    legend = _draw_vessel_outlines(right, finding, window)
    if lesion and lesion.mask.any():
        colour = LESION_COLOUR if is_enlarged else summary_layout.NOTE_COLOUR
        legend["lesion" if is_enlarged else "unmeasured outline"] = colour
        for view, view_window in ((left, _WHOLE_FIELD), (right, window)):
            mask = _crop_window(lesion.mask.view(np.uint8) * np.uint8(255), view_window, view) > 127
            contours, _ = cv2.findContours(
                mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
            )
            cv2.drawContours(view, contours, -1, colour, 2)
    pair = summary_layout.create_panel(_WIDTH_PX, max(len(left), len(right)))
    for view, offset_px in ((left, 0), (right, _PANEL_PX + _GAP_PX)):
        rows, columns = get_shape(view)
        corner = (offset_px + (_PANEL_PX - columns) // 2, (pair.height - rows) // 2)
        pair.paste(Image.fromarray(view), corner)

    subject = "the lesion, enlarged" if is_enlarged else "the whole field"
    classes = [f"{item.name}: {item.value}." for item in finding.classifications if item.reported]
    measurements = (*finding.measurements, *(lesion.measurements if lesion else ()))
    notes = (*(lesion.notes if lesion else ()), *finding.notes)
    return summary_layout.stack_panels(
        [
            _render_legend(f"Left: the photograph. Right: {subject}.", legend),
            pair,
            summary_layout.render_table(measurements, _WIDTH_PX),
            render_paragraphs(classes, _WIDTH_PX),
            render_paragraphs([note.text for note in notes], _WIDTH_PX, summary_layout.NOTE_COLOUR),
            render_paragraphs(caption, _WIDTH_PX, summary_layout.SECONDARY_TEXT_COLOUR),
        ]
    )


def _find_window(lesion_mask: Mask) -> Window:
    """Return the lesion's bounding box with a margin, inside the photograph."""
    left, top, width, height = cv2.boundingRect(lesion_mask.view(np.uint8))
    size = np.array(lesion_mask.shape[::-1])
    centre = np.array([left + width / 2, top + height / 2])
    half = np.array([width, height]) / 2 + _LESION_MARGIN * max(width, height)
    half = half.clip(min=_MIN_WINDOW_FRACTION * size.max() / 2)
    (x0, y0), (x1, y1) = (np.array([centre - half, centre + half]) / size).clip(0, 1).tolist()
    return x0, y0, x1, y1


def _render_view(photograph: Photograph, window: Window) -> Rgb:
    """Return the `window` of the photograph, with a long side of `_PANEL_PX`."""
    x0, y0, x1, y1 = window
    extent = np.multiply(photograph.source_shape, (y1 - y0, x1 - x0))
    scale = _PANEL_PX / extent.max()
    rows, columns = (max(round(side * scale), 1) for side in extent)
    view = np.empty((rows, columns, 3), np.uint8)
    rgb = photograph.rgb
    if len(rgb) * (y1 - y0) > rows:  # area averaging, against aliasing
        rgb = resize_image(rgb, (round(rows / (y1 - y0)), round(columns / (x1 - x0))))
    return _crop_window(rgb, window, view)


def _crop_window(image: Rgb, window: Window, view: Rgb, method: int = cv2.INTER_LINEAR) -> Rgb:
    """Resample the `window` of `image`, which has any resolution, to the shape of `view`."""
    x0, y0, x1, y1 = np.multiply(window, np.tile(image.shape[1::-1], 2))
    rows, columns = get_shape(view)
    dx, dy = (x1 - x0) / columns, (y1 - y0) / rows
    transform = np.array([[dx, 0, x0 + (dx - 1) / 2], [0, dy, y0 + (dy - 1) / 2]])
    flags = method | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(image, transform, (columns, rows), None, flags, cv2.BORDER_REPLICATE)
    return np.asarray(warped, np.uint8)


def _draw_vessel_outlines(view: Rgb, finding: VesselFinding, window: Window) -> dict[str, Colour]:
    """Draw a 1 px line one pixel outside each vessel, and return the legend's entries."""
    segmentation = finding.segmentation
    shape_labels = segmentation.shape_labels if segmentation else None
    if shape_labels is None:
        mask = segmentation.mask if segmentation else finding.mask
        labels, legend = mask.view(np.uint8), {"vessels": VESSEL_COLOUR}
    else:
        labels, legend = shape_labels, {shape.value: SHAPE_COLOURS[shape] for shape in VesselShape}
    labels = _crop_window(labels, window, view, cv2.INTER_NEAREST)
    inner, outer = (cv2.dilate(labels, make_disc_kernel(radius_px)) for radius_px in (1, 2))
    is_outline = (outer > 0) & (inner == 0)
    view[is_outline] = np.array(list(legend.values()), np.uint8)[outer[is_outline] - 1]
    return legend


def _render_legend(title: str, legend: dict[str, Colour]) -> Image.Image:
    panel = render_paragraphs([title], _WIDTH_PX)
    draw, font = ImageDraw.Draw(panel), load_font()
    x, y = _WIDTH_PX - MARGIN_PX, MARGIN_PX // 2
    for name, colour in reversed(legend.items()):
        x -= round(font.getlength(name))
        draw.text((x, y), name, summary_layout.TEXT_COLOUR, font)
        draw.rectangle((x - 18, y + 3, x - 6, y + 15), colour)
        x -= 34
    return panel
