"""Escaping CSV cells against formula injection in spreadsheets."""

import re

_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def escape_cell(value: object) -> str:
    """Return `value` as text, prefixed with an apostrophe if it could start a formula."""
    text = "" if value is None else str(value)
    return f"'{text}" if _is_formula(text) else text


def unescape_cell(cell: str) -> str:
    """Invert `escape_cell`."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)
