"""The summary image: a side view, the probability curves, and each stratum's first section."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from models import summary_layout
from models.strata.findings import DepthOrigin, StrataFinding
from models.strata.inference.decoding import compute_edges_um
from models.strata.preprocessing import WORKING_PIXEL_UM
from models.strata.stratum import Stratum
from models.summary_layout import (
    LINE_COLOUR,
    MARGIN_PX,
    SECONDARY_TEXT_COLOUR,
    TEXT_COLOUR,
    load_font,
)

WIDTH_PX = 1024
_TILE_PX = (WIDTH_PX - 5 * MARGIN_PX) // 4
_TOP_PX, _DEPTH_PX, _FOOTER_PX = 40, 340, 28
_SIDE_LEFT_PX, _SIDE_PX, _BAR_PX = 60, 640, 12
_CURVES_LEFT_PX = _SIDE_LEFT_PX + _SIDE_PX + 2 * _BAR_PX + MARGIN_PX
_CURVES_PX = WIDTH_PX - MARGIN_PX - 8 - _CURVES_LEFT_PX
_FRAME_PX = 720
_SMALL_FONT_PX = 13


def render_summary_image(
    depths_um: Sequence[float], finding: StrataFinding, caption: Sequence[str]
) -> NDArray[np.uint8]:
    """Render `finding` as an RGB array that is WIDTH_PX wide. `depths_um` are the stack's."""
    if finding.origin is None:
        panels = [_render_frame(finding), _render_legend(finding)]
    else:
        renderer = _StackRenderer(depths_um, finding)
        panels = [renderer.render_profile(), renderer.render_first_sections()]
    return summary_layout.stack_panels(
        [
            *panels,
            summary_layout.render_table(finding.measurements, WIDTH_PX),
            summary_layout.render_paragraphs(
                [note.text for note in finding.notes], WIDTH_PX, summary_layout.NOTE_COLOUR
            ),
            summary_layout.render_paragraphs(caption, WIDTH_PX, SECONDARY_TEXT_COLOUR),
        ]
    )


class _StackRenderer:
    """Renders the usable sections, shallowest first, with their depths from the origin."""

    def __init__(self, depths_um: Sequence[float], finding: StrataFinding) -> None:
        self._finding = finding
        self._order = np.array(sorted(finding.images, reverse=finding.deepest_first))
        self._labels = finding.labels[self._order, 0, 0]
        first = len(depths_um) - 1 if finding.deepest_first else 0
        depths = np.abs(np.array(depths_um)[self._order] - depths_um[first])
        if finding.first_section_depth_um is not None:
            depths += finding.first_section_depth_um
        elif finding.origin is DepthOrigin.SURFACE:
            depths -= depths[np.argmax(self._labels > 0)]
        self._edges_um = compute_edges_um(depths)

    def render_profile(self) -> Image.Image:
        """Render the side view beside the probability curves."""
        panel = summary_layout.create_panel(WIDTH_PX, _TOP_PX + _DEPTH_PX + _FOOTER_PX)
        draw = ImageDraw.Draw(panel)
        panel.paste(self._render_side_view(), (_SIDE_LEFT_PX, _TOP_PX))
        title = f"Side view. Depth in µm from the {self._finding.origin}"
        draw.text((_SIDE_LEFT_PX, 12), title, TEXT_COLOUR, load_font())
        draw.text((_CURVES_LEFT_PX, 12), "Probability of each stratum", TEXT_COLOUR, load_font())
        self._draw_axes(draw)
        self._draw_interfaces(draw)
        heights = [
            self._get_y_px(depth) for depth in (self._edges_um[:-1] + self._edges_um[1:]) / 2
        ]
        for stratum, curve in zip(Stratum, self._finding.probabilities[self._order].T, strict=True):
            points = list(zip(_CURVES_LEFT_PX + curve * _CURVES_PX, heights, strict=True))
            draw.line(points, stratum.colour, 2, "curve")
        return panel

    def render_first_sections(self) -> Image.Image:
        """Render the first section of each stratum."""
        panel = summary_layout.create_panel(WIDTH_PX, _TILE_PX + 56)
        draw = ImageDraw.Draw(panel)
        for column, stratum in enumerate(Stratum):
            left, detail = MARGIN_PX + column * (_TILE_PX + MARGIN_PX), "not seen"
            if len(matches := np.flatnonzero(self._labels == stratum)):
                index = int(self._order[matches[0]])
                panel.paste(_resize_to_fit(self._finding.images[index], _TILE_PX), (left, 46))
                detail = f"from section {index + 1}, at {self._edges_um[matches[0]]:.4g} µm"
            draw.rectangle((left, 46, left + _TILE_PX, 46 + _TILE_PX), None, stratum.colour, 2)
            draw.text((left, 4), stratum.title, stratum.colour, load_font())
            draw.text((left, 25), detail, SECONDARY_TEXT_COLOUR, load_font(_SMALL_FONT_PX))
        return panel

    def _get_y_px(self, depth_um: float) -> float:
        top, bottom = self._edges_um[0], self._edges_um[-1]
        return float(_TOP_PX + (depth_um - top) / (bottom - top) * _DEPTH_PX)

    def _render_side_view(self) -> Image.Image:
        """Render a vertical cross-section through the middle, normalised for gain changes."""
        images = [self._finding.images[int(index)] for index in self._order]
        middle = len(images[0]) // 2
        cross_section = np.array([image[middle - 2 : middle + 3].mean(axis=0) for image in images])
        cross_section *= 105 / np.array([[cv2.mean(image)[0]] for image in images])
        depths = np.linspace(self._edges_um[0], self._edges_um[-1], _DEPTH_PX)
        rows = np.interp(
            depths, (self._edges_um[:-1] + self._edges_um[1:]) / 2, np.arange(len(cross_section))
        )
        upper, fraction = rows.astype(int), (rows % 1)[:, None]
        view = (
            cross_section[upper] * (1 - fraction)
            + cross_section[np.minimum(upper + 1, len(cross_section) - 1)] * fraction
        )
        return Image.fromarray(
            cv2.resize(view.clip(0, 255).astype(np.uint8), (_SIDE_PX, _DEPTH_PX))
        )

    def _draw_axes(self, draw: ImageDraw.ImageDraw) -> None:
        bottom, small_font = _TOP_PX + _DEPTH_PX, load_font(_SMALL_FONT_PX)
        min_step = (self._edges_um[-1] - self._edges_um[0]) / 8
        decade = 10.0 ** math.floor(math.log10(min_step))
        step = next(
            multiple * decade for multiple in (1, 2, 5, 10) if multiple * decade >= min_step
        )
        for multiple in range(
            math.ceil(self._edges_um[0] / step), math.floor(self._edges_um[-1] / step) + 1
        ):
            y = self._get_y_px(multiple * step)
            draw.line((_SIDE_LEFT_PX - 5, y, _SIDE_LEFT_PX, y), SECONDARY_TEXT_COLOUR)
            draw.line((_CURVES_LEFT_PX, y, _CURVES_LEFT_PX + _CURVES_PX, y), LINE_COLOUR)
            draw.text(
                (_SIDE_LEFT_PX - 9, y),
                f"{multiple * step:g}",
                SECONDARY_TEXT_COLOUR,
                small_font,
                anchor="rm",
            )
        for probability in (0, 0.5, 1):
            x = _CURVES_LEFT_PX + probability * _CURVES_PX
            draw.line((x, _TOP_PX, x, bottom), LINE_COLOUR)
            draw.text(
                (x, bottom + 5), f"{probability:g}", SECONDARY_TEXT_COLOUR, small_font, anchor="ma"
            )
        width_um = next(iter(self._finding.images.values())).shape[1] * WORKING_PIXEL_UM
        label_position = (_SIDE_LEFT_PX + _SIDE_PX / 2, bottom + 5)
        draw.text(
            label_position,
            f"{width_um:g} µm across",
            SECONDARY_TEXT_COLOUR,
            small_font,
            anchor="ma",
        )

    def _draw_interfaces(self, draw: ImageDraw.ImageDraw) -> None:
        """Draw the reported depths as lines, and each section's stratum as a bar."""
        right = _SIDE_LEFT_PX + _SIDE_PX
        for label, top, bottom in zip(
            self._labels, self._edges_um, self._edges_um[1:], strict=False
        ):
            if label:
                box = (right + 4, self._get_y_px(top), right + 4 + _BAR_PX, self._get_y_px(bottom))
                draw.rectangle(box, Stratum(label).colour)
        is_in_view = self._finding.origin is DepthOrigin.SURFACE and self._edges_um[0] <= 0
        surface_um = 0 if is_in_view else None
        tops_um = (surface_um, *(measurement.value for measurement in self._finding.get_depths()))
        for stratum, top_um in zip(Stratum, tops_um, strict=True):
            if top_um is not None:
                y, small_font = self._get_y_px(top_um), load_font(_SMALL_FONT_PX)
                draw.line((_SIDE_LEFT_PX, y, right, y), stratum.colour, 2)
                corner = (_SIDE_LEFT_PX + 4, y + 3)
                left, top, end, bottom = draw.textbbox(corner, stratum.initials, small_font)
                draw.rectangle(
                    (left - 4, y + 2, end + 4, bottom + 4), summary_layout.BACKGROUND_COLOUR
                )
                draw.text(corner, stratum.initials, stratum.colour, small_font)


