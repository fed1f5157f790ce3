"""Reads stored results back, for display."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.utils import unpack_bits

from dicom_node.errors import UnreadableFileError
from dicom_node.io.part10 import read_part10_file
from dicom_node.io.pixel_decoding import FrameDecoder


@dataclass(frozen=True)
class StoredSegment:
    """One item of a SEG's Segment Sequence."""

    number: int
    label: str
    colour: tuple[int, int, int]
    """sRGB, from 0 to 255."""


def read_segments(path: Path) -> list[StoredSegment]:
    """Return the segments of one of dermnode's SEG files. Reads no pixels."""
    from highdicom.color import CIELabColor  # slow to import

    return [
        StoredSegment(
            item.SegmentNumber,
            item.SegmentLabel,
            CIELabColor.from_dicom_value(item.RecommendedDisplayCIELabValue).to_rgb(clip=True),
        )
        for item in read_part10_file(path).dataset.SegmentSequence
    ]


def read_segment_mask(path: Path, segment_number: int, image_index: int = 0) -> NDArray[np.bool_]:
    """Return one segment's mask on one image, of shape (rows, columns). Unpacks only that frame.

    `image_index` counts the referenced instances from 0, shallowest first, or the frames of a
    multi-frame original. The mask is all False if the SEG has no such frame.
    """
    seg = read_part10_file(path)
    if seg.native is None:
        raise UnreadableFileError("The segmentation has no uncompressed Pixel Data.")
    shape = seg.dataset.Rows, seg.dataset.Columns
    frame_keys = _list_frame_keys(seg.dataset)
    if (segment_number, image_index) not in frame_keys:
        return np.zeros(shape, np.bool_)
    bit_count = shape[0] * shape[1] * seg.dataset.BitsAllocated
    first_byte, first_bit = divmod(frame_keys.index((segment_number, image_index)) * bit_count, 8)
    with seg.open() as file:
        file.seek(seg.native.offset + first_byte)
        data = file.read(-(-(first_bit + bit_count) // 8))
    if seg.dataset.BitsAllocated == 8:
        return np.frombuffer(data, np.uint8).reshape(shape) > 0
    bits = np.asarray(unpack_bits(data))
    return bits[first_bit : first_bit + bit_count].reshape(shape).view(np.bool_)


def read_summary_image(path: Path) -> NDArray[np.uint8]:
    """Return a summary or notice image as RGB, of shape (rows, columns, 3)."""
    return FrameDecoder(read_part10_file(path)).decode_photograph()


def _list_frame_keys(seg: Dataset) -> list[tuple[int, int]]:
    """Return the segment number and the image index of each frame."""
    sop_uids = [
        instance.ReferencedSOPInstanceUID
        for series in seg.ReferencedSeriesSequence
        for instance in series.ReferencedInstanceSequence
    ]
    keys = []
    for groups in seg.PerFrameFunctionalGroupsSequence:
        image = groups.DerivationImageSequence[0].SourceImageSequence[0]
        if "ReferencedFrameNumber" in image:
            index = image.ReferencedFrameNumber - 1
        else:
            index = sop_uids.index(image.ReferencedSOPInstanceUID)
        keys.append((groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber, index))
    return keys
