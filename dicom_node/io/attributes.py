"""Tolerant getters for attribute values that are absent, empty, quoted or malformed."""

import math
import struct
from functools import cache

from pydicom import Dataset, Sequence
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

MALFORMED_VALUE_ERRORS = (
    AttributeError,
    BytesLengthException,
    EOFError,
    LookupError,
    NotImplementedError,
    OSError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)
"""What pydicom raises on bytes that do not match their VR."""

_ASCII_VRS = frozenset({"CS", "DS", "IS", "UI"})
_get_tag = cache(Tag)


def _get_value(dataset: Dataset, keyword: str) -> object:
    tag = _get_tag(keyword)
    try:
        element = dataset.get_item(tag)
        if element is None:
            return None
        # Most attributes are read once, and pydicom's conversion is most of a header's time.
        if element.VR in _ASCII_VRS and isinstance(element.value, bytes):
            return element.value.decode("latin-1")
        converted = dataset[tag]
        if converted.VR in CUSTOMIZABLE_CHARSET_VR:
            dataset[tag] = element  # pydicom has replaced the raw bytes, which results must copy
        return converted.value
    except MALFORMED_VALUE_ERRORS:
        return None


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return the value as text that is safe to store, or "". The raw bytes stay in `dataset`."""
    value = _get_value(dataset, keyword)
    if value is None:
        return ""
    joined = "\\".join(map(str, value)) if isinstance(value, MultiValue | list) else str(value)
    return joined.replace("\0", "").encode(errors="replace").decode().strip()


def get_code_string(dataset: Dataset, keyword: str) -> str:
    """Return a UID or defined term in upper case, without the quotes that some converters add."""
    return get_text(dataset, keyword).strip('" ').upper()


def get_floats(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """Return all values, or () if any is not a finite number."""
    try:
        values = tuple(map(float, get_code_string(dataset, keyword).replace(",", ".").split("\\")))
    except ValueError:
        return ()
    return values if all(map(math.isfinite, values)) else ()


def get_float(dataset: Dataset, keyword: str) -> float | None:
    """Return the first value, or None if any is not a finite number."""
    return next(iter(get_floats(dataset, keyword)), None)


def get_positive_int(dataset: Dataset, keyword: str) -> int:
    """Return a positive number that fits an Integer String, else 0."""
    value = get_float(dataset, keyword)
    return int(value) if value is not None and 0 < value < 2**31 else 0


def get_sequence_item(dataset: Dataset, keyword: str, index: int = 0) -> Dataset:
    """Return an item of a sequence, or an empty dataset if it is absent."""
    items = _get_value(dataset, keyword)
    return items[index] if isinstance(items, Sequence) and index < len(items) else Dataset()
