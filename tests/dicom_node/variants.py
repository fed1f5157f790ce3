"""One image in the many forms that devices send."""

import io
import subprocess

import imagecodecs
import numpy as np
import pydicom
from PIL import Image, ImageCms
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from dicom_node.conversion.converter import write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from models.images import Stack
from tests.support.requirements import require_executable

PATIENT = Identity("P-1", "Doe^Jane")


def make_skin_image(rows=90, columns=122):
    """Smooth, pink, and unlike itself when turned, mirrored or with channels swapped."""
    y, x = np.mgrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j]
    spot = np.exp(-((x - 0.3) ** 2 + (y - 0.2) ** 2) / 0.03)
    channels = [235 - 60 * spot - 20 * x, 180 - 130 * spot - 30 * y, 150 - 90 * spot + 30 * x]
    return np.stack(channels, axis=-1).astype(np.uint8)


def convert_from_srgb(rgb, profile):
    target = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    image = ImageCms.profileToProfile(Image.fromarray(rgb), ImageCms.createProfile("sRGB"), target)
    return np.asarray(image)


def make_speckle(sections=6, max_value=255, shape=(33, 47), seed=0):
    kind = np.uint8 if max_value == 255 else np.uint16
    return np.random.default_rng(seed).integers(
        0, max_value, (sections, *shape), kind, endpoint=True
    )


def write_photograph_file(directory, rgb, pixel_um=None):
    return write_photograph(rgb, pixel_um, PATIENT, directory)


def write_stack_files(directory, sections, depths_um=None, max_value=255):
    depths_um = range(0, 2 * len(sections), 2) if depths_um is None else depths_um
    paths = write_stack(Stack(sections, tuple(depths_um), 0.5, max_value), PATIENT, directory)
    return [
        edit_attributes(path, ImageAcquisitionDepth=depth_um / 1000, SliceLocation=...)
        for path, depth_um in zip(paths, depths_um, strict=True)
    ]


def edit_attributes(path, **attributes):
    """Set attributes in place; `...` removes one."""
    dataset = pydicom.dcmread(path)
    for keyword, value in attributes.items():
        dataset.pop(keyword, None)
        if keyword == "PixelData":
            dataset.add_new(keyword, "OB" if dataset.BitsAllocated == 8 else "OW", value)
        elif value is not ...:
            setattr(dataset, keyword, value)
    dataset.save_as(path)
    return path


def build_item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def write_multi_frame_file(directory, sections, max_value=255, **attributes):
    (path,) = write_stack_files(directory, sections[:1], max_value=max_value)
    defaults = {
        "NumberOfFrames": len(sections),
        "PixelData": sections.tobytes(),
        "ImageAcquisitionDepth": None,
        "PerFrameFunctionalGroupsSequence": ...,
    }
    return edit_attributes(path, **defaults | attributes)


def replace_streams(path, syntax, streams, fragments=1, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new("PixelData", "OB", encapsulate(list(map(bytes, streams)), fragments, False))
    dataset.save_as(path)
    return path


def encode_jpeg(image, **options):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", **{"quality": 95} | options)
    return stream.getvalue()


def _resave_as(syntax):
    def convert(path):
        dataset = pydicom.dcmread(path)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(path)
        return path

    return convert


def _compress_as(syntax):
    def convert(path):
        dataset = pydicom.dcmread(path)
        dataset.compress(syntax, generate_instance_uid=False)
        dataset.save_as(path)
        return path

    return convert


def _encode_with(syntax, encode, fragments=1):
    def convert(path):
        frames = [encode(frame) for frame in pydicom.pixels.iter_pixels(path)]
        return replace_streams(path, syntax, frames, fragments)

    return convert


def _convert_with_dcmtk(name, *options):
    def convert(path):
        converted = path.with_suffix(".converted")
        subprocess.run([require_executable(name), *options, path, converted], check=True)
        return converted.replace(path)

    return convert


def _encode_jpeg_2000(container):
    return lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat=container, reversible=True)


