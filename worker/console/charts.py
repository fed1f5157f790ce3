"""The coordinates of the charts, in SVG user units. The templates draw them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from dicom_node.results.description import Segment
from models.strata.findings import DepthOrigin

PROFILE_WIDTH, PROFILE_HEIGHT = 290, 260
BAR_CHART_HEIGHT = 130

type Tick = tuple[float, str]
"""The position on an axis, and the label."""


@dataclass(frozen=True)
class SectionBand:
    """The row of one section in a depth profile."""

    top: float
    centre: float
    height: float
    segment: Segment | None
    description: str


@dataclass(frozen=True)
class DepthProfileChart:
    """The probability of each segment (x) by depth (y, downwards)."""

    origin: str
    """Where depth is 0, as in the measurements."""
    bands: list[SectionBand]
    """In the order of the stack's sections."""
    curves: list[tuple[Segment, str]]
    """With the `points` attribute of each polyline."""
    ticks: list[Tick]


def build_depth_profile_chart(
    profile: Mapping[str, Any], segments: Sequence[Segment]
) -> DepthProfileChart | None:
    """Lay out `FindingRow.sections`, whose labels are 1-based indices into `segments`.

    Returns None for a single section or a mosaic, which has no depth axis.
    """
    if len(profile["depths_um"]) < 2:
        return None
    labels = [label for ((label,),) in profile["labels"]]
    classified = list(filter(None, labels))
    # -1 for a stack that was acquired deepest section first.
    direction = -1 if classified and classified[0] > classified[-1] else 1
    labels, probabilities = labels[::direction], profile["probabilities"][::direction]
    positions_um = profile["depths_um"][::direction]
    if (first_depth_um := profile.get("first_section_depth_um")) is not None:
        origin_um = positions_um[0] - first_depth_um
    elif profile["origin"] == DepthOrigin.SURFACE:
        origin_um = positions_um[labels.index(min(classified))]
    else:
        origin_um = positions_um[0]
    depths_um: list[float] = [round(direction * z - direction * origin_um, 3) for z in positions_um]
    span_um = depths_um[-1] - depths_um[0]
    margin_um = span_um / (len(depths_um) - 1) / 2

    def compute_y(depth_um: float) -> float:
        fraction = (depth_um - depths_um[0] + margin_um) / (span_um + 2 * margin_um)
        return round(fraction * PROFILE_HEIGHT, 2)

    centres = list(map(compute_y, depths_um))
    edges = [0, *(round(sum(pair) / 2, 2) for pair in pairwise(centres)), PROFILE_HEIGHT]
    bands = []
    for index, (top, bottom) in enumerate(pairwise(edges)):
        label = labels[index]
        segment = segments[label - 1] if label else None
        description = _describe_section(depths_um[index], segment, probabilities[index][label - 1])
        bands.append(SectionBand(top, centres[index], round(bottom - top, 2), segment, description))
    curves = [
        " ".join(f"{p * PROFILE_WIDTH:.1f},{y}" for p, y in zip(column, centres, strict=True))
        for column in zip(*probabilities, strict=True)
    ]
    step_um = _round_up_tick_step(span_um / 6)
    multiples = range(math.ceil(max(depths_um[0], 0) / step_um), int(depths_um[-1] / step_um) + 1)
    ticks = [(compute_y(n * step_um), f"{n * step_um:g}") for n in multiples]
    return DepthProfileChart(
        profile["origin"], bands[::direction], list(zip(segments, curves, strict=True)), ticks
    )


def _describe_section(depth_um: float, segment: Segment | None, probability: float) -> str:
    result = f"{segment.concept.meaning}, {probability:.0%}" if segment else "Not classified"
    return f"{depth_um:.4g} µm: {'Above the skin' if depth_um < 0 else result}"


@dataclass(frozen=True)
class BarChart:
    """Vertical bars on an axis that starts at 0."""

    bars: list[tuple[float, str]]
    """The height of each, and its formatted value."""
    ticks: list[Tick]


def build_bar_chart(
    values: Sequence[float | None], format_value: Callable[[float], str]
) -> BarChart:
    """Scale non-negative `values` to BAR_CHART_HEIGHT. None is a missing value."""
    max_value = max(filter(None, values), default=1)
    step = max(_round_up_tick_step(max_value / 4), 1)
    step_count = math.ceil(max_value / step)
    scale = BAR_CHART_HEIGHT / (step * step_count)
    bars = [
        (0, "none") if value is None else (round(value * scale, 1), format_value(value))
        for value in values
    ]
    return BarChart(bars, [(n * step * scale, f"{n * step:,g}") for n in range(step_count + 1)])


def _round_up_tick_step(value: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)