def _render_frame(finding: StrataFinding) -> Image.Image:
    """A single section, or a mosaic with each tile outlined in its stratum's colour."""
    labels = finding.labels[0]
    image = _resize_to_fit(finding.images[0], _FRAME_PX)
    panel = summary_layout.create_panel(WIDTH_PX, image.height + 2 * MARGIN_PX)
    left = (WIDTH_PX - image.width) // 2
    panel.paste(image, (left, MARGIN_PX))
    draw = ImageDraw.Draw(panel)
    height, width = image.height / labels.shape[0], image.width / labels.shape[1]
    for row, column in np.argwhere(labels):
        x, y = left + column * width, MARGIN_PX + row * height
        stratum = Stratum(labels[row, column])
        draw.rectangle((x + 1, y + 1, x + width - 2, y + height - 2), None, stratum.colour, 2)
        draw.text(
            (x + 5, y + 4),
            stratum.initials,
            stratum.colour,
            load_font(_SMALL_FONT_PX),
            stroke_width=2,
            stroke_fill=summary_layout.BACKGROUND_COLOUR,
        )
    return panel


def _render_legend(finding: StrataFinding) -> Image.Image:
    panel = summary_layout.create_panel(WIDTH_PX, 52)
    draw = ImageDraw.Draw(panel)
    for column, stratum in enumerate(Stratum):
        left = MARGIN_PX + column * (_TILE_PX + MARGIN_PX)
        if finding.labels.size > 1:
            detail = f"{(finding.labels == stratum).sum()} of {finding.labels.size} tiles"
        else:
            detail = f"probability {finding.probabilities[0, column]:.2f}"
        draw.text((left, 4), stratum.title, stratum.colour, load_font())
        draw.text((left, 25), detail, SECONDARY_TEXT_COLOUR, load_font(_SMALL_FONT_PX))
    return panel


def _resize_to_fit(image: NDArray[np.uint8], side_px: int) -> Image.Image:
    scale = side_px / max(image.shape)
    size = (max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1))
    method = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    return Image.fromarray(cv2.resize(image, size, interpolation=method))