def _encode_lossless_jpeg(frame):
    space = "RGB" if frame.ndim == 3 else "GRAYSCALE"
    return imagecodecs.jpeg8_encode(
        frame, lossless=True, bitspersample=8 * frame.itemsize, outcolorspace=space
    )


WITHOUT_PEERS = {
    "explicit": _resave_as(uid.ExplicitVRLittleEndian),
    "implicit": _resave_as(uid.ImplicitVRLittleEndian),
    "deflated": _resave_as(uid.DeflatedExplicitVRLittleEndian),
    "rle": _compress_as(uid.RLELossless),
    "jpeg-ls": _encode_with(uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "jpeg lossless": _encode_with(uid.JPEGLosslessSV1, _encode_lossless_jpeg),
    "jpeg 2000": _encode_with(uid.JPEG2000Lossless, _encode_jpeg_2000("j2k")),
    "jpeg 2000 in jp2, fragmented": _encode_with(
        uid.JPEG2000Lossless, _encode_jpeg_2000("jp2"), fragments=3
    ),
    "htj2k": _encode_with(
        uid.HTJ2KLossless, lambda f: imagecodecs.htj2k_encode(f, reversible=True)
    ),
}
LOSSLESS = WITHOUT_PEERS | {
    "dcmtk implicit": _convert_with_dcmtk("dcmconv", "+ti"),
    "dcmtk big-endian": _convert_with_dcmtk("dcmconv", "+tb", "-e", "+g"),
    "dcmtk big-endian words": lambda p: _convert_with_dcmtk("dcmconv", "+tb")(
        _convert_with_dcmtk("dcmconv", "+ti")(p)
    ),
    "dcmtk deflated": _convert_with_dcmtk("dcmconv", "+td"),
    "dcmtk no preamble": _convert_with_dcmtk("dcmconv", "-F", "+te"),
    "dcmtk rle": _convert_with_dcmtk("dcmcrle"),
    "dcmtk jpeg lossless sv1": _convert_with_dcmtk("dcmcjpeg", "+e1", "+fs", "1", "-ot"),
    "dcmtk jpeg lossless sv6": _convert_with_dcmtk("dcmcjpeg", "+el"),
    "dcmtk jpeg-ls by line": _convert_with_dcmtk("dcmcjpls", "+il"),
    "dcmtk jpeg-ls by sample": _convert_with_dcmtk("dcmcjpls", "+is"),
    "dcmtk jpeg-ls by plane": _convert_with_dcmtk("dcmcjpls", "+in"),
}
"""Each converts a file in place."""


def _convert_to_ybr(rgb):
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


def _write_native_422(path, rgb):
    pairs = _convert_to_ybr(rgb).reshape(-1, 6)
    pixels = pairs[:, [0, 3, 1, 2]].tobytes()
    return edit_attributes(path, PhotometricInterpretation="YBR_FULL_422", PixelData=pixels)


def _write_palette(path, rgb, gain=257):
    indexed = Image.fromarray(rgb).quantize(256)
    table = np.resize(indexed.getpalette(), (256, 3)).astype("<u2") * gain
    dataset = pydicom.dcmread(path)
    for colour, entries in zip(["Red", "Green", "Blue"], table.T, strict=True):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    dataset.save_as(path)
    return edit_attributes(
        path,
        PhotometricInterpretation="PALETTE COLOR",
        SamplesPerPixel=1,
        PlanarConfiguration=...,
        PixelData=indexed.tobytes(),
    )


def _write_tagged_jpeg(tag, *, bare=False, **options):
    def convert(path, rgb):
        stream = encode_jpeg(rgb, **options)
        if bare:  # no JFIF or Adobe segment, and components named 1, 2, 3
            stream = stream[:2] + stream[stream.index(b"\xff\xdb") :]
            stream = stream.replace(b"R\x11\x00G\x11\x00B\x11", b"\x01\x11\x00\x02\x11\x00\x03\x11")
            stream = stream.replace(b"\x03R\x00G\x00B\x00", b"\x03\x01\x00\x02\x00\x03\x00")
        return replace_streams(path, uid.JPEGBaseline8Bit, [stream], PhotometricInterpretation=tag)

    return convert


def _write_ybr_full(path, rgb):
    return edit_attributes(
        path, PhotometricInterpretation="YBR_FULL", PixelData=_convert_to_ybr(rgb).tobytes()
    )


def _write_lossy(name, *options):
    return lambda path, _: _convert_with_dcmtk(name, *options)(path)


COLOUR_MODELS = {
    "planar": lambda path, rgb: edit_attributes(
        path, PlanarConfiguration=1, PixelData=rgb.transpose(2, 0, 1).tobytes()
    ),
    "16-bit": lambda path, rgb: edit_attributes(
        path,
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelData=(rgb.astype("u2") * 257).tobytes(),
    ),
    "YBR_FULL": _write_ybr_full,
    "YBR_FULL in rle": lambda path, rgb: LOSSLESS["dcmtk rle"](_write_ybr_full(path, rgb)),
    "YBR_FULL in lossless jpeg": lambda path, rgb: _convert_with_dcmtk("dcmcjpeg")(
        _write_ybr_full(path, rgb)
    ),
    "YBR_FULL_422": _write_native_422,
    "palette": _write_palette,
    "palette of low bytes": lambda path, rgb: _write_palette(path, rgb, gain=1),
    "palette, big-endian": lambda path, rgb: LOSSLESS["dcmtk big-endian"](
        _write_palette(path, rgb, 256)
    ),
    "jpeg": _write_tagged_jpeg("YBR_FULL_422"),
    "progressive jpeg": _write_tagged_jpeg("YBR_FULL_422", progressive=True),
    "YBR jpeg tagged RGB": _write_tagged_jpeg("RGB", subsampling=0),
    "bare subsampled jpeg tagged RGB": _write_tagged_jpeg("RGB", bare=True),
    "bare YBR jpeg": _write_tagged_jpeg("YBR_FULL", bare=True, subsampling=0),
    "RGB jpeg tagged YBR": _write_tagged_jpeg("YBR_FULL_422", keep_rgb=True),
    "bare RGB jpeg": _write_tagged_jpeg("RGB", bare=True, keep_rgb=True),
    "lossy jpeg 2000": lambda path, rgb: replace_streams(
        path,
        uid.JPEG2000,
        [imagecodecs.jpeg2k_encode(rgb, level=50, codecformat="j2k", reversible=False)],
        PhotometricInterpretation="YBR_ICT",
    ),
    "RGB jpeg 2000 tagged YBR": lambda path, _: edit_attributes(
        LOSSLESS["jpeg 2000"](path), PhotometricInterpretation="YBR_FULL"
    ),
    "dcmtk baseline": _write_lossy("dcmcjpeg", "+eb"),
    "dcmtk baseline 4:4:4": _write_lossy("dcmcjpeg", "+eb", "+s4"),
    "dcmtk baseline in RGB": _write_lossy("dcmcjpeg", "+eb", "+cr"),
    "dcmtk extended": _write_lossy("dcmcjpeg", "+ee"),
    "dcmtk extended, 12-bit": _write_lossy("dcmcjpeg", "+ee", "+bt"),
    "dcmtk near-lossless": _write_lossy("dcmcjpls", "+en"),
}
"""Each converts, in place, an RGB file of the given image, to within a few grey levels."""


def simulate_plain_skin():
    grain = np.random.default_rng(0).normal(0, 1.5, (768, 1024, 1))
    mole = np.hypot(*(np.indices((768, 1024)) - 300))[..., np.newaxis] < 150
    return (np.where(mole, (140, 95, 70), (222, 184, 166)) + grain).astype(np.uint8)
