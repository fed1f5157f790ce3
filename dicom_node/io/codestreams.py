"""Parses and decodes JPEG, JPEG-LS and JPEG 2000 frames.

A stream's own size and colour model take precedence over the DICOM header's, which converters get
wrong.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile

DECODING_ERRORS = (
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
    IndexError,
    EOFError,
    struct.error,
)
"""What Pillow and imagecodecs raise on damaged data."""

_BASELINE, _LOSSLESS, _JPEG_LS = 0xC0, 0xC3, 0xF7
_FRAME_MARKERS = {*range(0xC0, 0xD0), _JPEG_LS} - {0xC4, 0xC8, 0xCC}
_SCAN, _JFIF, _ADOBE, _COMMENT = 0xDA, 0xE0, 0xEE, 0xFE
_APP2, _ICC_IDENTIFIER = 0xE2, b"ICC_PROFILE\0"
_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_JPEG_2000, _CODING_STYLE = b"\xff\x4f\xff\x51", b"\xff\x52"


@dataclass(frozen=True)
class Codestream:
    """One compressed frame, with the parameters in its own header."""

    data: bytes
    rows: int
    columns: int
    components: int
    bits: int
    process: int | None
    """The marker of a JPEG or JPEG-LS frame; None for JPEG 2000."""
    is_ybr: bool | None = None
    """Whether the components are luminance and chrominance, where the stream shows it."""
    icc_profile: bytes | None = None

    @property
    def is_baseline(self) -> bool:
        """Whether it is JPEG Baseline (process 1)."""
        return self.process == _BASELINE

    @property
    def is_reducible(self) -> bool:
        """Whether it is 8-bit lossy JPEG, the kind that cameras write."""
        return self.bits == 8 and self.process not in (None, _LOSSLESS, _JPEG_LS)

    def decode_samples(self) -> NDArray[Any]:
        """Return (rows, columns[, components]) as coded. JPEG 2000 inverts its colour transform."""
        if self.process is None:
            return np.asarray(imagecodecs.jpeg2k_decode(self.data, planar=False))
        if self.process == _JPEG_LS:
            return np.asarray(imagecodecs.jpegls_decode(self.data))
        space = "RGB" if self.components == 3 else "GRAYSCALE"
        return np.asarray(
            imagecodecs.jpeg8_decode(self.data, colorspace=space, outcolorspace=space)
        )

    def decode_reduced(self, factor: int, *, is_ybr: bool) -> NDArray[np.uint8]:
        """Return grey or RGB samples, reduced by `factor` (1, 2, 4 or 8) while decoding."""
        image = JpegImageFile(io.BytesIO(self.data))
        image.draft(None, (max(self.columns // factor, 1), max(self.rows // factor, 1)))
        if self.components == 3:
            image.tile = [image.tile[0]._replace(args=("RGB", "YCbCr" if is_ybr else "RGB"))]
        return np.array(image)


def parse_codestream(data: bytes) -> Codestream:
    """Parse the header of a frame without decoding it. Raises as a decoder would."""
    if not data.startswith(_START_OF_IMAGE):
        return _parse_jpeg_2000(data)
    segments = list(_iter_segments(data))
    if data.find(_END_OF_IMAGE, segments[-1][1]) < 0:
        raise ValueError("the JPEG stream has no end-of-image marker")
    bodies = [(marker, data[start + 4 : end]) for marker, start, end in segments]
    ((process, frame),) = (segment for segment in bodies if segment[0] in _FRAME_MARKERS)
    bits, rows, columns, components = struct.unpack_from(">BHHB", frame)
    lossy_colour = components == 3 and process not in (_LOSSLESS, _JPEG_LS)
    is_ybr = _detect_ybr(bodies, frame) if lossy_colour else None
    return Codestream(data, rows, columns, components, bits, process, is_ybr, _join_profile(bodies))


def strip_jpeg_metadata(jpeg: bytes) -> bytes:
    """Return `jpeg` without EXIF (location, owner, thumbnail), comments and appended files."""
    segments = list(_iter_segments(jpeg))
    retained = [
        jpeg[start:end]
        for marker, start, end in segments[:-1]
        if marker in (_JFIF, _ADOBE) or not _JFIF <= marker <= _COMMENT
    ]
    _, scan, scan_data_offset = segments[-1]
    return b"".join(
        [_START_OF_IMAGE, *retained, jpeg[scan : jpeg.index(_END_OF_IMAGE, scan_data_offset) + 2]]
    )


def _parse_jpeg_2000(data: bytes) -> Codestream:
    """ISO 15444-1 A.5.1 and A.6.1. The JP2 file that some devices wrap around it is dropped."""
    data = data[data.index(_START_OF_JPEG_2000) :]
    right, bottom, left, top, components, depth = struct.unpack_from(">8x4L16xHB", data)
    start = 2
    while not data.startswith(_CODING_STYLE, start):
        start += 2 + struct.unpack_from(">2xH", data, start)[0]
    decodes_to_rgb = data[start + 8] == 1
    bits = (depth & 0x7F) + 1
    return Codestream(
        data, bottom - top, right - left, components, bits, None, False if decodes_to_rgb else None
    )


def _iter_segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """Marker, start and end of each segment, up to the first scan's header (ISO 10918-1 B.1)."""
    start, marker = 2, 0
    while marker != _SCAN:
        start = jpeg.index(0xFF, start)
        marker, length = struct.unpack_from(">xBH", jpeg, start)
        if marker in (0x00, 0xFF):
            start += 1
            continue
        yield marker, start, start + 2 + length
        start += 2 + length


def _join_profile(segments: list[tuple[int, bytes]]) -> bytes | None:
    """ICC.1 B.4: each chunk starts with its sequence number and the chunk count."""
    chunks = sorted(
        body.removeprefix(_ICC_IDENTIFIER)
        for marker, body in segments
        if marker == _APP2 and body.startswith(_ICC_IDENTIFIER)
    )
    return b"".join(chunk[2:] for chunk in chunks) or None


def _detect_ybr(segments: list[tuple[int, bytes]], frame: bytes) -> bool | None:
    names, sampling = frame[6::3], frame[7::3]
    if len(set(sampling)) > 1:
        return True  # only chrominance is ever subsampled
    for marker, body in segments:
        if marker == _ADOBE and body.startswith(b"Adobe"):
            return any(body[11:12])
    if names.upper() == b"RGB":
        return False
    return any(marker == _JFIF and body.startswith(b"JFIF") for marker, body in segments) or None
