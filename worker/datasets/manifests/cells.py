"""Parsers for manifest cells. Each raises InvalidManifestError with the column and the value."""

import re
from collections.abc import Callable

from models.holdout import Split
from worker.datasets.manifests.csv_io import InvalidManifestError

ANNOTATION_COLUMNS = ("ve_start", "dej_start", "pd_start")
NOT_REACHED = "not reached"

_MISSING_WORDS = frozenset(("NA", "NaN", "nan", "NULL", "null", "None", "none"))
_MISSING_SYMBOLS = frozenset(("N/A", "n/a", "<NA>", "-", "–"))
_MISSING_MARKERS = _MISSING_WORDS | _MISSING_SYMBOLS
"""What R, pandas, SQL clients and people write for a missing value."""
_FOLDED_MISSING_MARKERS = frozenset(map(str.casefold, _MISSING_MARKERS))

_VERBATIM_COLUMNS = ("stack", "image", "path", "mask")
_PERSON_ID_COLUMNS = ("patient_id", "subject", "issuer")
_FREE_TEXT_COLUMNS = ("region", "accession", "lesion", "description", "body_site")
_ID_COLUMNS = (*_PERSON_ID_COLUMNS, "accession", "lesion", "study_uid", "series")
_RECORD_NUMBER_COLUMNS = ("patient_id", "accession")

_FORMULA_ERROR = re.compile(
    r"#(N/?[ADBV]|[^\W\d_]+[!?]|[¡¿][^\W\d_]+[!?]|¡?DIV/0!|#{2,})|Err:\d{3}"
)
_MONTH = "(Jan|Feb|Mar|Mrz|Apr|May|Mai|Jun|Jul|Aug|Sep|Oct|Okt|Nov|Dec|Dez)"
_CORRUPTIONS = (
    (_ID_COLUMNS, r"\d([.,]\d+[eE][+-]?|[eE]\+)\d+", "a number rounded to scientific notation"),
    (_ID_COLUMNS, rf"\d\d?(-|\. ){_MONTH}|{_MONTH}-\d\d", "an identifier converted to a date"),
    (_ID_COLUMNS, r"=\".*\"|'\d+", "an identifier in spreadsheet quoting"),
    (_RECORD_NUMBER_COLUMNS, r"\d+[.,]00?|\d{1,3}(,\d{3})+", "an identifier formatted as a number"),
    (("patient_name", *_PERSON_ID_COLUMNS), r".*[?\ufffd].*", "text with lost characters"),
)
"""The columns, the pattern of a cell that a spreadsheet has changed, and its description."""

_MAX_LENGTH_UM = 1000
"""Above any pixel size or depth step, and below the serial number of a date."""


_SPLITS = dict.fromkeys(("train", "training"), Split.TRAIN) | dict.fromkeys(
    ("test", "testing", "heldout", "holdout", "val", "validation"), Split.TEST
)


def clean_cell(column: str, cell: str) -> str:
    """Validate a cell of a known column. Returns it, or "" for a missing-value marker."""
    if column == "notes":
        return cell
    if _FORMULA_ERROR.fullmatch(cell):
        raise InvalidManifestError(f"{column} is {cell!r}, a spreadsheet error; restore the value")
    if column in _PERSON_ID_COLUMNS and cell in _MISSING_MARKERS:
        raise InvalidManifestError(
            f"{column} is {cell!r}, which may be an identifier or a missing value; "
            "write the identifier or leave the cell empty"
        )
    if _is_missing(column, cell):
        return ""
    for columns, pattern, description in _CORRUPTIONS:
        if column in columns and re.fullmatch(pattern, cell):
            raise InvalidManifestError(
                f"{column} is {cell!r}, {description}; "
                "restore the original value and format the column as text"
            )
    if parser := _PARSERS.get(column):
        parser(column, cell)
    return cell


def parse_flag(column: str, cell: str) -> bool:
    """Parse yes or no. `unusable` may add a reason, or be one as `scan` 0.2.0 wrote it."""
    if re.fullmatch(r"|no?|false|0([.,]0+)?", cell, re.IGNORECASE):
        return False
    if re.fullmatch(r"y|yes|true|1([.,]0+)?", cell, re.IGNORECASE):
        return True
    if column == "unusable" and re.fullmatch(r"(?s)(?i:yes)\W.*|\S+( \S+){2}.*\.", cell):
        return True
    raise InvalidManifestError(f"{column} is {cell!r}, not yes, no or empty")


def parse_micrometres(column: str, cell: str) -> float | None:
    """Parse a length in µm, with a decimal point or comma. Returns None for an empty cell."""
    if not cell:
        return None
    # A leading zero, as in 01.05, is a decimal that a spreadsheet converted to a date.
    match = re.fullmatch(r"\+?(?!0\d)(\d*[.,]?\d+(e[+-]?\d{1,2})?)\s*([uµμ]m)?", cell.lower())
    if not match or not 0 < (value := float(match[1].replace(",", "."))) < _MAX_LENGTH_UM:
        raise InvalidManifestError(
            f"{column} is {cell!r}, not a number of micrometres above 0 and below {_MAX_LENGTH_UM}"
        )
    return value


def parse_ordinal(column: str, cell: str) -> int | None:
    """Parse a 1-based index or a count. Returns None for an empty cell or "not reached"."""
    if not cell or (column in ANNOTATION_COLUMNS and cell.casefold() == NOT_REACHED):
        return None
    match = re.fullmatch(r"\+?(\d{1,6})([.,]00?)?", cell)
    if not match or not int(match[1]):
        raise InvalidManifestError(f"{column} is {cell!r}, not a whole number counted from 1")
    return int(match[1])


def parse_split(column: str, cell: str) -> Split | None:
    """Parse "train", "test" or a synonym. Returns None for an empty cell."""
    split = _SPLITS.get(re.sub(r"[\W_]", "", cell.casefold()))
    if cell and not split:
        raise InvalidManifestError(f"{column} is {cell!r}, not train, test or empty")
    return split


def _is_missing(column: str, cell: str) -> bool:
    if column in (*_VERBATIM_COLUMNS, *_PERSON_ID_COLUMNS):
        return False
    if column == "patient_name":  # Na, Nan and Null are names, in capitals too.
        return cell in _MISSING_SYMBOLS
    if column in _FREE_TEXT_COLUMNS:
        return cell in _MISSING_MARKERS
    return cell.casefold() in _FOLDED_MISSING_MARKERS


_PARSERS: dict[str, Callable[[str, str], object]] = {
    "split": parse_split,
    **dict.fromkeys(("unusable", "simulated"), parse_flag),
    **dict.fromkeys(("pixel_um", "step_um"), parse_micrometres),
    **dict.fromkeys(("part", "sections", "surface", *ANNOTATION_COLUMNS), parse_ordinal),
}
