"""The Segmentation: the segments of all findings, with one frame per segment and image.

highdicom builds the object for a single pixel. The frames are added here, since its way to them
takes the masks at full size in memory, and a patient-based geometry that skin images lack.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from dicom_node.io.dicom_file import RESULT_MARKER, DicomFile, ReferenceTarget
from dicom_node.io.element_encoding import (
    EncodedDataset,
    encode_code_sequence,
    encode_dataset,
    encode_elements,
    encode_native_pixels,
)
from dicom_node.results import codes
from dicom_node.results.description import DescribedFinding, ResultDescription, Segment
from dicom_node.results.instance_writer import (
    SOFTWARE_VERSION,
    InstanceWriter,
    ResultSeries,
    convert_to_ascii,
)
from dicom_node.results.prototypes import (
    PLACEHOLDER_ARGUMENTS,
    create_placeholder_image,
    encode_prototype,
)
from dicom_node.results.provenance import DISCLAIMER
from dicom_node.results.referenced_images import ORIENTATION, ReferencedImages
from dicom_node.results.references import encode_common_instance_reference
from models.bundle import ModelCard

type _ModelSegments = tuple[tuple[Segment, str, str], ...]

_BAND_PIXELS = 2**22
_OUTLINE_WIDTH_FRACTION = 1 / 256
"""Of the long side of the label map."""
_OUTLINE_ONLY = "Outline only: the segment is the region's inner boundary, not its area."
_NOMINAL_SPACING_MM = [1, 1]
"""highdicom cannot read Pixel Measures without a spacing. Viewers assume this one where none is."""
_NO_SCALE = "No scale: the pixel spacing is nominal. Not for diagnosis."
_ONE_BYTE_PER_PIXEL = encode_elements(
    SegmentationType="FRACTIONAL",
    SegmentationFractionalType="OCCUPANCY",
    MaximumFractionalValue=1,
    BitsAllocated=8,
    BitsStored=8,
    HighBit=7,
)
"""The same mask of zeros and ones, in 8 bits a pixel (PS3.3 C.8.20.2.3)."""


@dataclass(frozen=True)
class _Frame:
    segment_number: int
    section: int
    labels: NDArray[np.uint8]
    """The section's label map, in which this segment has the value `label`."""
    label: int
    is_outline: bool = False


