"""Validation of a stack, and its conversion to 8-bit images at the paper's 2 µm per pixel."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.errors import InputDeclinedError
from models.findings import Note
from models.images import Section, Stack
from models.strata.borders import crop_border
from models.strata.quality import (
    Defect,
    Image,
    check_defects,
    check_motion,
    compute_thumbnail,
    detect_defect,
)
from models.strata.resampling import resample_image

WORKING_PIXEL_UM = 2.0
TILE_UM = 500.0
"""The paper's field. A single frame of at least twice this is a mosaic."""

MAX_PIXEL_UM = 2.5
MIN_FIELD_UM = 200.0
MAX_FIELD_UM = 1500.0
MAX_MOSAIC_UM = 12_000.0
MAX_STEP_UM = 12.0


@dataclass(frozen=True)
class Layout:
    """The positions of the usable parts: a stack's sections, or a single frame's tiles."""

    shape: tuple[int, int, int]
    """Sections, tile rows and tile columns."""
    usable_indices: NDArray[np.intp]
    """The flat index into `shape` of each usable part."""
    depths_um: NDArray[np.float64]
    """Of all sections, from the first."""
    field_um: NDArray[np.float64]
    """The height and width of a part."""
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class PreprocessedStack:
    """The usable parts of a stack at the working resolution, in the order of `layout`."""

    layout: Layout
    parts: list[Image]
    frames: dict[int, Image]
    """Whole sections, by index."""


def preprocess_stack(stack: Stack, threads: int = 1) -> PreprocessedStack:
    """Resample and crop the sections, and drop the defective ones. Raises InputDeclinedError."""
    _check_sampling(stack)

    def read_section(index: int) -> Image:
        section = stack.sections[index]
        _check_field(section, stack)
        return resample_section(section, stack.pixel_um)

    def assess_image(image: Image) -> tuple[Image, NDArray[np.float32], Defect | None]:
        thumbnail = compute_thumbnail(image)
        return image, thumbnail, detect_defect(image, thumbnail)

    section_count = len(stack.depths_um)
    notes: tuple[Note, ...] = ()
    if section_count > 1:
        images = map_in_threads(read_section, range(section_count), threads)
        if len({image.shape for image in images}) > 1:
            raise InputDeclinedError("The sections differ in size.")
        images, notes = crop_border(images, round(MIN_FIELD_UM / WORKING_PIXEL_UM))
        parts = map_in_threads(assess_image, images, threads)
        frames = {index: image for index, (image, _, defect) in enumerate(parts) if not defect}
        grid = (1, 1)
    else:
        frames = {0: read_section(0)}
        tiles, grid = _split_into_tiles(frames[0])
        parts = map_in_threads(assess_image, tiles, threads)
    notes += check_defects([defect for _, _, defect in parts], is_mosaic=grid != (1, 1))
    usable_indices = np.flatnonzero([defect is None for _, _, defect in parts])
    if section_count > 1:
        check_motion([parts[index][1] for index in usable_indices])
    depths_um = np.subtract(stack.depths_um, stack.depths_um[0], dtype=float)
    layout = Layout(
        (section_count, *grid),
        usable_indices,
        depths_um,
        np.multiply(parts[0][0].shape, WORKING_PIXEL_UM),
        notes,
    )
    return PreprocessedStack(layout, [parts[index][0] for index in usable_indices], frames)


def check_geometry(stack: Stack) -> None:
    """Raise InputDeclinedError if the spacing or field size is unsupported. Reads one section."""
    _check_sampling(stack)
    _check_field(stack.sections[0], stack)


def resample_section(section: Section, pixel_um: float) -> Image:
    """Resample to WORKING_PIXEL_UM and stretch to 8 bits. Visual words ignore brightness."""
    rows, columns = (round(size * pixel_um / WORKING_PIXEL_UM) for size in section.shape)
    image = resample_image(section, (rows, columns))
    image *= 255 / max(float(image.max()), 1)
    return np.rint(image, out=image).clip(0, 255, out=image).astype(np.uint8, order="C")


def map_in_threads[A, B](function: Callable[[A], B], items: Iterable[A], threads: int) -> list[B]:
    """Apply `function` to `items` in a pool of `threads` threads, and keep their order."""
    if threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def _split_into_tiles(frame: Image) -> tuple[list[Image], tuple[int, int]]:
    rows, columns = (max(int(size * WORKING_PIXEL_UM / TILE_UM + 0.1), 1) for size in frame.shape)
    bands = np.array_split(frame, rows)
    tiles = [tile.copy() for band in bands for tile in np.array_split(band, columns, axis=1)]
    return tiles, (rows, columns)


def _check_sampling(stack: Stack) -> None:
    if not 0 < stack.pixel_um <= MAX_PIXEL_UM:
        raise InputDeclinedError(
            f"Pixels of {stack.pixel_um:g} um do not show cells; "
            f"at most {MAX_PIXEL_UM:g} um is needed."
        )
    steps_um = np.diff(stack.depths_um)
    if not 0 < len(stack.sections) == len(stack.depths_um) or not (steps_um > 0).all():
        raise InputDeclinedError("Each section needs a depth of its own.")
    if len(steps_um) and (step_um := np.median(steps_um)) > MAX_STEP_UM:
        raise InputDeclinedError(
            f"Sections {step_um:g} um apart are too few to place the strata; "
            f"at most {MAX_STEP_UM:g} um is needed."
        )


def _check_field(section: Section, stack: Stack) -> None:
    height, width = (size * stack.pixel_um for size in section.shape)
    max_side_um = MAX_FIELD_UM if len(stack.depths_um) > 1 else MAX_MOSAIC_UM
    if not MIN_FIELD_UM <= min(height, width) <= max(height, width) <= max_side_um:
        raise InputDeclinedError(
            f"The field is {width:g} x {height:g} um; each side must be from "
            f"{MIN_FIELD_UM:g} to {max_side_um:g} um."
        )
