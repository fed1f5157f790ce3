"""Reads and writes manifests. Paths are relative to the file."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from models.errors import DermnodeError
from models.holdout import Split
from worker.datasets.manifests.cells import (
    ANNOTATION_COLUMNS,
    clean_cell,
    parse_flag,
    parse_micrometres,
    parse_ordinal,
    parse_split,
)
from worker.datasets.manifests.csv_io import (
    CsvDocument,
    InvalidManifestError,
    read_csv,
    write_csv,
)

PATH_COLUMNS = ("stack", "image", "path")
"""The first of these that a manifest has names its inputs."""
IDENTITY_COLUMNS = (
    *("patient_id", "patient_name", "birth_date", "sex", "issuer", "accession"),
    *("study_uid", "study_date", "description", "body_site", "lesion"),
)
KNOWN_COLUMNS = (
    *PATH_COLUMNS,
    *("series", "part", "sections", "subject", "split", "unusable", "simulated", "notes"),
    *("pixel_um", "step_um", "surface", "mask", "region"),
    *ANNOTATION_COLUMNS,
    *IDENTITY_COLUMNS,
)
_MAX_REPORTED_ERRORS = 20


@dataclass(frozen=True)
class ManifestRow:
    """One data row. Its methods read an absent column as empty, and raise InvalidManifestError."""

    line: int
    """The 1-based row number, as a spreadsheet shows it."""
    cells: Mapping[str, str]
    """Known columns are validated, and their missing-value markers such as NA are empty."""
    directory: Path

    def get_text(self, column: str) -> str:
        return self.cells.get(column, "")

    def get_flag(self, column: str) -> bool:
        return parse_flag(column, self.get_text(column))

    def get_required_text(self, column: str) -> str:
        if not (cell := self.cells.get(column)):
            raise InvalidManifestError(f"{column} is empty")
        return cell

    def get_path(self, column: str) -> Path:
        return self.directory / self.get_required_text(column).replace("\\", "/")

    def get_existing_path(self, column: str) -> Path:
        path = self.get_path(column)
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name too long)
            raise InvalidManifestError(f"{column}: there is no {str(path)!r}")
        return path

    def get_micrometres(self, column: str) -> float | None:
        return parse_micrometres(column, self.get_text(column))

    def get_ordinal(self, column: str) -> int | None:
        return parse_ordinal(column, self.get_text(column))

    def get_split(self) -> Split | None:
        return parse_split("split", self.get_text("split"))


@dataclass(frozen=True)
class Manifest:
    """A manifest file with validated cells."""

    file: Path
    document: CsvDocument
    path_column: str
    rows: tuple[ManifestRow, ...]

    def require_columns(self, *columns: str) -> None:
        """Raise InvalidManifestError unless the header has all of `columns`."""
        if missing_columns := [column for column in columns if column not in self.document.columns]:
            raise InvalidManifestError(f"{self.file} has no column {' or '.join(missing_columns)}")

    def parse_rows[T](self, parser: Callable[[ManifestRow], T]) -> list[T]:
        """Apply `parser` to each row. Raises one InvalidManifestError for all rows that fail."""
        parsed, errors = [], []
        for row in self.rows:
            try:
                parsed.append(parser(row))
            except DermnodeError as error:
                errors.append((row.line, str(error)))
        raise_row_errors(self.file, errors)
        return parsed

    def update_row(self, row: ManifestRow, cells: Mapping[str, object]) -> None:
        """Save these cells of one row, adding columns as needed, and keep all else as it is."""
        self._save_changes({row.line: cells})

    def append_rows(self, rows: Iterable[Mapping[str, object]]) -> None:
        """Append `rows`. Rereads the file first, to keep edits made since `read_manifest`."""
        current = read_manifest(self.file)
        current._save_changes(dict(enumerate(rows, len(current.document.records) + 1)))

    def _save_changes(self, changes: Mapping[int, Mapping[str, object]]) -> None:
        records: list[list[object]] = [list(record) for record in self.document.records]
        records += [[] for line in changes if line > len(self.document.records)]
        filled_columns = (name for row in changes.values() for name in row if row[name] is not None)
        added_columns = [
            name for name in dict.fromkeys(filled_columns) if name not in self.document.columns
        ]
        columns = self.document.columns + added_columns
        records[self.document.header_index] += added_columns
        for line in {*changes, *(row.line for row in self.rows)}:
            record = records[line - 1]
            record += [""] * (len(columns) - len(record))
            for name in changes.get(line, {}).keys() & columns:
                record[columns.index(name)] = _relativise_path(
                    changes[line][name], self.file.parent
                )
        write_csv(self.file, records, self.document.separator)


def read_manifest(file: Path, extra_columns: Sequence[str] = ()) -> Manifest:
    """Read `file`. Raises InvalidManifestError with the line, column and value of bad cells.

    The names of `extra_columns` are matched like those of known ones. Their cells are not checked.
    """
    if not file.is_file():
        raise InvalidManifestError(f"there is no manifest {file}")
    document = read_csv(file, (*KNOWN_COLUMNS, *extra_columns))
    columns = document.columns
    path_column = next((name for name in PATH_COLUMNS if name in columns), None)
    if path_column is None:
        raise InvalidManifestError(
            f"{file} is not a manifest: it has no column named stack or image"
        )
    if duplicates := {name for name in columns if name and columns.count(name) > 1}:
        raise InvalidManifestError(f"{file} has two columns named {min(duplicates)!r}")
    _check_flag_columns(file, columns)
    rows, errors = [], []
    for line, record in enumerate(
        document.records[document.header_index + 1 :], document.header_index + 2
    ):
        values = [cell.strip() for cell in record] + [""] * (len(columns) - len(record))
        cells = {name: value for name, value in zip(columns, values, strict=False) if name}
        is_comment = values[0].startswith("# ") and not any(values[1:])
        if is_comment or not any(values) or record == document.records[document.header_index]:
            continue
        if any(values[len(columns) :]):
            errors.append((line, f"more cells than columns; is a {document.separator!r} unquoted?"))
            continue
        for name in cells.keys() & KNOWN_COLUMNS:
            try:
                cells[name] = clean_cell(name, cells[name])
            except InvalidManifestError as error:
                errors.append((line, str(error)))
        rows.append(ManifestRow(line, cells, file.parent))
    raise_row_errors(file, errors)
    if not rows:
        raise InvalidManifestError(f"{file} has no rows")
    return Manifest(file, document, path_column, tuple(rows))


def write_manifest(file: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write `rows` with their keys as columns, and each Path relative to `file`'s directory."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[_relativise_path(row.get(column), file.parent) for column in columns] for row in rows]
    file.parent.mkdir(parents=True, exist_ok=True)
    write_csv(file, [columns, *cells])


def raise_row_errors(file: Path, errors: Sequence[tuple[int, str]]) -> None:
    """Raise InvalidManifestError if there are `errors`: pairs of line number and message."""
    if errors:
        lines = [f"line {line}: {message}" for line, message in sorted(errors)]
        if (omitted_count := len(lines) - _MAX_REPORTED_ERRORS) > 0:
            lines[_MAX_REPORTED_ERRORS:] = [f"and {omitted_count} more"]
        raise InvalidManifestError("\n  ".join([f"{file} has rows that cannot be used:", *lines]))


def _check_flag_columns(file: Path, columns: Sequence[str]) -> None:
    """A misspelt flag column would be read as a subgroup, and every row's flag as no."""
    missing_columns = [name for name in ("simulated", "unusable") if name not in columns]
    for column in columns:
        if similar := difflib.get_close_matches(column.casefold(), missing_columns, cutoff=0.87):
            raise InvalidManifestError(
                f"{file} has a column {column!r}; rename it if it is {similar[0]}"
            )


def _relativise_path(value: object, directory: Path) -> object:
    if not isinstance(value, Path):
        return value
    target, start = value.parent.resolve() / value.name, directory.resolve()
    same_drive = target.anchor == start.anchor
    return Path(os.path.relpath(target, start) if same_drive else target).as_posix()
