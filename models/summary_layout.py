"""Text and table panels for summary images, light on dark to match DICOM viewers."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from models.measurement import Measurement, format_measurement

Colour = tuple[int, int, int]

BACKGROUND_COLOUR: Colour = (16, 18, 22)
TEXT_COLOUR: Colour = (236, 238, 241)
SECONDARY_TEXT_COLOUR: Colour = (165, 171, 181)
LINE_COLOUR: Colour = (58, 63, 72)
NOTE_COLOUR: Colour = (255, 205, 100)
MARGIN_PX = 16
TEXT_PX = 15
_LINE_PX = 22


@cache
def load_font(size_px: int = TEXT_PX) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans from Matplotlib's data directory. Pillow's own font has no µ or ²."""
    matplotlib = find_spec("matplotlib")
    assert matplotlib is not None and matplotlib.origin is not None
    path = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"
    return ImageFont.truetype(path, size_px, layout_engine=ImageFont.Layout.BASIC)


def create_panel(width_px: int, height_px: int) -> Image.Image:
    """Return an RGB image filled with the background colour."""
    return Image.new("RGB", (width_px, height_px), BACKGROUND_COLOUR)


def render_paragraphs(
    texts: Sequence[str], width_px: int, colour: Colour = TEXT_COLOUR
) -> Image.Image:
    """Render wrapped paragraphs. The panel's height is 0 if `texts` is empty."""
    lines = [line for text in texts for line in _wrap_text(text, width_px - 2 * MARGIN_PX)]
    panel = create_panel(width_px, len(lines) * _LINE_PX + MARGIN_PX if lines else 0)
    draw = ImageDraw.Draw(panel)
    for row, line in enumerate(lines):
        draw.text((MARGIN_PX, MARGIN_PX // 2 + row * _LINE_PX), line, colour, load_font())
    return panel


def render_table(measurements: Sequence[Measurement], width_px: int) -> Image.Image:
    """Render a table with one row for each reported measurement."""
    rows = [measurement for measurement in measurements if measurement.reported]
    panel = create_panel(width_px, len(rows) * _LINE_PX + MARGIN_PX if rows else 0)
    draw = ImageDraw.Draw(panel)
    right = width_px - MARGIN_PX
    for row, measurement in enumerate(rows):
        top = MARGIN_PX // 2 + row * _LINE_PX
        draw.line((MARGIN_PX, top - 2, right, top - 2), LINE_COLOUR)
        draw.text((MARGIN_PX, top), measurement.name, SECONDARY_TEXT_COLOUR, load_font())
        draw.text(
            (right, top), format_measurement(measurement), TEXT_COLOUR, load_font(), anchor="ra"
        )
    return panel


def stack_panels(panels: Sequence[Image.Image]) -> NDArray[np.uint8]:
    """Stack the panels vertically, centred, into an array of shape (rows, columns, 3)."""
    width = max(panel.width for panel in panels)
    image = create_panel(width, sum(panel.height for panel in panels))
    top = 0
    for panel in panels:
        image.paste(panel, ((width - panel.width) // 2, top))
        top += panel.height
    return np.array(image)


def _wrap_text(text: str, width_px: int) -> Iterator[str]:
    line = ""
    for word in text.split():
        extended_line = f"{line} {word}".lstrip()
        if line and load_font().getlength(extended_line) > width_px:
            yield line
            line = word
        else:
            line = extended_line
    yield line
