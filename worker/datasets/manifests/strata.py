"""Manifests of confocal stacks, with their strata annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path

from models.holdout import Split
from models.strata.findings import StrataAnnotation
from worker.datasets.manifests.cells import ANNOTATION_COLUMNS, NOT_REACHED
from worker.datasets.manifests.csv_io import InvalidManifestError
from worker.datasets.manifests.manifest import KNOWN_COLUMNS, ManifestRow, read_manifest

_KNOWN_SUBGROUPS = ("sex", "body_site")


@dataclass(frozen=True)
class StrataRow:
    """One stack of a manifest."""

    line: int
    path: Path
    series: str
    """The Series Instance UID, where the path holds several series."""
    part: int | None
    """Which stack, counted from 1, where the series holds several."""
    subject: str
    annotation: StrataAnnotation | None
    """None until the stack is annotated."""
    unusable: bool
    simulated: bool
    split: Split | None
    groups: Mapping[str, str]
    cells: ManifestRow = field(compare=False)

    @property
    def stack_key(self) -> tuple[Path, str, int | None]:
        """Equal for rows that name the same stack."""
        return self.path.resolve(), self.series, self.part


def read_strata_manifest(file: Path, required_columns: Sequence[str] = ()) -> list[StrataRow]:
    """Return all rows, annotated or not. Raises InvalidManifestError naming each invalid row."""
    manifest = read_manifest(file)
    manifest.require_columns("stack", *required_columns)
    line_by_stack: dict[object, int] = {}

    def parse_unique_row(cells: ManifestRow) -> StrataRow:
        row = _parse_row(cells)
        if (first_line := line_by_stack.setdefault(row.stack_key, row.line)) != row.line:
            raise InvalidManifestError(f"the same stack as on line {first_line}")
        return row

    return manifest.parse_rows(parse_unique_row)


def save_annotation(
    file: Path, row: StrataRow, annotation: StrataAnnotation | None, unusable: bool = False
) -> None:
    """Save one row's annotation. Rereads `file` first, to keep concurrent edits."""
    if annotation:
        check_annotation(annotation)
    manifest = read_manifest(file)
    for current_row in manifest.rows:
        if current_row.get_text("stack") and _parse_stack_key(current_row) == (
            row.path,
            row.series,
            row.part,
        ):
            cells: dict[str, object] = {}
            if annotation != _parse_annotation(current_row):
                cells = build_annotation_cells(annotation)
                cells |= {
                    name: cells[name] or "" for name in ANNOTATION_COLUMNS
                }  # adds the columns
            if unusable != current_row.get_flag("unusable"):
                cells["unusable"] = "yes" if unusable else None
            manifest.update_row(current_row, cells)
            return
    raise InvalidManifestError(f"the stack on line {row.line} is no longer in {file}")


def build_annotation_cells(annotation: StrataAnnotation | None) -> dict[str, object]:
    """Return the annotation columns. All empty means unannotated, hence "not reached"."""
    cells: dict[str, object] = asdict(annotation or StrataAnnotation(None, None, None))
    if annotation and annotation.ve_start is None:
        cells["ve_start"] = NOT_REACHED
    return cells


def check_annotation(annotation: StrataAnnotation, section_count: int | None = None) -> None:
    """Raise InvalidManifestError unless the indices are in anatomical order and in range."""
    cells = asdict(annotation)
    for upper, lower in pairwise(ANNOTATION_COLUMNS):
        if cells[upper] is None and cells[lower] is not None:
            raise InvalidManifestError(
                f"{lower} is marked and {upper} is not; write 1 if the stack begins below it"
            )
    previous_name, previous_start = "the first section", 1
    for name in ("surface", *ANNOTATION_COLUMNS):
        if (start := cells[name]) is None:
            continue
        if start < previous_start:
            raise InvalidManifestError(
                f"{name} ({start}) is above {previous_name} ({previous_start})"
            )
        if section_count is not None and start > section_count:
            raise InvalidManifestError(
                f"{name} is {start}, but the stack has {section_count} sections"
            )
        previous_name, previous_start = name, start


def _parse_stack_key(row: ManifestRow) -> tuple[Path, str, int | None]:
    return row.get_path("stack"), row.get_text("series"), row.get_ordinal("part")


def _parse_row(row: ManifestRow) -> StrataRow:
    unusable = row.get_flag("unusable")
    if not unusable:
        row.get_existing_path("stack")
    group_columns = [
        name for name in row.cells if name not in KNOWN_COLUMNS or name in _KNOWN_SUBGROUPS
    ]
    return StrataRow(
        row.line,
        *_parse_stack_key(row),
        subject=row.cells.get("subject", ""),
        annotation=_parse_annotation(row),
        unusable=unusable,
        simulated=row.get_flag("simulated"),
        split=row.get_split(),
        groups={name: row.cells[name] for name in group_columns if row.cells[name]},
        cells=row,
    )


def _parse_annotation(row: ManifestRow) -> StrataAnnotation | None:
    if not any(map(row.get_text, ANNOTATION_COLUMNS)):
        return None
    ve, dej, pd = map(row.get_ordinal, ANNOTATION_COLUMNS)
    annotation = StrataAnnotation(ve, dej, pd, row.get_ordinal("surface"))
    check_annotation(annotation)
    return annotation
