"""Size limits for decoding, checked before any memory is allocated."""

from models.errors import InputDeclinedError

MAX_FRAME_BYTES = 2**30
"""One decoded section or mosaic."""
MAX_PHOTOGRAPH_PIXELS = 120_000_000
MAX_PHOTOGRAPHS = 200
"""In one series."""
MAX_SECTIONS = 5000
"""In one series or export."""

_RATIO_CHECK_THRESHOLD_BYTES = 2**26
_MAX_COMPRESSION_RATIO = 500


def check_image(
    rows: int, columns: int, bytes_per_pixel: int, frame_count: int, stored_bytes: int
) -> None:
    """Raise InputDeclinedError if a frame is too large, or its compression ratio implausible."""
    frame_bytes = rows * columns * bytes_per_pixel
    if frame_bytes > MAX_FRAME_BYTES:
        raise InputDeclinedError(
            f"An image of {columns} x {rows} pixels is past the limit of "
            f"{MAX_FRAME_BYTES >> 30} GiB for one frame."
        )
    max_decoded_bytes = max(_RATIO_CHECK_THRESHOLD_BYTES, _MAX_COMPRESSION_RATIO * stored_bytes)
    if frame_count * frame_bytes > max_decoded_bytes:
        raise InputDeclinedError(
            f"The file claims {frame_count * rows * columns:,} pixels, "
            f"too many for its {stored_bytes:,} bytes."
        )


def check_photograph(rows: int, columns: int) -> None:
    """Raise InputDeclinedError if the photograph exceeds MAX_PHOTOGRAPH_PIXELS."""
    if rows * columns > MAX_PHOTOGRAPH_PIXELS:
        raise InputDeclinedError(
            f"A photograph of {columns} x {rows} pixels is past the limit of "
            f"{MAX_PHOTOGRAPH_PIXELS // 10**6} megapixels."
        )


def check_count(count: int, max_count: int, item_name: str) -> None:
    """Raise InputDeclinedError if `count` exceeds `max_count`. `item_name` is a plural noun."""
    if count > max_count:
        raise InputDeclinedError(
            f"There are {count:,} {item_name}, past the limit of {max_count:,}."
        )
