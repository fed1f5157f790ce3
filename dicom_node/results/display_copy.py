"""The display copy: the original images again, in a class that viewers can open and overlay."""

from dataclasses import replace
from io import BytesIO
from typing import cast

import cv2
from PIL.JpegImagePlugin import JpegImageFile
from pydicom import uid

from dicom_node.io import codestreams
from dicom_node.io.attributes import get_code_string, get_text
from dicom_node.io.dicom_file import DicomFile, ObjectType, ReferenceTarget
from dicom_node.io.element_encoding import encode_elements
from dicom_node.io.image_files import read_exif
from dicom_node.io.part10 import Part10File
from dicom_node.results.instance_writer import InstanceWriter, ResultSeries
from dicom_node.results.referenced_images import ORIENTATION, ReferencedImages
from dicom_node.results.references import InstanceReference
from dicom_node.results.secondary_capture import (
    MAX_EXACT_PIXELS,
    SecondaryCaptureWriter,
    encode_derivation,
)
from dicom_node.series.sources import PhotographSource, Source, StackSource
from models.images import Section

VIEWABLE_CLASSES = frozenset(
    {
        uid.SecondaryCaptureImageStorage,
        uid.VLMicroscopicImageStorage,
        uid.VLPhotographicImageStorage,
    }
)
MAX_MOSAIC_SIDE_PX = 4096
"""A viewer holds an image in one texture, so a larger mosaic is reduced."""

_SERIES = ResultSeries(ObjectType.COPY, "Display copy", references=ReferenceTarget.VIEWABLE)


def is_viewable(source: Source, original: Part10File, referenced: ReferencedImages) -> bool:
    """Return whether viewers open the original and overlay a SEG on it correctly.

    No stack is: without positions in the patient, viewers put masks on the wrong sections.
    """
    if get_text(original.dataset, "SOPClassUID") not in VIEWABLE_CLASSES:
        return False
    if len(referenced.images) > 1 or original.frame_count > 1:
        return False
    if isinstance(source, StackSource):
        return max(referenced.shape) <= MAX_MOSAIC_SIDE_PX
    if original.syntax == uid.JPEGBaseline8Bit:
        jpeg = _read_jpeg_frame(original)
        return (
            _is_tagged_ybr(original) and _is_plain_ybr(jpeg, True, referenced) and _is_upright(jpeg)
        )
    return True


def get_result_modality(source: Source) -> str:
    """Return GM or XC. Rules route images by CFM and DMS, and OHIF shows OT as a movie."""
    return "GM" if isinstance(source, StackSource) else "XC"


def write_display_copy(
    source: Source,
    original: Part10File | None,
    referenced: ReferencedImages,
    writer: InstanceWriter,
) -> tuple[list[DicomFile], ReferencedImages]:
    """Write the copy; return its files and geometry. `original` is None for plain image files."""
    capture = SecondaryCaptureWriter(writer, _SERIES, get_result_modality(source), referenced.lossy)
    if isinstance(source, StackSource):
        copy = _reduce_geometry(referenced)
        if copy.frame_of_reference:
            copy = replace(copy, frame_of_reference=writer.derive_uid("copy's frame of reference"))
        files = _write_sections(source, referenced, copy, capture)
    else:
        copy = referenced
        files = [_write_photograph(source, original, referenced, capture)]
    lossy = referenced.lossy or copy.shape[0] * copy.shape[1] > MAX_EXACT_PIXELS
    return files, replace(copy, images=tuple(map(InstanceReference.from_file, files)), lossy=lossy)


