"""Parses a DICOM file up to its Pixel Data, and checks that this is complete (PS3.10)."""

import os
import struct
import tempfile
import zlib
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag

from dicom_node.errors import LimitExceededError, UnreadableFileError
from dicom_node.io.attributes import MALFORMED_VALUE_ERRORS, get_code_string, get_positive_int

MAX_INFLATED_BYTES = 2**31
MAX_ATTRIBUTE_BYTES = 2**24
"""Longer attributes, such as documents and vendors' raw data, are skipped."""

_PREAMBLE_BYTES = 128
_PIXEL_TAGS = frozenset({0x7FE00008, 0x7FE00009, 0x7FE00010})
_UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM, _END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_TRUNCATED_MESSAGE = "The file is truncated: it ends before its content does."


@dataclass(frozen=True)
class Span:
    """A byte range in a file."""

    offset: int
    length: int


@dataclass(frozen=True)
class Part10File:
    """A file's attributes, and the location of its pixels in the stream that `open` returns."""

    path: Path
    dataset: Dataset
    """Everything before the pixels."""
    syntax: str
    native: Span | None = None
    """The pixels, where they are not encapsulated."""
    fragments: tuple[Span, ...] = ()
    """Encapsulated pixels: the offset table, then the fragments."""
    swapped_words: bool = False
    """Whether the pixels are big-endian 16-bit words, whatever the size of a sample."""

    @property
    def frame_count(self) -> int:
        """The number of frames, or 0 without pixel data."""
        if self.native is None and not self.fragments:
            return 0
        return get_positive_int(self.dataset, "NumberOfFrames") or 1

    @property
    def is_deflated(self) -> bool:
        """Whether the whole data set is compressed with deflate."""
        return self.syntax == uid.DeflatedExplicitVRLittleEndian

    def open(self) -> BufferedReader:
        """Open the file, or for the deflated syntax its inflated data set."""
        if not self.is_deflated:
            return self.path.open("rb")
        with self.path.open("rb") as file:
            _read_meta(file)
            return _inflate(file)


def is_dicom(path: Path) -> bool:
    """Return whether the file's content is DICOM, whatever its suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _find_data_start(file) is not None


def read_part10_file(path: Path) -> Part10File:
    """Parse a file. Raises UnreadableFileError or LimitExceededError; OSError for disk errors."""
    with path.open("rb") as file:
        try:
            meta = _read_meta(file)
            if get_code_string(meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
                return _read_body(path, meta, file)
            with _inflate(file) as inflated:
                return _read_body(path, meta, inflated)
        except (*MALFORMED_VALUE_ERRORS, zlib.error) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            # The cause may quote the file's content.
            raise UnreadableFileError(
                "The file is damaged or truncated: it cannot be parsed."
            ) from None


def _find_data_start(file: BinaryIO) -> int | None:
    """Where the attributes begin. Some programs save a data set with no preamble."""
    header = file.read(_PREAMBLE_BYTES + 4)
    if header[_PREAMBLE_BYTES:] == b"DICM":
        return len(header)
    return 0 if header[:2] in (b"\x02\x00", b"\x08\x00") and header[3:4] == b"\x00" else None


def _read_meta(file: BinaryIO) -> FileMetaDataset:
    start = _find_data_start(file)
    if start is None:
        raise UnreadableFileError("The file is not DICOM.")
    file.seek(start)
    return FileMetaDataset(read_dataset(file, False, True, stop_when=lambda t, *_: t >> 16 != 2))


def _inflate(file: BinaryIO) -> BufferedReader:
    """Inflate into an anonymous temporary file, so that memory use is bounded."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    with tempfile.TemporaryFile() as inflated:
        while not inflater.eof:
            deflated = inflater.unconsumed_tail or file.read(2**16)
            if not inflated.write(inflater.decompress(deflated, 2**22)) and not deflated:
                raise UnreadableFileError(_TRUNCATED_MESSAGE)
            if inflated.tell() > MAX_INFLATED_BYTES:
                raise LimitExceededError(
                    f"The file inflates to over {MAX_INFLATED_BYTES >> 30} GiB."
                )
        inflated.seek(0)
        return os.fdopen(os.dup(inflated.fileno()), "rb")


def _read_body(path: Path, meta: FileMetaDataset, file: BinaryIO) -> Part10File:
    size = os.fstat(file.fileno()).st_size
    syntax = get_code_string(meta, "TransferSyntaxUID")
    big_endian = syntax == uid.ExplicitVRBigEndian
    last_tag, last_vr, last_span = 0, "", Span(file.tell(), 0)
    oversized_tags = []

    def is_pixel_element(tag: BaseTag, vr: str | None, length: int) -> bool:
        nonlocal last_tag, last_vr, last_span
        last_tag, last_vr, last_span = int(tag), vr or "", Span(file.tell(), length)
        if last_tag in _PIXEL_TAGS:
            return True
        if MAX_ATTRIBUTE_BYTES < length < _UNDEFINED_LENGTH:
            oversized_tags.append(tag)
        return False

    implicit = syntax in ("", uid.ImplicitVRLittleEndian)
    dataset = read_dataset(
        file, implicit, not big_endian, stop_when=is_pixel_element, defer_size=MAX_ATTRIBUTE_BYTES
    )
    for tag in oversized_tags:
        del dataset[tag]
    if not syntax:
        implicit = bool(dataset.original_encoding[0])
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        meta.TransferSyntaxUID = syntax
    dataset.file_meta = meta

    if last_tag not in _PIXEL_TAGS:
        ends_early = (
            last_span.length != _UNDEFINED_LENGTH and last_span.offset + last_span.length != size
        )
        if ends_early or not dataset:
            raise UnreadableFileError(_TRUNCATED_MESSAGE)
        if "BitsAllocated" in dataset and get_positive_int(dataset, "Rows"):
            raise UnreadableFileError(
                "The file is truncated: it describes an image and holds no pixels."
            )
        return Part10File(path, dataset, syntax)
    if last_span.length == _UNDEFINED_LENGTH:
        return Part10File(path, dataset, syntax, fragments=_index_fragments(file, last_span.offset))
    if last_span.offset + last_span.length > size:
        raise UnreadableFileError(_TRUNCATED_MESSAGE)
    return Part10File(
        path, dataset, syntax, last_span, swapped_words=big_endian and last_vr == "OW"
    )


def _index_fragments(file: BinaryIO, offset: int) -> tuple[Span, ...]:
    """PS3.5 A.4."""
    spans: list[Span] = []
    while True:
        file.seek(offset)
        header = file.read(8)
        if len(header) < 8:
            raise UnreadableFileError(_TRUNCATED_MESSAGE)
        tag, length = struct.unpack("<4sL", header)
        if tag == _END_OF_ITEMS and len(spans) > 1:
            return tuple(spans)
        if tag != _ITEM:
            raise UnreadableFileError(
                "The file is damaged: its compressed pixels are not in fragments."
            )
        spans.append(Span(offset + 8, length))
        offset += 8 + length
