"""Re-encoding a file, with the same UID and pixel values, for a peer that refuses its syntax."""

from io import BytesIO
from pathlib import Path

import numpy as np
from pydicom import dcmread
from pydicom.dataset import Dataset
from pydicom.filebase import DicomIO
from pydicom.filewriter import write_dataset
from pydicom.uid import UID

from dicom_node.io.attributes import MALFORMED_VALUE_ERRORS
from models.errors import DermnodeError

_WORD_BYTES = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}


class TranscodingError(DermnodeError):
    """The pixels or some other element cannot be decoded."""


def transcode_file(path: Path, syntax: UID) -> BytesIO:
    """Return the data set in an uncompressed little-endian `syntax`. Raises TranscodingError."""
    dataset = dcmread(path)
    source_syntax = dataset.file_meta.TransferSyntaxUID
    encoded = BytesIO()
    stream = DicomIO(encoded)
    stream.is_little_endian, stream.is_implicit_VR = True, syntax.is_implicit_VR
    try:
        if source_syntax.is_compressed and "PixelData" in dataset:
            from dicom_node.io.pixel_decoding import decompress_pixels  # slow to import

            decompress_pixels(dataset, path)
        if not source_syntax.is_little_endian:
            _swap_words(dataset)
        write_dataset(stream, dataset)
    except (*MALFORMED_VALUE_ERRORS, DermnodeError) as error:
        raise TranscodingError(f"it cannot be converted from {source_syntax.name}") from error
    encoded.seek(0)
    return encoded


def _swap_words(dataset: Dataset) -> None:
    """pydicom converts numbers between byte orders, but leaves strings of words as they are."""
    for element in dataset.iterall():
        if element.VR in _WORD_BYTES and element.value:
            words = np.frombuffer(element.value, f"u{_WORD_BYTES[element.VR]}")
            element.value = words.byteswap().tobytes()
