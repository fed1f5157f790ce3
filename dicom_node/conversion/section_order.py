"""Derives the order and spacing of sections from their file names. No file is opened."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from dicom_node.series.stack_geometry import compute_step_indices
from models.errors import InputDeclinedError

MAX_MISSING_SECTIONS = 9
"""A longer gap is more likely a clock or a counter that wrapped, or the start of another stack."""
_MAX_FIRST_INDEX = 1
_MIN_SPLIT_SECTIONS = 4
_NEGATIVE_SIGNS = ("-", "\N{MINUS SIGN}")
_AMBIGUOUS_SIGN_REASON = (
    "The minus signs or hyphens in the file names do not show which section is the shallowest. "
    "Rename the files with one running number, shallowest first."
)
_FIELD = re.compile(r"([-+\N{MINUS SIGN}]?)([0-9]+(?:[.,][0-9]+)*)")
_LENGTH_UNIT = re.compile(r"[ _]?(?:[uμm]m|microns?)(?![a-z])")
_DEPTH_LABEL = re.compile(r"(?<![a-z])(?:z|depth)[ _=]*$")
_CLOCK_TIME = re.compile(
    r"(?:[0-9]{6}|[0-9]{8})?(?!000)([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9])(?:[.,]?[0-9]{3})?"
)


@dataclass(frozen=True)
class SectionOrder:
    """The files of one stack, shallowest first."""

    files: tuple[Path, ...]
    positions: tuple[float, ...]
    """The number that orders each file, such as its index or its depth."""
    steps: tuple[int, ...]
    """How many depth steps each section lies below the first."""
    has_length_unit: bool = False


@dataclass(frozen=True)
class _Field:
    """One number of a name template, with its text in each file."""

    signs: tuple[str, ...]
    digits: tuple[str, ...]
    has_length_unit: bool
    has_depth_label: bool

    @property
    def is_signed(self) -> bool:
        """A hyphen that every name has is a separator, as in `scan-001`."""
        return len({sign in _NEGATIVE_SIGNS for sign in self.signs}) > 1

    @property
    def is_clock_time(self) -> bool:
        return all(map(_CLOCK_TIME.fullmatch, self.digits))

    @property
    def components(self) -> list[tuple[int, ...]]:
        return [tuple(map(int, re.split("[.,]", digits))) for digits in self.digits]


def get_name_template(file: Path) -> tuple[str, ...]:
    """Return the case-folded text between the numbers of the file's stem."""
    return tuple(_FIELD.split(file.stem.casefold())[::3])


def order_sections(files: Sequence[Path], unnumbered: Path | None = None) -> list[SectionOrder]:
    """Order two or more `files` with one name template. A counter that restarts begins a stack.

    `unnumbered` is a file whose name lacks the number, as `scan.bmp` does beside `scan (2).bmp`.
    Raises InputDeclinedError unless the names have exactly one interpretation.
    """
    try:
        order = _order_stack(files)
    except InputDeclinedError:
        if unnumbered is None and (stacks := _split_at_restarts(files)):
            return stacks
        raise
    # 0.0 to 2.9 without a gap are depths, although the digit after the point restarts.
    is_regular = order.has_length_unit or order.steps[-1] == len(files) - 1
    if not (is_regular and len(_parse_varying_fields(files)) == 1) and _split_at_restarts(files):
        raise InputDeclinedError(
            "The file names could number one stack or several. Rename the files."
        )
    return [_prepend_unnumbered(order, unnumbered) if unnumbered else order]


def _parse_varying_fields(files: Sequence[Path]) -> list[_Field]:
    tokens = list(zip(*(_FIELD.split(file.stem.casefold()) for file in files), strict=True))
    fields = [
        _Field(
            signs=tokens[index],
            digits=tokens[index + 1],
            has_length_unit=bool(_LENGTH_UNIT.match(tokens[index + 2][0])),
            has_depth_label=bool(_DEPTH_LABEL.search(tokens[index - 1][0])),
        )
        for index in range(1, len(tokens), 3)
    ]
    return [field for field in fields if field.is_signed or len(set(field.digits)) > 1]


def _order_stack(files: Sequence[Path]) -> SectionOrder:
    """Every number that could count the sections must give the same order and steps."""
    fields = _parse_varying_fields(files)
    orders, errors = [], []
    for index, field in enumerate(fields):
        if field.is_clock_time and len(fields) > 1:
            continue
        try:
            order = _order_by_field(files, field)
            _check_leading_fields(files, order, fields[:index])
            orders.append(order)
        except InputDeclinedError as error:
            if field.has_length_unit:
                raise
            errors.append(error)
    if not orders:
        raise (
            errors[-1]
            if errors
            else InputDeclinedError("No number in the file names counts the sections.")
        )
    if len({(order.files, order.steps) for order in orders}) > 1:
        raise InputDeclinedError(
            "Two numbers in the file names give different orders or spacings of the sections. "
            "Rename the files with one running number, shallowest first."
        )
    return orders[-1]


def _order_by_field(files: Sequence[Path], field: _Field) -> SectionOrder:
    positions, ordered_files = zip(
        *sorted(zip(_parse_positions(field), files, strict=True)), strict=True
    )
    if len(set(positions)) < len(positions):
        raise InputDeclinedError(
            "No number in the file names counts the sections: the numbers repeat. "
            "Keep one stack to a directory, with one running number."
        )
    steps = compute_step_indices(positions, "numbers in the file names")[0]
    missing_count = max(later - earlier for earlier, later in pairwise(steps)) - 1
    if missing_count and field.is_clock_time:
        raise InputDeclinedError(
            "The file names hold unevenly spaced times of day and no index, so the depths are "
            "unknown. Rename the files with one running number, shallowest first."
        )
    if missing_count > MAX_MISSING_SECTIONS:
        raise InputDeclinedError(
            f"The numbers in the file names skip {missing_count} sections, and at most "
            f"{MAX_MISSING_SECTIONS} may be missing in a row. Keep one stack to a directory."
        )
    return SectionOrder(ordered_files, positions, tuple(steps), field.has_length_unit)