def write_segmentation(
    findings: Sequence[DescribedFinding],
    referenced: ReferencedImages,
    writer: InstanceWriter,
    series: ResultSeries,
) -> DicomFile:
    """Write one Segmentation with the segments of all `findings`, numbered in that order."""
    segments = list_segments([(item.description, item.card) for item in findings])
    prototype, descriptions = build_segmentation_prototype(segments)
    labelled_segments = [
        (item, label, segment)
        for item in findings
        for label, segment in enumerate(item.description.segments, 1)
    ]
    # As in the report, the lesion's own Tracking UID goes to the last finding.
    tracked = [
        description
        | _encode_tracking(
            segment, writer, item is findings[-1] and len(item.description.segments) == 1
        )
        | _encode_remarks(segment, item.finding.segment_remark)
        for (item, _, segment), description in zip(labelled_segments, descriptions, strict=True)
    ]
    # Empty frames are left out, but a Segmentation has at least one.
    frames = [
        _Frame(number, int(section), item.finding.labels[section], label, segment.is_outline)
        for number, (item, label, segment) in enumerate(labelled_segments, 1)
        for section in np.flatnonzero((item.finding.labels == label).any(axis=(1, 2)))
    ] or [_Frame(1, 0, findings[0].finding.labels[0], 1)]
    attributes = (
        prototype
        | encode_elements(
            SegmentSequence=tracked, SegmentsOverlap="UNDEFINED" if len(findings) > 1 else "NO"
        )
        | writer.copy_attributes("RequestAttributesSequence")
        | _encode_geometry(referenced, writer.derive_uid("dimensions", series.is_second))
        | _encode_frames(frames, referenced)
    )
    pixel_count = len(frames) * referenced.shape[0] * referenced.shape[1]
    bands = (band for frame in frames for band in _iterate_mask_bands(frame, referenced.shape))
    is_for_viewers = series.references is not ReferenceTarget.ORIGINALS
    if is_for_viewers and not _is_binary_loadable(len(frames), referenced.shape):
        attributes |= _ONE_BYTE_PER_PIXEL
        pixel_data = encode_native_pixels((band.tobytes() for band in bands), pixel_count)
    else:
        pixel_data = encode_native_pixels(_pack_bits(bands), -(-pixel_count // 8))
    return writer.write_instance(series, uid.SegmentationStorage, attributes, pixel_data)


def _is_binary_loadable(frame_count: int, shape: tuple[int, int]) -> bool:
    """Return whether OHIF 3.13 can load a BINARY SEG of this size from Orthanc 1.10.

    OHIF rejects several frames that are followed by the padding byte of an odd length. It then
    requests each frame, which Orthanc refuses for 1-bit pixels unless a row ends on a byte.
    """
    rows, columns = shape
    byte_count = -(-frame_count * rows * columns // 8)
    return frame_count == 1 or byte_count % 2 == 0 or columns % 8 == 0


def list_segments(analyses: Sequence[tuple[ResultDescription, ModelCard]]) -> _ModelSegments:
    """Return each segment of these analyses, with the name and version of its model."""
    return tuple(
        (segment, convert_to_ascii(card.name)[:64], convert_to_ascii(card.version)[:64])
        for description, card in analyses
        for segment in description.segments
    )


@cache
def build_segmentation_prototype(
    segments: _ModelSegments,
) -> tuple[EncodedDataset, list[EncodedDataset]]:
    """Return the encoded Segmentation without frames, and the description of each segment."""
    descriptions = [
        hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=segment.concept.meaning,
            segmented_property_category=Code(*segment.category),
            segmented_property_type=Code(*segment.concept),
            algorithm_type=hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
            algorithm_identification=hd.AlgorithmIdentificationSequence(
                name, codes.ARTIFICIAL_INTELLIGENCE, version
            ),
            anatomic_regions=[codes.SKIN],
            display_color=hd.color.CIELabColor.from_rgb(*segment.colour),
        )
        for number, (segment, name, version) in enumerate(segments, 1)
    ]
    seg = hd.seg.Segmentation(
        source_images=[create_placeholder_image()],
        pixel_array=np.ones((1, 1, 1), np.uint8),
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=descriptions,
        manufacturer_model_name=RESULT_MARKER,
        software_versions=SOFTWARE_VERSION,
        device_serial_number="0",
        content_label="DERMNODE",
        **PLACEHOLDER_ARGUMENTS,
    )
    return encode_prototype(seg, "SourceImageSequence", "PixelData"), [
        encode_dataset(item) for item in descriptions
    ]


def _encode_remarks(segment: Segment, remark: str) -> EncodedDataset:
    return encode_elements(
        SegmentLabel=f"{segment.concept.meaning} ({remark})" if remark else None,
        SegmentDescription=_OUTLINE_ONLY if segment.is_outline else None,
    )


def _encode_tracking(
    segment: Segment, writer: InstanceWriter, is_whole_lesion: bool
) -> EncodedDataset:
    tracking = Dataset()
    tracking.TrackingID, tracking.TrackingUID = writer.get_tracking_ids(
        segment.concept.meaning, is_whole_lesion
    )
    return writer.encode_dataset(tracking)


def _encode_geometry(referenced: ReferencedImages, dimensions_uid: str) -> EncodedDataset:
    # Viewers crash or hang without these two groups, even on a photograph that has no geometry.
    shared = encode_elements(
        PixelMeasuresSequence=[
            encode_elements(
                SliceThickness=referenced.thickness_mm,
                PixelSpacing=referenced.spacing_mm or _NOMINAL_SPACING_MM,
            )
        ],
        PlaneOrientationSequence=[encode_elements(ImageOrientationPatient=ORIENTATION)],
    )
    indices = {"ReferencedSegmentNumber": "SegmentIdentificationSequence"}
    if referenced.frame_of_reference:
        indices["ImagePositionPatient"] = "PlanePositionSequence"
        spatial_reference = encode_elements(
            FrameOfReferenceUID=referenced.frame_of_reference, PositionReferenceIndicator=""
        )
    else:
        spatial_reference = encode_elements(PatientOrientation="")
    organization = encode_elements(DimensionOrganizationUID=dimensions_uid)
    return spatial_reference | encode_elements(
        Rows=referenced.shape[0],
        Columns=referenced.shape[1],
        ContentDescription=DISCLAIMER if referenced.spacing_mm else _NO_SCALE,
        LossyImageCompression="01" if referenced.lossy else "00",
        SharedFunctionalGroupsSequence=[shared],
        DimensionOrganizationSequence=[organization],
        DimensionIndexSequence=[
            organization
            | encode_elements(DimensionIndexPointer=attribute, FunctionalGroupPointer=group)
            for attribute, group in indices.items()
        ],
    )


def _encode_frames(frames: list[_Frame], referenced: ReferencedImages) -> EncodedDataset:
    sections = sorted({frame.section for frame in frames})
    ranks = {section: rank for rank, section in enumerate(sections, 1)}
    return encode_common_instance_reference(referenced.images) | encode_elements(
        NumberOfFrames=len(frames),
        PerFrameFunctionalGroupsSequence=[
            _encode_functional_groups(frame, ranks[frame.section], referenced) for frame in frames
        ],
    )


def _encode_functional_groups(
    frame: _Frame, rank: int, referenced: ReferencedImages
) -> EncodedDataset:
    derivation = encode_elements(
        DerivationCodeSequence=encode_code_sequence(codes.SEGMENTATION),
        SourceImageSequence=[
            referenced.images[frame.section].encode_source_image(is_same_grid=True)
        ],
    )
    indices, position = [frame.segment_number], None
    if referenced.frame_of_reference:
        indices.append(rank)
        position = [encode_elements(ImagePositionPatient=referenced.get_position_mm(frame.section))]
    return encode_elements(
        DerivationImageSequence=[derivation],
        FrameContentSequence=[encode_elements(DimensionIndexValues=indices)],
        PlanePositionSequence=position,
        SegmentIdentificationSequence=[
            encode_elements(ReferencedSegmentNumber=frame.segment_number)
        ],
    )


def _iterate_mask_bands(frame: _Frame, shape: tuple[int, int]) -> Iterator[NDArray[np.bool_]]:
    """The frame's mask, some rows at a time. Each pixel takes the cell that holds its centre."""
    grid = frame.labels == frame.label
    if frame.is_outline:
        grid = _extract_outline(grid)
    if grid.shape == shape:
        yield grid
        return
    rows, columns = (
        (2 * np.arange(pixels) + 1) * cells // (2 * pixels)
        for pixels, cells in zip(shape, grid.shape, strict=True)
    )
    widened = np.ascontiguousarray(grid[:, columns])
    height = _BAND_PIXELS // shape[1]
    for top in range(0, shape[0], height):
        yield widened[rows[top : top + height]]


def _extract_outline(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the inner boundary of `mask`, closed along the edges of the image."""
    width = max(round(max(mask.shape) * _OUTLINE_WIDTH_FRACTION), 1)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * width + 1, 2 * width + 1))
    interior = cv2.erode(mask.view(np.uint8), kernel, borderValue=0)
    return mask & ~interior.astype(np.bool_)


def _pack_bits(bands: Iterable[NDArray[np.bool_]]) -> Iterator[bytes]:
    """One stream of bits, with no padding between rows or frames (PS3.5 8.1.1)."""
    remainder = np.empty(0, np.bool_)
    for band in bands:
        bits = np.concatenate([remainder, band.ravel()]) if remainder.size else band.ravel()
        aligned_count = bits.size - bits.size % 8
        yield np.packbits(bits[:aligned_count], bitorder="little").tobytes()
        remainder = bits[aligned_count:]
    yield np.packbits(remainder, bitorder="little").tobytes()
