"""Attributes as Explicit VR Little Endian bytes (PS3.5 7.1.2).

pydicom takes some 40 µs to make and write an attribute, and the results of a stack have thousands,
most of them the same in every file. So what repeats is encoded once, and merged with `|`.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.encaps import encapsulate
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

if TYPE_CHECKING:
    from pydicom.sr.coding import Code  # its package loads large code tables

EncodedDataset = dict[int, bytes]
"""Whole data elements, by tag."""

_STRUCT_FORMATS = {"US": "H", "UL": "L", "AT": "H"}
_PIXEL_DATA = 0x7FE00010
_END_OF_ITEMS = struct.pack("<HHL", 0xFFFE, 0xE0DD, 0)


def encode_dataset(dataset: Dataset, character_set: Sequence[str] = ()) -> EncodedDataset:
    """Encode any dataset. pydicom encodes values that are neither sequences nor ASCII text."""
    result = {}
    for element in dataset:
        tag, vr, value = int(element.tag), element.VR, element.value
        if vr == "SQ":
            value = [encode_dataset(item, character_set) for item in value]
        if vr == "SQ" or (isinstance(value, str) and value.isascii()):
            result[tag] = _encode_element(tag, vr, value)
        else:
            buffer = DicomBytesIO()
            buffer.is_little_endian, buffer.is_implicit_VR = True, False
            write_data_element(buffer, element, list(character_set))
            result[tag] = buffer.getvalue()
    return result


def encode_elements(**values: Any) -> EncodedDataset:
    """Encode ASCII text, numbers, bytes or sequences of EncodedDataset by keyword. Omits None."""
    result = {}
    for keyword, value in values.items():
        if value is not None:
            tag, vr = _look_up_keyword(keyword)
            result[tag] = _encode_element(tag, vr, value)
    return result


def encode_command_elements(**values: Any) -> EncodedDataset:
    """Encode attributes by keyword in Implicit VR, as in a command set. Empty text is omitted."""
    result = {}
    for keyword, value in values.items():
        tag, vr = _look_up_keyword(keyword)
        if body := _encode_value(vr, value):
            result[tag] = struct.pack("<HHL", tag >> 16, tag & 0xFFFF, len(body)) + body
    return result


@cache
def encode_code_sequence(concept: Code) -> tuple[EncodedDataset]:
    """Return the value of a code sequence with `concept` as its only item."""
    value, scheme, meaning, _ = concept
    return (encode_elements(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning),)


def join_elements(attributes: EncodedDataset) -> bytes:
    """Concatenate the elements in tag order."""
    return b"".join(attributes[tag] for tag in sorted(attributes))


def encode_native_pixels(
    chunks: Iterable[bytes | memoryview], length: int, vr: str = "OB"
) -> Iterator[bytes | memoryview]:
    """Yield the Pixel Data element for `chunks`, which total `length` bytes."""
    yield _encode_header(_PIXEL_DATA, vr, length + length % 2)
    yield from chunks
    yield bytes(length % 2)


def encapsulate_frame(frame: bytes) -> list[bytes]:
    """Return the Pixel Data element for one compressed frame (PS3.5 A.4)."""
    return [_encode_header(_PIXEL_DATA, "OB", 0xFFFFFFFF), encapsulate([frame]), _END_OF_ITEMS]


def _encode_element(tag: int, vr: str, value: Any) -> bytes:
    body = _encode_value(vr, value)
    return _encode_header(tag, vr, len(body)) + body


def _encode_header(tag: int, vr: str, length: int) -> bytes:
    layout = "<HH2s2xL" if vr in EXPLICIT_VR_LENGTH_32 else "<HH2sH"
    return struct.pack(layout, tag >> 16, tag & 0xFFFF, vr.encode(), length)


@cache
def _look_up_keyword(keyword: str) -> tuple[int, str]:
    return int(Tag(keyword)), dictionary_VR(keyword)


def _encode_value(vr: str, value: Any) -> bytes:
    if vr == "SQ":
        return _encode_items(value)
    if isinstance(value, bytes):
        return value
    values = value if isinstance(value, list | tuple) else [value]
    if vr == "AT":
        values = divmod(Tag(value), 0x10000)
    if vr in _STRUCT_FORMATS:
        return struct.pack(f"<{len(values)}{_STRUCT_FORMATS[vr]}", *values)
    strings = (f"{item:.9g}" if isinstance(item, float) else str(item) for item in values)
    text = "\\".join(strings).encode("ascii", "replace")
    return text + (b"\0" if vr == "UI" else b" ") * (len(text) % 2)


def _encode_items(items: Iterable[EncodedDataset]) -> bytes:
    bodies = map(join_elements, items)
    return b"".join(struct.pack("<HHL", 0xFFFE, 0xE000, len(body)) + body for body in bodies)