def _parse_positions(field: _Field) -> list[float]:
    """Raises InputDeclinedError if a hyphen could be either a minus sign or a separator."""
    components = field.components
    if field.is_clock_time and all(len(digits) == 6 for digits in field.digits):
        return [int(time[:2]) * 3600 + int(time[2:4]) * 60 + int(time[4:]) for time in field.digits]
    _check_hyphen_is_separator(field)
    has_common_prefix = len({numbers[:-1] for numbers in components}) == 1
    if not (field.is_signed or field.has_length_unit) and has_common_prefix:
        indices = [numbers[-1] for numbers in components]
        if _is_index_sequence(indices, field):
            return list(indices)
    if any(len(numbers) > 2 for numbers in components):
        raise InputDeclinedError("No number in the file names counts the sections.")
    values = [float(digits.replace(",", ".")) for digits in field.digits]
    if field.is_signed:
        signs = (-1 if sign in _NEGATIVE_SIGNS else 1 for sign in field.signs)
        values = [sign * value for sign, value in zip(signs, values, strict=True)]
        if -min(values) >= max(values) or not (field.has_length_unit or field.has_depth_label):
            raise InputDeclinedError(_AMBIGUOUS_SIGN_REASON)
    return values


def _check_hyphen_is_separator(field: _Field) -> None:
    """`z-2um` to `z-98um` may be negative depths. `z-0um` and the indices `z-1`, `z-2` are not."""
    if field.is_signed or field.signs[0] not in _NEGATIVE_SIGNS:
        return
    first, second, *_ = sorted(field.components)
    is_depth = field.has_length_unit or (field.has_depth_label and (first, second) != ((1,), (2,)))
    if is_depth and any(first):
        raise InputDeclinedError(_AMBIGUOUS_SIGN_REASON)


def _is_index_sequence(indices: Sequence[int], field: _Field) -> bool:
    """Return whether the last component counts: true of 1.1 to 1.50, not of 1.25, 1.5, 1.75."""
    digit_counts = {len(re.split("[.,]", digits)[-1]) for digits in field.digits}
    has_unit_step = any(later - earlier == 1 for earlier, later in pairwise(sorted(indices)))
    return len(digit_counts) == 1 or has_unit_step


def _check_leading_fields(
    files: Sequence[Path], order: SectionOrder, leading_fields: Sequence[_Field]
) -> None:
    """Numbers in front of the counter may be timestamps, which rise with it, not stack numbers."""
    if not leading_fields:
        return
    rows = zip(*(field.components for field in leading_fields), strict=True)
    key_by_file = dict(zip(files, rows, strict=True))
    keys = [key_by_file[file] for file in order.files]
    is_timestamp = len(set(keys)) > max(len(keys) / 4, 2) or len(set(keys)) == len(keys)
    is_timestamp |= any(field.is_clock_time for field in leading_fields)
    is_depth = any(field.has_length_unit for field in leading_fields)
    if not (is_depth or (is_timestamp and keys == sorted(keys))):
        raise InputDeclinedError(
            "More than one number varies in the file names, and they do not give one order. "
            "Keep one stack to a directory, with one running number."
        )


def _split_at_restarts(files: Sequence[Path]) -> list[SectionOrder]:
    """Return the stacks of names such as `1_001` and `2_001`, or [] if they are not clearly so."""
    fields = _parse_varying_fields(files)
    if not fields or any(field.is_signed for field in fields):
        return []
    keys = zip(*(field.components for field in fields), strict=True)
    groups: list[list[Path]] = []
    previous_index: int | None = None
    for key, file in sorted(zip(keys, files, strict=True)):
        index = key[-1][0 if fields[-1].has_length_unit else -1]
        if previous_index is None or index <= previous_index:
            # From 59 to 0 is a clock's seconds.
            if index > _MAX_FIRST_INDEX or (previous_index, index) == (59, 0):
                return []
            groups.append([])
        groups[-1].append(file)
        previous_index = index
    # Many short groups are the channels of one stack, or the rows of a mosaic.
    if len(groups) < 2 or min(map(len, groups)) < max(2 * len(groups), _MIN_SPLIT_SECTIONS):
        return []
    try:
        return [_order_stack(group) for group in groups]
    except InputDeclinedError:
        return []


def _prepend_unnumbered(order: SectionOrder, unnumbered: Path) -> SectionOrder:
    """File managers number duplicate names from `(2)` or ` 2`, and browsers from `(1)`."""
    first_stem = order.files[0].stem.casefold()
    suffix = first_stem.removeprefix(unnumbered.stem.casefold())
    if not re.fullmatch(r" ?\([12]\)|[-_ ]?0*2", suffix):
        raise InputDeclinedError(
            "One file has the sections' name without a number, and its position is unknown. "
            "Give it a number, or move it."
        )
    positions = (order.positions[0] - 1, *order.positions)
    steps = compute_step_indices(positions, "numbers in the file names")[0]
    return SectionOrder((unnumbered, *order.files), positions, tuple(steps))
