"""CSV files as spreadsheets save them: the one reader and the one writer."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from models.errors import DermnodeError
from worker.storage.atomic_write import write_atomically
from worker.text.csv_escaping import escape_cell, unescape_cell

MAX_FILE_SIZE_MB = 50
_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 50


class InvalidManifestError(DermnodeError):
    """A manifest cannot be used. The message names the file, the line and the remedy."""


@dataclass(frozen=True)
class CsvDocument:
    """All records of a file, including titles and empty rows, so that saving preserves them."""

    records: list[list[str]]
    separator: str
    header_index: int
    """The index of the record that names the columns."""
    columns: list[str]
    """Known columns under their canonical names, the others as written."""


def read_csv(file: Path, known_columns: Collection[str]) -> CsvDocument:
    """Read `file` with the separator and header row that match the most `known_columns`."""
    if file.stat().st_size > MAX_FILE_SIZE_MB * 1e6:
        raise InvalidManifestError(
            f"{file} exceeds the limit of {MAX_FILE_SIZE_MB} MB for a manifest"
        )
    column_by_key = {_normalise_column_name(name): name for name in known_columns}
    try:
        text = file.read_bytes().decode("utf-8-sig")
        _, _, separator, header_index = max(
            (
                sum(_normalise_column_name(cell) in column_by_key for cell in record),
                -index,
                separator,
                index,
            )
            for separator in _SEPARATORS
            for index, record in enumerate(
                islice(_parse_records(text + "\n", separator, strict=False), _MAX_HEADER_LINE)
            )
        )
        records = list(_parse_records(text + "\n", separator, strict=True))
    except UnicodeDecodeError:
        raise InvalidManifestError(f'{file} is not UTF-8 text; save it as "CSV UTF-8"') from None
    except csv.Error as error:
        raise InvalidManifestError(f"{file} is not CSV: {error}; look for a stray quote") from None
    while len(records) > header_index + 1 and not records[-1]:
        records.pop()
    columns = [
        column_by_key.get(_normalise_column_name(cell), cell.strip())
        for cell in records[header_index]
    ]
    return CsvDocument(records, separator, header_index, columns)


def write_csv(file: Path, records: Iterable[Sequence[object]], separator: str = ",") -> None:
    """Replace `file` atomically, escaping cells that a spreadsheet would run as formulas."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows(map(escape_cell, row) for row in records)
    text = buffer.getvalue()
    # Excel needs the byte order mark for all but ASCII, and scripts are better off without it.
    content = text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")
    try:
        with write_atomically(file.resolve()) as temporary_path:
            temporary_path.write_bytes(content)
    except PermissionError as error:
        raise InvalidManifestError(f"cannot write {file}; is it open in a spreadsheet?") from error


def _parse_records(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    for record in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
        yield [unescape_cell(cell) for cell in record]


def _normalise_column_name(name: str) -> str:
    """Map "Pixel (µm)", "pixelUm" and "pixel_um" to the same key."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold().replace("μ", "u"))
