"""Single-frame Secondary Capture, the one class of image that every viewer opens."""

from collections.abc import Sequence
from io import BytesIO
from math import prod

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid

from dicom_node.io.dicom_file import DicomFile
from dicom_node.io.element_encoding import (
    EncodedDataset,
    encapsulate_frame,
    encode_elements,
    encode_native_pixels,
)
from dicom_node.io.image_pixel_module import build_image_pixel_module
from dicom_node.results.copied_attributes import copy_attributes
from dicom_node.results.instance_writer import InstanceWriter, ResultSeries
from dicom_node.results.references import InstanceReference, encode_common_instance_reference
from models.images import Section

MAX_EXACT_PIXELS = 2**22
"""A larger frame is stored as JPEG, so that it does not dwarf its original."""
JPEG_QUALITY = 95

_SOP_CLASS = uid.SecondaryCaptureImageStorage


class SecondaryCaptureWriter:
    """Writes the images of one series."""

    def __init__(
        self, writer: InstanceWriter, series: ResultSeries, modality: str, lossy: bool = False
    ) -> None:
        self._writer, self._series = writer, series
        laterality = copy_attributes(writer.header, ["ImageLaterality", "Laterality"])
        self._shared = encode_elements(
            Modality=modality,
            ConversionType="WSD",
            ImageType=["DERIVED", "SECONDARY"],
            PatientOrientation="",
            ImageLaterality=laterality.get("Laterality") or laterality.get("ImageLaterality", ""),
            LossyImageCompression="01" if lossy else None,
        ) | writer.copy_attributes(
            "BodyPartExamined", "RequestAttributesSequence", "BurnedInAnnotation"
        )

    def write_instance(
        self,
        pixels: Section,
        attributes: EncodedDataset,
        instance_number: int = 1,
        max_value: int = 255,
    ) -> DicomFile:
        """Write grey or RGB `pixels`, uncompressed up to MAX_EXACT_PIXELS."""
        if prod(pixels.shape[:2]) > MAX_EXACT_PIXELS:
            return self.write_jpeg(
                _encode_jpeg(pixels, max_value), pixels.shape, attributes, instance_number
            )
        stored = np.ascontiguousarray(pixels, "u1" if max_value < 256 else "<u2")
        return self._writer.write_instance(
            self._series,
            _SOP_CLASS,
            self._shared | attributes | _encode_image_pixel(pixels.shape, "RGB", max_value),
            encode_native_pixels([stored.data], stored.nbytes, "OB" if max_value < 256 else "OW"),
            instance_number=instance_number,
        )

    def write_jpeg(
        self,
        frame: bytes,
        shape: tuple[int, ...],
        attributes: EncodedDataset,
        instance_number: int = 1,
    ) -> DicomFile:
        """Write a baseline JPEG `frame` whose decoded shape is `shape`."""
        compression = encode_elements(
            LossyImageCompression="01",
            LossyImageCompressionMethod="ISO_10918_1",
            LossyImageCompressionRatio=round(prod(shape) / len(frame), 2),
        )
        return self._writer.write_instance(
            self._series,
            _SOP_CLASS,
            self._shared
            | attributes
            | compression
            | _encode_image_pixel(shape, "YBR_FULL_422", 255),
            encapsulate_frame(frame),
            instance_number=instance_number,
            syntax=uid.JPEGBaseline8Bit,
        )


def encode_derivation(originals: Sequence[InstanceReference], is_same_grid: bool) -> EncodedDataset:
    """Encode the references from a derived image to its `originals`."""
    images = [original.encode_source_image(is_same_grid) for original in originals]
    return encode_elements(SourceImageSequence=images or None) | encode_common_instance_reference(
        originals
    )


def write_captioned_image(
    writer: InstanceWriter,
    series: ResultSeries,
    rgb: NDArray[np.uint8],
    originals: Sequence[InstanceReference],
    modality: str,
) -> DicomFile:
    """Write an image with burned-in text, for viewers that support neither SEG nor SR."""
    attributes = encode_derivation(originals, is_same_grid=False)
    return SecondaryCaptureWriter(writer, series, modality).write_jpeg(
        _encode_jpeg(rgb, 255), rgb.shape, attributes
    )


def _encode_image_pixel(
    shape: tuple[int, ...], colour_model: str, max_value: int
) -> EncodedDataset:
    photometric = colour_model if len(shape) == 3 else "MONOCHROME2"
    attributes = build_image_pixel_module(shape, photometric, max(max_value.bit_length(), 8))
    if len(shape) == 2:
        attributes |= {"WindowCenter": (max_value + 1) // 2, "WindowWidth": max_value + 1}
    return encode_elements(**attributes)


def _encode_jpeg(pixels: Section, max_value: int) -> bytes:
    if max_value != 255:
        pixels = np.asarray(cv2.convertScaleAbs(pixels, alpha=255 / max_value), np.uint8)
    file = BytesIO()
    image = Image.fromarray(pixels.astype(np.uint8, copy=False))
    image.save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:2:2" if pixels.ndim == 3 else 0)
    return file.getvalue()