def _write_sections(
    source: StackSource,
    referenced: ReferencedImages,
    copy: ReferencedImages,
    capture: SecondaryCaptureWriter,
) -> list[DicomFile]:
    is_same_grid = copy.shape == referenced.shape
    files = []
    for index in range(len(copy.depths_um)):
        attributes = encode_derivation(referenced.images[index : index + 1], is_same_grid)
        attributes |= encode_elements(PixelSpacing=copy.spacing_mm)
        if copy.frame_of_reference:
            attributes |= encode_elements(
                FrameOfReferenceUID=copy.frame_of_reference,
                PositionReferenceIndicator="",
                ImageOrientationPatient=ORIENTATION,
                ImagePositionPatient=copy.get_position_mm(index),
                SliceThickness=copy.thickness_mm,
            )
        pixels = source.stack.sections[index]
        if not is_same_grid:
            reduced = cv2.resize(pixels, copy.shape[::-1], interpolation=cv2.INTER_AREA)
            pixels = cast(Section, reduced)
        files.append(capture.write_instance(pixels, attributes, index + 1, source.stack.max_value))
    return files


def _reduce_geometry(referenced: ReferencedImages) -> ReferencedImages:
    factor = -(-max(referenced.shape) // MAX_MOSAIC_SIDE_PX)
    if factor == 1 or referenced.spacing_um is None:
        return referenced
    rows, columns = (-(-side // factor) for side in referenced.shape)
    spacing_um = (
        referenced.spacing_um[0] * referenced.shape[0] / rows,
        referenced.spacing_um[1] * referenced.shape[1] / columns,
    )
    return replace(referenced, shape=(rows, columns), spacing_um=spacing_um)


def _write_photograph(
    source: PhotographSource,
    original: Part10File | None,
    referenced: ReferencedImages,
    capture: SecondaryCaptureWriter,
) -> DicomFile:
    attributes = encode_derivation(referenced.images, is_same_grid=True)
    attributes |= encode_elements(PixelSpacing=referenced.spacing_mm)
    # An image file is turned by its EXIF orientation when it is read; a DICOM frame is not.
    jpeg = source.path.read_bytes() if original is None else _read_jpeg_frame(original)
    tagged_ybr = original is not None and _is_tagged_ybr(original)
    # Web viewers ignore ICC Profile and shutters, so an adjusted photograph is written as sRGB.
    is_reusable = not source.is_adjusted and _is_plain_ybr(jpeg, tagged_ybr, referenced)
    if is_reusable and (original or _is_upright(jpeg)):
        return capture.write_jpeg(
            codestreams.strip_jpeg_metadata(jpeg), (*referenced.shape, 3), attributes
        )
    rgb = source.photograph.rgb
    return capture.write_instance(
        rgb if rgb.shape[:2] == referenced.shape else source.decode_full_rgb(), attributes
    )


def _read_jpeg_frame(original: Part10File) -> bytes:
    """The one frame of a baseline JPEG instance; nothing for any other."""
    if original.syntax != uid.JPEGBaseline8Bit or original.frame_count != 1:
        return b""
    frame = BytesIO()
    with original.open() as file:
        for fragment in original.fragments[1:]:
            file.seek(fragment.offset)
            frame.write(file.read(fragment.length))
    return frame.getvalue()


def _is_tagged_ybr(original: Part10File) -> bool:
    return get_code_string(original.dataset, "PhotometricInterpretation").startswith("YBR_FULL")


def _is_plain_ybr(data: bytes, tagged_ybr: bool, referenced: ReferencedImages) -> bool:
    """Return whether `data` is the whole image as baseline YCbCr JPEG, which is portable."""
    try:
        stream = codestreams.parse_codestream(data)
    except codestreams.DECODING_ERRORS:
        return False
    is_ybr = tagged_ybr if stream.is_ybr is None else stream.is_ybr
    has_same_shape = (stream.rows, stream.columns, stream.components) == (*referenced.shape, 3)
    return stream.is_baseline and is_ybr and has_same_shape


def _is_upright(jpeg: bytes) -> bool:
    """A browser turns a JPEG by its EXIF orientation, and leaves the overlay as it is."""
    with JpegImageFile(BytesIO(jpeg)) as image:
        return read_exif(image)[0] not in range(2, 9)
