"""The result of each input, and the rows of measurements.csv."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from models.errors import DermnodeError, InputDeclinedError, JobHeldError
from models.findings import Classification, Note
from models.measurement import Measurement, format_measurement
from models.strata.findings import INTERFACE_STRATA, DepthOrigin, get_depth_key
from worker.datasets.inputs import BatchInput, InputIgnoredError

_LEADING_COLUMNS = ("number", "input", "state", "reason")
_DEPTH_COLUMNS = {
    get_depth_key(stratum, origin): get_depth_key(stratum, DepthOrigin.SURFACE)
    for stratum in INTERFACE_STRATA
    for origin in DepthOrigin
}
"""The table has one column for each depth, and gives the origin in `depths_from`."""


class BatchState(StrEnum):
    """The values of the `state` column."""

    DONE = "done"
    IGNORED = "ignored"
    DECLINED = "declined"
    HELD = "held"
    FAILED = "failed"

    @property
    def is_error(self) -> bool:
        """Whether it makes the command exit with status 1."""
        return self not in (BatchState.DONE, BatchState.IGNORED)


_STATE_BY_ERROR_TYPE = {
    InputIgnoredError: BatchState.IGNORED,
    InputDeclinedError: BatchState.DECLINED,
    JobHeldError: BatchState.HELD,
}


def classify_error(error: DermnodeError) -> BatchState:
    """Return the state of an input that raised `error`."""
    states = (
        state for error_type, state in _STATE_BY_ERROR_TYPE.items() if isinstance(error, error_type)
    )
    return next(states, BatchState.FAILED)


@dataclass(frozen=True)
class BatchResult:
    """The outcome of one analysis of one stack or photograph."""

    label: str
    """The input's number, with a suffix if it has several stacks or analyses: 0007 or 0007-2."""
    state: BatchState
    reason: str = ""
    measurements: tuple[Measurement, ...] = ()
    classifications: tuple[Classification, ...] = ()
    notes: tuple[Note, ...] = ()
    details: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_error(cls, label: str, error: DermnodeError) -> Self:
        return cls(label, classify_error(error), str(error))

    def format_lines(self) -> list[tuple[str, str]]:
        """Return the name and formatted value of each reported measurement and classification."""
        return [
            *((item.name, format_measurement(item)) for item in self.measurements if item.reported),
            *((item.name, item.value) for item in self.classifications if item.reported),
        ]


def build_table(results: Sequence[tuple[BatchInput, BatchResult]]) -> list[dict[str, object]]:
    """Return rows with the same keys: outcome, manifest columns, findings, then details."""
    outcomes = [
        dict(
            zip(
                _LEADING_COLUMNS,
                (result.label, str(batch_input.path), result.state, result.reason),
                strict=True,
            )
        )
        for batch_input, result in results
    ]
    finding_rows = _align_columns(
        [
            _build_measurement_cells(result.measurements)
            | {item.key: item.value for item in result.classifications}
            for _, result in results
        ]
    )
    details = _align_columns(
        [_build_detail_cells(batch_input, result) for batch_input, result in results]
    )
    reserved_columns = {*_LEADING_COLUMNS, *finding_rows[0], *details[0]}
    cells = [batch_input.row.cells if batch_input.row else {} for batch_input, _ in results]
    names = dict.fromkeys(name for row in cells for name in row)
    manifest_rows = [
        {f"manifest_{name}" if name in reserved_columns else name: row.get(name) for name in names}
        for row in cells
    ]
    return [
        {**outcome, **row, **finding_cells, **detail}
        for outcome, row, finding_cells, detail in zip(
            outcomes, manifest_rows, finding_rows, details, strict=True
        )
    ]


def _build_measurement_cells(measurements: Sequence[Measurement]) -> dict[str, object]:
    cells: dict[str, object] = {}
    for measurement in measurements:
        low, high = measurement.interval or (None, None)
        column = _get_column_name(measurement)
        cells[column] = "" if measurement.value is None else measurement.value
        cells |= {f"{column}_low": low, f"{column}_high": high}
    return cells


def _get_column_name(measurement: Measurement) -> str:
    return _DEPTH_COLUMNS.get(measurement.key, measurement.key)


def _build_detail_cells(batch_input: BatchInput, result: BatchResult) -> dict[str, object]:
    header = batch_input.header
    identity_columns = ("patient_id", "issuer", "study_uid", "series_uid") if header else ()
    cells = {"remarks": _format_remarks(result.measurements)}
    cells |= {name: getattr(header, name) for name in identity_columns} | result.details
    # As the column names spell it, which keeps most tables ASCII.
    return {name: text.replace("µm", "um") if text else None for name, text in cells.items()}


def _format_remarks(measurements: Sequence[Measurement]) -> str:
    """Such as "not reached: dej_depth_um, pd_depth_um"."""
    columns_by_remark = defaultdict(list)
    for measurement in measurements:
        columns_by_remark[measurement.remark].append(_get_column_name(measurement))
    return "; ".join(
        f"{remark}: {', '.join(columns_by_remark[remark])}"
        for remark in columns_by_remark
        if remark
    )


def _align_columns(rows: Sequence[dict[str, object]]) -> list[dict[str, object]]:
    """Keep the columns that some row gives a value, even an empty one. Empty becomes None."""
    names = dict.fromkeys(name for row in rows for name in row)
    used_columns = [name for name in names if any(row.get(name) is not None for row in rows)]
    return [
        {name: None if row.get(name) == "" else row.get(name) for name in used_columns}
        for row in rows
    ]
