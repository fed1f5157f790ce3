"""Groups non-DICOM image files into stacks and photographs."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from dicom_node.conversion.image_inventory import (
    MOSAIC_REASON,
    are_pages_grey,
    classify_images,
    is_mosaic_directory,
)
from dicom_node.io.image_files import list_pages
from models.errors import InputDeclinedError
from models.modality import ImagingModality
from worker.datasets.inputs import BatchInput, InputIgnoredError

_UNSUPPORTED_SUFFIXES = frozenset(
    {
        *(".apng", ".exr", ".jpf", ".jpx", ".jxl", ".jxr", ".pbm", ".pcx", ".psd", ".tga"),
        # Camera raw formats
        *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2"),
        # Microscopy formats
        *(".btf", ".czi", ".ims", ".lif", ".lsm", ".nd2", ".ndpi", ".oib", ".oir", ".svs"),
    }
)
_SNIFFED_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "PNG", "TIFF", "WEBP")


def group_image_files(
    directory: Path | None, files: Sequence[Path], modality: ImagingModality | None
) -> list[BatchInput]:
    """Return inputs that account for all `files` of `directory`, or for one file without it.

    If `modality` is None, grey images are confocal sections and colour images are photographs.
    """
    if directory and files and is_mosaic_directory(directory):
        return [
            BatchInput(directory, error=InputDeclinedError(MOSAIC_REASON), image_files=tuple(files))
        ]
    if modality is ImagingModality.DERMOSCOPY:
        return [BatchInput(file, modality) for file in files]
    inventory = classify_images(files, expect_sections=modality is ImagingModality.RCM)
    inputs = [BatchInput(file, ImagingModality.RCM) for file in inventory.multipage_files]
    for stack in inventory.stacks:
        assert directory
        is_only_stack = len(inventory.stacks) == 1 and not inventory.multipage_files
        path = directory if is_only_stack else directory / stack.name
        inputs.append(BatchInput(path, ImagingModality.RCM, stack.error, image_files=stack.files))
    for file in inventory.single_sections:
        if inventory.stacks:
            reason = "It is a single grey image, not a section of a stack in its directory."
            inputs.append(BatchInput(file, error=InputDeclinedError(reason)))
        else:
            inputs.append(BatchInput(file, ImagingModality.RCM))
    for file in inventory.colour_files:
        if modality is ImagingModality.RCM:
            reason = "It is a colour image beside a grey stack, so it is no section."
            inputs.append(BatchInput(file, error=InputDeclinedError(reason)))
        else:
            inputs.append(BatchInput(file, ImagingModality.DERMOSCOPY))
    for file, reason in inventory.duplicates.items():
        inputs.append(BatchInput(file, error=InputIgnoredError(reason)))
    for file, error in inventory.unreadable_files.items():
        inputs.append(
            BatchInput(
                file, error=InputIgnoredError("It is a mask.") if _is_binary_mask(file) else error
            )
        )
    return inputs


def check_unsupported_image(file: Path) -> None:
    """Raise InputDeclinedError if `file` is an image, though its suffix is not a known one."""
    suffix = file.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputDeclinedError(
            f"The {suffix[1:].upper()} format is not supported. Convert it to TIFF."
        )
    try:
        with Image.open(file, formats=_SNIFFED_FORMATS) as image:
            raise InputDeclinedError(
                f"It is a {image.format} image without that format's file extension."
            )
    except OSError, ValueError:
        return


def is_grey_or_mask(file: Path) -> bool:
    """Return whether `file` is grey or 1-bit. A colour mask counts, as most of it is black."""
    try:
        return are_pages_grey(list_pages(file))
    except InputDeclinedError:
        return _is_binary_mask(file)


def _is_binary_mask(file: Path) -> bool:
    try:
        with Image.open(file) as image:
            return image.mode == "1"
    except OSError, ValueError:
        return False
