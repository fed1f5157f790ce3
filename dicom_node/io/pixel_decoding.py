"""An instance's frames as grey or RGB samples, whatever their transfer syntax and colour model."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.processing import apply_color_lut

from dicom_node.io import (
    codestreams,
    color_conversion,
    color_profiles,
    layout,
    limits,
    presentation,
)
from dicom_node.io.attributes import (
    MALFORMED_VALUE_ERRORS,
    get_code_string,
    get_float,
    get_positive_int,
)
from dicom_node.io.grayscale import Grayscale, ValueRange
from dicom_node.io.part10 import Part10File, Span, read_part10_file
from dicom_node.io.transfer_syntaxes import DECODED_SYNTAXES
from models.errors import InputDeclinedError
from models.images import Section

_ONE_SAMPLE_MODELS = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "")
_YBR = ("YBR_FULL", "YBR_FULL_422")
_THREE_SAMPLE_MODELS = ("RGB", *_YBR, "YBR_ICT", "YBR_RCT")
_PATIENT_GROUP = 0x0010
_MAX_NEGATIVE_FRACTION = 0.05
_EXCESS_PROBE_BYTES = 2**16
_MIN_MAPPED_BYTES = 2**26
"""A larger uncompressed frame is mapped rather than read, and so takes no memory of its own."""


class FrameDecoder:
    """Decodes frames on demand, from any thread. Raises only InputDeclinedError or OSError."""

    def __init__(self, instance: Part10File) -> None:
        self.instance = instance
        dataset = instance.dataset
        self.shape = get_positive_int(dataset, "Rows"), get_positive_int(dataset, "Columns")
        self._photometric = get_code_string(dataset, "PhotometricInterpretation")
        self._sample_count = get_positive_int(dataset, "SamplesPerPixel") or 1
        self._bits_allocated = get_positive_int(dataset, "BitsAllocated")
        self._bits_stored = min(
            get_positive_int(dataset, "BitsStored") or self._bits_allocated, self._bits_allocated
        )
        self._high_bit = get_positive_int(dataset, "HighBit")
        self._is_planar = get_positive_int(dataset, "PlanarConfiguration") == 1
        self._is_signed = get_positive_int(dataset, "PixelRepresentation") == 1
        # Signed samples of an image are either never negative, or shifted and say by how much.
        self._signed_offset = (
            max(round(get_float(dataset, "RescaleIntercept") or 0), 0) * self._is_signed
        )
        self._check_header()
        self._max_stored_value = (
            min(
                2 ** (self._bits_stored - self._is_signed) + self._signed_offset,
                2**self._bits_stored,
            )
            - 1
        )
        self._palette = self._read_palette() if self._photometric == "PALETTE COLOR" else None
        self.max_value = (
            self._max_stored_value
            if self._palette is None
            else int(np.iinfo(self._palette.dtype).max)
        )
        self.embedded_profile: bytes | None = None
        """From the JPEG stream, once a frame has been decoded."""

    def decode_section(
        self, index: int, value_range: ValueRange | None = None, *, use_voi: bool = True
    ) -> Section:
        """Return a grey frame. `value_range` and `use_voi` are as in `Grayscale.build_table`."""
        samples = self._render_frame(index, 1, value_range, use_voi=use_voi)
        return color_conversion.convert_to_section(samples, self.max_value)

    def decode_photograph(self, factor: int = 1) -> NDArray[np.uint8]:
        """Return 8-bit sRGB reduced by `factor`, with padding and shuttered pixels black."""
        limits.check_photograph(*self.shape)
        samples = self._render_frame(0, factor, None, use_voi=True)
        rgb = color_conversion.convert_to_photograph(samples, self.max_value, self.shape, factor)
        return color_profiles.convert_to_srgb(rgb, self._read_profile())

    def is_adjusted(self) -> bool:
        """Return whether a profile or shutter changed the last decoded photograph."""
        has_shutter = presentation.has_shutter(self.instance.dataset, 0)
        return has_shutter or color_profiles.needs_conversion(self._read_profile())

    def get_grayscale(self, index: int) -> Grayscale | None:
        """Return the frame's grayscale transform, or None for a colour frame."""
        if self._sample_count > 1 or self._palette is not None:
            return None
        return Grayscale(self.instance.dataset, index, self.max_value, self._signed_offset)

    def decode_image(self, index: int, factor: int = 1) -> NDArray[Any]:
        """Return grey or RGB, from 0 for black to `max_value`. `factor` reduces only JPEG."""
        samples = self._normalise_bits(self.decode_samples(index, factor))
        if self._palette is not None:
            return np.asarray(self._palette[samples])
        if self._photometric == "MONOCHROME1":
            np.subtract(self.max_value, samples, out=samples)
        return samples

    def decode_samples(self, index: int, factor: int = 1) -> NDArray[Any]:
        """Return the stored values at the allocated width, except that colour is always RGB."""
        try:
            samples, is_ybr = self._decode_frame(index, factor)
        except (*codestreams.DECODING_ERRORS, *MALFORMED_VALUE_ERRORS) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            raise InputDeclinedError("The pixels are damaged and cannot be decoded.") from error
        samples = samples.astype(f"u{self._bits_allocated // 8}", copy=False)
        return (
            color_conversion.convert_ybr_to_rgb(samples, self._max_stored_value)
            if is_ybr and samples.ndim == 3
            else samples
        )

    def _render_frame(
        self, index: int, factor: int, value_range: ValueRange | None, *, use_voi: bool
    ) -> NDArray[Any]:
        """Return `decode_image` with the display attributes applied, except the colour profile."""
        dataset = self.instance.dataset
        presentation.check_aspect_ratio(dataset)
        is_hidden = presentation.build_shutter_mask(dataset, index, self.shape)
        samples = self.decode_image(index, factor if is_hidden is None else 1)
        if self.instance.native is not None or self.instance.syntax == uid.RLELossless:
            layout.check_dimensions(samples)
        grayscale = self.get_grayscale(index)
        if grayscale and not grayscale.is_default:
            table = grayscale.build_table(value_range or grayscale.compute_range(), use_voi=use_voi)
            if table is not None:
                samples = table.astype(samples.dtype, copy=False)[samples]
        if is_hidden is not None:
            samples[is_hidden] = 0
        return samples

    def _read_profile(self) -> bytes | None:
        return presentation.read_icc_profile(self.instance.dataset, self.embedded_profile)

    def _check_header(self) -> None:
        instance = self.instance
        if not instance.frame_count or not all(self.shape):
            raise InputDeclinedError("The instance holds no image.")
        if instance.syntax not in DECODED_SYNTAXES:
            name = uid.UID(instance.syntax).name
            syntax_name = name if name != instance.syntax else "a private transfer syntax"
            raise InputDeclinedError(
                f"The pixels are encoded in {syntax_name}, which dermnode does not decode."
            )
        if self._bits_allocated not in (8, 16) or self._bits_stored < 2:
            raise InputDeclinedError(
                f"The image has {self._bits_stored}-bit samples; 8 and 16 bits are read."
            )
        colour_models = {1: _ONE_SAMPLE_MODELS, 3: _THREE_SAMPLE_MODELS}.get(self._sample_count, ())
        if self._photometric not in colour_models:
            raise InputDeclinedError(
                "The image's colour model is not grey, palette, RGB or YBR_FULL."
            )
        spans = instance.fragments if instance.native is None else [instance.native]
        stored_bytes = sum(span.length for span in spans)
        pixel_bytes = self._sample_count * self._bits_allocated // 8
        limits.check_image(*self.shape, pixel_bytes, instance.frame_count, stored_bytes)

    def _decode_frame(self, index: int, factor: int) -> tuple[NDArray[Any], bool]:
        """Return the samples, and whether they are still YBR."""
        is_ybr = self._photometric in _YBR
        if self.instance.native is not None:
            return self._read_native_frame(self.instance.native, index), is_ybr
        data = self._read_encoded_frame(index)
        if self.instance.syntax == uid.RLELossless:
            return self._decode_rle(data), is_ybr
        stream = codestreams.parse_codestream(data)
        self.embedded_profile = stream.icc_profile
        if (stream.columns, stream.rows) == self.shape != (stream.rows, stream.columns):
            raise InputDeclinedError(
                f"The header's Rows ({self.shape[0]}) and Columns ({self.shape[1]}) are swapped: "
                f"the compressed image is {stream.columns} wide."
            )
        matches_header = (stream.rows, stream.columns, stream.components) == (
            *self.shape,
            self._sample_count,
        )
        if not matches_header or stream.bits > self._bits_allocated:
            raise InputDeclinedError(
                "The compressed image is not of the size that its header describes."
            )
        if stream.is_ybr is not None:
            is_ybr = stream.is_ybr
        if stream.is_reducible and self._palette is None:
            return stream.decode_reduced(
                factor, is_ybr=is_ybr or self._photometric == "YBR_ICT"
            ), False
        return stream.decode_samples().reshape(self._interleaved_shape), is_ybr

    @property
    def _interleaved_shape(self) -> tuple[int, ...]:
        return self.shape if self._sample_count == 1 else (*self.shape, 3)

    def _read_native_frame(self, span: Span, index: int) -> NDArray[Any]:
        rows, columns = self.shape
        sample_bytes = self._bits_allocated // 8
        subsampled = self._photometric == "YBR_FULL_422"
        length = rows * columns * sample_bytes * (2 if subsampled else self._sample_count)
        if (index + 1) * length > span.length:
            raise InputDeclinedError("The file holds fewer pixels than its header describes.")
        if subsampled and span.length >= length * self.instance.frame_count * 3 // 2:
            raise InputDeclinedError(
                "The colours are ambiguous: marked YBR_FULL_422, but not subsampled."
            )
        self._check_excess(span, length * self.instance.frame_count)
        start = index * length
        if self.instance.swapped_words and sample_bytes == 1:
            words = self._read_bytes(
                span.offset + start - start % 2, (length + start % 2 + 1) // 2 * 2
            )
            samples = words.view("u2").byteswap(inplace=True).view("u1")[start % 2 :][:length]
        else:
            samples = self._read_bytes(span.offset + start, length).view(f"u{sample_bytes}")
            if self.instance.syntax == uid.ExplicitVRBigEndian:
                samples.byteswap(inplace=True)
        if self._bits_stored <= self._high_bit < self._bits_allocated:
            samples >>= self._high_bit + 1 - self._bits_stored
        if subsampled:  # Y Y Cb Cr for each two pixels
            return samples.reshape(-1, 4).take([0, 2, 3, 1, 2, 3], axis=1).reshape(rows, columns, 3)
        return (
            self._interleave(samples)
            if self._is_planar
            else samples.reshape(self._interleaved_shape)
        )

    def _check_excess(self, span: Span, expected_length: int) -> None:
        """More than zero padding means an alpha channel, padded rows or undeclared frames."""
        excess_length = span.length - expected_length
        if excess_length <= 1 or excess_length < min(self.shape):
            return
        has_alpha = self._sample_count == 3 and excess_length == expected_length // 3
        probe_length = min(excess_length, _EXCESS_PROBE_BYTES)
        if has_alpha or self._read_bytes(span.offset + expected_length, probe_length).any():
            cause = "it has a fourth (alpha) sample" if has_alpha else "its layout is unknown"
            raise InputDeclinedError(
                f"The Pixel Data has {span.length:,} bytes and the header describes "
                f"{expected_length:,}, so {cause}."
            )

    def _interleave(self, planes: NDArray[Any]) -> NDArray[Any]:
        if self._sample_count == 1:
            return planes.reshape(self.shape)
        return np.stack(list(planes.reshape(3, *self.shape)), axis=-1)

    def _read_bytes(self, offset: int, length: int) -> NDArray[np.uint8]:
        if self.instance.is_deflated and self.instance.frame_count > 1:
            return np.array(self._inflated[offset : offset + length])
        with self.instance.open() as file:
            if length >= _MIN_MAPPED_BYTES:
                return np.asarray(np.memmap(file, np.uint8, "c", offset, length))
            samples = np.empty(length, np.uint8)
            file.seek(offset)
            if file.readinto(samples.data) != length:
                raise EOFError
            return samples

    @cached_property
    def _inflated(self) -> NDArray[np.uint8]:
        with self.instance.open() as file:
            return np.memmap(file, np.uint8, "r")

    def _read_encoded_frame(self, index: int) -> bytes:
        table, *fragments = self.instance.fragments
        frame_count = self.instance.frame_count
        with self.instance.open() as file:
            if len(fragments) == frame_count:
                file.seek(fragments[index].offset)
                return file.read(fragments[index].length)
            file.seek(table.offset - 8)
            return get_frame(file, index, number_of_frames=frame_count)

    def _decode_rle(self, data: bytes) -> NDArray[Any]:
        """PS3.5 G: a PackBits segment for each byte of each sample, the high byte first.

        imagecodecs.dicomrle_decode concatenates segments, so a short one would shift the rest.
        """
        segments, *starts = np.frombuffer(data, "<u4", 16).tolist()
        sample_bytes, pixels = self._bits_allocated // 8, self.shape[0] * self.shape[1]
        if segments != self._sample_count * sample_bytes:
            raise ValueError(f"the RLE frame has {segments} segments")
        samples = np.empty((pixels, self._sample_count, sample_bytes), np.uint8)
        plane = bytearray(pixels + 128)  # encoders pad, by a run at most
        for segment, end in enumerate([*starts[1:segments], len(data)]):
            decoded = imagecodecs.packbits_decode(data[starts[segment] : end], out=plane)
            samples[:, segment // sample_bytes, -1 - segment % sample_bytes] = np.frombuffer(
                decoded, "u1", pixels
            )
        return samples.view(f"<u{sample_bytes}").reshape(self._interleaved_shape)

    def _normalise_bits(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Return `samples` as unsigned values, without the bits above Bits Stored."""
        if self._is_signed:
            levels = np.arange(2**self._bits_allocated) % 2**self._bits_stored
            levels[levels >= 2 ** (self._bits_stored - 1)] -= 2**self._bits_stored
            is_negative = (levels + self._signed_offset < 0)[samples[::8, ::8]]
            has_padding = "PixelPaddingValue" in self.instance.dataset
            if is_negative.mean() > _MAX_NEGATIVE_FRACTION and not has_padding:
                raise InputDeclinedError(
                    "The image has negative samples and no Rescale Intercept that offsets them, "
                    "so its black level is unknown."
                )
            table = np.clip(levels + self._signed_offset, 0, self._max_stored_value).astype(
                samples.dtype
            )
            return np.asarray(table[samples])
        if self._bits_stored < self._bits_allocated and samples.max() > self._max_stored_value:
            samples &= self._max_stored_value
        return samples

    def _read_palette(self) -> NDArray[Any]:
        dataset = self.instance.dataset
        try:
            palette = apply_color_lut(np.arange(2**self._bits_allocated), dataset)[:, :3]
        except MALFORMED_VALUE_ERRORS as error:
            raise InputDeclinedError("The image's colour palette is missing or damaged.") from error
        if self.instance.syntax == uid.ExplicitVRBigEndian:
            palette = palette.byteswap()
        # Some writers put 8-bit values in 16-bit entries.
        return np.ascontiguousarray(palette, np.uint8 if palette.max() < 256 else np.uint16)


def decompress_pixels(dataset: Dataset, path: Path) -> None:
    """Decompress `dataset`, which was read from `path`, in place. Raises InputDeclinedError."""
    decoder = FrameDecoder(read_part10_file(path))
    dataset.add_new(
        "PixelData",
        "OB" if dataset.BitsAllocated == 8 else "OW",
        b"".join(
            decoder.decode_samples(index).tobytes() for index in range(decoder.instance.frame_count)
        ),
    )
    if dataset.SamplesPerPixel == 3:
        dataset.PhotometricInterpretation, dataset.PlanarConfiguration = "RGB", 0
        if decoder.embedded_profile and not dataset.get("ICCProfile"):
            dataset.ICCProfile = decoder.embedded_profile
    for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
        dataset.pop(keyword, None)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian


def compute_pixel_digest(path: Path) -> str:
    """Return a SHA-256 that is equal for one image in any lossless syntax and for any patient.

    Undecodable pixels are hashed as stored, and an instance without pixels by its attributes.
    """
    instance = read_part10_file(path)
    if not instance.frame_count:
        return hashlib.sha256(repr(_list_content(instance.dataset)).encode()).hexdigest()
    try:
        decoder = FrameDecoder(instance)
        digest = hashlib.sha256(repr(decoder.shape).encode())
        for index in range(instance.frame_count):
            digest.update(np.ascontiguousarray(decoder.decode_image(index)).data)
    except InputDeclinedError:
        digest = hashlib.sha256()
        with instance.open() as file:
            for span in [instance.native] if instance.native else instance.fragments[1:]:
                file.seek(span.offset)
                for offset in range(0, span.length, 2**20):
                    digest.update(file.read(min(2**20, span.length - offset)))
    return digest.hexdigest()


def _list_content(dataset: Dataset) -> list[object]:
    """List the elements, except those that an archive may change: patient, private and lengths."""
    content: list[object] = []
    for tag in sorted(dataset.keys()):
        if tag.is_private or tag.element == 0 or tag.group == _PATIENT_GROUP:
            continue
        try:
            element = dataset[tag]
            nested = element.VR == "SQ"
            content.append(
                (tag, [*map(_list_content, element.value)] if nested else str(element.value))
            )
        except MALFORMED_VALUE_ERRORS:
            content.append(tag)
    return content
