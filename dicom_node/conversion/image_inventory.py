"""Partitions the non-DICOM images of one directory into stacks, photographs and other files."""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np

from dicom_node.conversion.section_order import SectionOrder, get_name_template, order_sections
from dicom_node.io import limits
from dicom_node.io.color_conversion import compute_reduction_factor
from dicom_node.io.image_files import IMAGE_SUFFIXES, list_pages
from dicom_node.io.image_pages import ImagePage
from dicom_node.io.part10 import is_dicom
from dicom_node.series.lazy_sections import LazySections
from models.errors import InputDeclinedError

MOSAIC_REASON = (
    "A VivaBlock or VivaCube directory holds the tiles of a mosaic, not the sections of a stack."
)
_MOSAIC_DIRECTORY = re.compile(r"viva[-_ ]?(?:block|cube)", re.IGNORECASE)
_MAX_CHANNEL_DIFFERENCE = 2
"""The most by which the channels of a typical pixel differ, in a grey image saved as colour."""
_MAX_THUMBNAIL_PX = 160
_MAX_COMPRESSION_ERROR = 0.3
"""The mean absolute difference between two encodings of a section, over its standard deviation."""
_DETECTOR_MAX_VALUES = (2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_SUFFIX_ALIASES = {".tiff": ".tif", ".jpeg": ".jpg", ".jfif": ".jpg"}


@dataclass
class StackFiles:
    """The single-page files of one stack. It has either an `order` or an `error`."""

    files: tuple[Path, ...]
    order: SectionOrder | None = None
    error: InputDeclinedError | None = None

    @property
    def name(self) -> str:
        """Identifies the stack among those of its directory, as in `a01.bmp..a50.bmp`."""
        return format_stack_name(self.files)


@dataclass
class Inventory:
    """Each image file is in exactly one of these attributes."""

    stacks: list[StackFiles] = field(default_factory=list)
    multipage_files: list[Path] = field(default_factory=list)
    colour_files: list[Path] = field(default_factory=list)
    single_sections: list[Path] = field(default_factory=list)
    """Files that belong to no stack."""
    duplicates: dict[Path, str] = field(default_factory=dict)
    """Copies and thumbnails of a stack's sections, with the reason for leaving each out."""
    unreadable_files: dict[Path, InputDeclinedError] = field(default_factory=dict)


def format_stack_name(files: Sequence[Path]) -> str:
    """Return the names of the first and the last of `files`, joined by two dots."""
    return f"{files[0].name}..{files[-1].name}"


def is_mosaic_directory(directory: Path) -> bool:
    """Return whether `directory` is named as a VivaScope names its mosaics, also through a link."""
    names = directory.name, directory.resolve().name
    return any(
        _MOSAIC_DIRECTORY.search(name) and "vivastack" not in name.casefold() for name in names
    )


def list_section_pages(path: Path) -> tuple[list[ImagePage], list[int]]:
    """Return a stack's sections, and how many steps each lies below the first.

    `path` is a file, a directory with one stack, or `directory / StackFiles.name`.
    """
    is_file = path.is_file()
    order = None if is_file else _find_stack(path)
    files = order.files if order else (path,)
    limits.check_count(len(files), limits.MAX_SECTIONS, "sections")
    pages = [page for file in files for page in list_pages(file)]
    if len({(page.shape, page.max_value) for page in pages}) > 1 or 1 < len(files) < len(pages):
        raise InputDeclinedError(
            "The sections differ in size or bit depth, so they are not one stack."
        )
    if len(pages) > 1 and is_mosaic_directory(files[0].parent):
        raise InputDeclinedError(MOSAIC_REASON)
    return pages, list(order.steps if order and len(files) > 1 else range(len(pages)))


def find_max_value(pages: list[ImagePage]) -> int:
    """Return the detector's maximum value. For 16-bit files, it is inferred from the samples."""
    if pages[0].max_value == 255:
        return 255
    max_sample = 0
    for section in LazySections(page.decode_section for page in pages):
        max_sample = max(max_sample, int(section.max()))
        if max_sample > _DETECTOR_MAX_VALUES[-2]:
            break
    return next(max_value for max_value in _DETECTOR_MAX_VALUES if max_sample <= max_value)


def classify_images(files: Iterable[Path], expect_sections: bool) -> Inventory:
    """Classify image `files` of one directory. Grey images are sections.

    With `expect_sections`, colour images are sections too, unless there is a grey stack.
    """
    inventory = Inventory()
    pages: dict[Path, ImagePage] = {}
    for file in sorted(files):
        try:
            first_page, *other_pages = list_pages(file)
        except InputDeclinedError as error:
            inventory.unreadable_files[file] = error
        except OSError as error:
            inventory.unreadable_files[file] = InputDeclinedError(
                f"It cannot be read: {error.strerror}."
            )
        else:
            if other_pages and other_pages[0].shape == first_page.shape:
                inventory.multipage_files.append(file)
            else:
                pages[file] = first_page
    inventory.colour_files = _find_colour_files(pages, expect_sections)
    for file in inventory.colour_files:
        del pages[file]
    _group_sections(inventory, pages)
    return inventory


def are_pages_grey(pages: Sequence[ImagePage]) -> bool:
    """Return whether `pages` are grey. Decodes at most three, as decoding all is too slow."""
    for page in {pages[len(pages) * quarter // 4] for quarter in (1, 2, 3)}:
        try:
            rgb = page.decode_photograph(compute_reduction_factor(*page.shape))[::8, ::8]
        except InputDeclinedError:
            continue
        if np.percentile(np.ptp(rgb, axis=2), 75) > _MAX_CHANNEL_DIFFERENCE:
            return False
    return True


def _find_stack(path: Path) -> SectionOrder:
    directory = path if path.is_dir() else path.parent
    files = [
        file
        for file in directory.iterdir()
        if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
        if file.is_file() and not (os.access(file, os.R_OK) and is_dicom(file))
    ]
    inventory = classify_images(files, expect_sections=True)
    stacks = [stack for stack in inventory.stacks if path in (directory, directory / stack.name)]
    if len(stacks) == 1:
        if stacks[0].error:
            raise stacks[0].error
        assert stacks[0].order
        return stacks[0].order
    if path != directory:
        raise InputDeclinedError("There is no such file or stack.")
    standalone_files = inventory.multipage_files or inventory.single_sections
    if count := len(stacks) or len(standalone_files):
        if count == 1:
            return SectionOrder((standalone_files[0],), (0,), (0,))
        raise InputDeclinedError(f"The directory holds {count} stacks, and one stack is expected.")
    no_sections = InputDeclinedError("The directory holds no BMP, PNG, TIFF or other image files.")
    raise next(iter(inventory.unreadable_files.values()), no_sections)


def _get_family(file: Path) -> tuple[str, ...]:
    """Return the key that the files of one stack share: the name template and the format."""
    suffix = file.suffix.lower()
    return *get_name_template(file), _SUFFIX_ALIASES.get(suffix, suffix)


def _find_colour_files(pages: dict[Path, ImagePage], expect_sections: bool) -> list[Path]:
    """Samples each group of like names and shapes. Unrelated files of one shape are one group."""
    families = {file: (_get_family(file), page.shape) for file, page in pages.items()}
    file_counts = Counter(families.values())
    if expect_sections and len(file_counts) == 1:
        return []
    numbered_shapes = {shape for (_, shape), count in file_counts.items() if count > 1}
    groups: dict[object, list[ImagePage]] = defaultdict(list)
    for file, page in pages.items():
        key = families[file] if page.shape in numbered_shapes else (file.suffix.lower(), page.shape)
        groups[key].append(page)
    colour_groups = [group for group in groups.values() if not are_pages_grey(group)]
    colour_files = {page.path for group in colour_groups for page in group}
    has_grey_stack = any(file_counts[families[file]] > 1 for file in pages.keys() - colour_files)
    return [] if expect_sections and not has_grey_stack else sorted(colour_files)


def _group_sections(inventory: Inventory, pages: dict[Path, ImagePage]) -> None:
    """A damaged file stays in the stack that it is named for, so that reading that stack fails."""
    groups: dict[object, list[Path]] = defaultdict(list)
    for file in pages:
        groups[_get_family(file)].append(file)
    for file in list(inventory.unreadable_files):
        if _get_family(file) in groups:
            groups[_get_family(file)].append(file)
            del inventory.unreadable_files[file]
    families = _remove_duplicates(list(groups.values()), pages, inventory.duplicates)
    inventory.single_sections = [files[0] for files in families if len(files) == 1]
    for files in families:
        if len(files) > 1:
            inventory.stacks += _order_family(files, inventory, pages)
    for first, second in combinations(inventory.stacks, 2):
        if _could_be_one_stack(first, second, pages):
            first.error = second.error = InputDeclinedError(
                "The numbers of two sets of file names do not show whether they are one stack or "
                "two. Name the sections of a stack alike, and keep one stack to a directory."
            )
    for stack in inventory.stacks:
        stack.order = None if stack.error else stack.order
    if not inventory.stacks and len(inventory.single_sections) > 1:
        error = InputDeclinedError("No number in the file names counts the sections.")
        inventory.stacks = [StackFiles(tuple(sorted(inventory.single_sections)), error=error)]
        inventory.single_sections = []


def _order_family(
    files: list[Path], inventory: Inventory, pages: dict[Path, ImagePage]
) -> list[StackFiles]:
    """Moves files of the same size whose names are variants of `files` out of `inventory`."""
    shape = _get_shape(files, pages)
    prefix = os.path.commonprefix([file.stem.casefold() for file in files])  # noqa: RUF071
    prefix = prefix.rstrip("0123456789").rstrip("-+_ .(#")
    # Renamed sections, such as `v0000000 surface.bmp`, and the first of `scan (2).bmp`.
    variant_pattern = re.compile(re.escape(prefix) + r"(?:$|[-+_ .(#]*[a-z]?[0-9])")
    variants = [
        file
        for file in (*inventory.single_sections, *inventory.unreadable_files)
        if variant_pattern.match(stem := file.stem.casefold())
        and (file not in pages or pages[file].shape == shape)
        and not any(_extends_stem(stem, section) for section in files)
    ]
    for file in variants:
        if inventory.unreadable_files.pop(file, None) is None:
            inventory.single_sections.remove(file)
    try:
        if variants and [file.stem.casefold() for file in variants] != [prefix]:
            raise InputDeclinedError(
                "A file of the sections' size is named almost as they are, and its position is "
                "unknown. Name the sections of a stack alike, and move other files away."
            )
        orders = order_sections(files, *variants)
    except InputDeclinedError as error:
        return [StackFiles(tuple(sorted(files + variants)), error=error)]
    return [StackFiles(order.files, order) for order in orders]


def _extends_stem(stem: str, section: Path) -> bool:
    """Return whether `stem` names something made from `section`, as `v003 - copy` does."""
    section_stem = section.stem.casefold()
    return stem.startswith(section_stem) and not stem[len(section_stem) :][:1].isdigit()


def _get_shape(files: Sequence[Path], pages: dict[Path, ImagePage]) -> tuple[int, int]:
    return next((pages[file].shape for file in files if file in pages), (0, 0))


def _could_be_one_stack(
    first: StackFiles, second: StackFiles, pages: dict[Path, ImagePage]
) -> bool:
    """True of `a01` to `a20` with `b21` to `b50`, and of `m2um` to `m16um` with `p0um` onward."""
    if not (first.order and second.order):
        return False
    if _get_shape(first.files, pages) != _get_shape(second.files, pages):
        return False
    orders = first.order, second.order
    latest_start = max(order.positions[0] for order in orders)
    if all(order.has_length_unit for order in orders):
        starts = {order.positions[0] for order in orders}
        return latest_start > 0 and (len(starts) > 1 or len(first.files) != len(second.files))
    return latest_start > min(order.positions[-1] for order in orders)


def _remove_duplicates(
    families: list[list[Path]], pages: dict[Path, ImagePage], duplicates: dict[Path, str]
) -> list[list[Path]]:
    """Return the families that repeat no other, and add the files of the rest to `duplicates`."""

    def get_priority(files: list[Path]) -> tuple[int, int, bool, int]:
        is_lossy = any(pages[file].is_lossy for file in files if file in pages)
        return -len(files), -max(_get_shape(files, pages)), is_lossy, len(files[0].stem)

    originals: list[list[Path]] = []
    for files in sorted(families, key=get_priority):
        reasons = (
            _describe_duplicate(files, other, pages) for other in originals if len(other) > 1
        )
        if reason := next(filter(None, reasons), None):
            duplicates |= dict.fromkeys(files, reason)
        else:
            originals.append(files)
    return originals


def _describe_duplicate(
    files: list[Path], sections: list[Path], pages: dict[Path, ImagePage]
) -> str | None:
    """Return why `files` add nothing to `sections`, or None if they do."""
    shape, section_shape = _get_shape(files, pages), _get_shape(sections, pages)
    if len(files) == len(sections) and 2 * max(shape) <= max(section_shape):
        is_named_thumbnail = re.search("thumb|preview", files[0].stem, re.IGNORECASE)
        if is_named_thumbnail or max(shape) <= _MAX_THUMBNAIL_PX:
            return "It is a thumbnail of a section."
    if shape != section_shape:
        return None
    pairs = []
    for file in files:
        stem = file.stem.casefold()
        original = next((path for path in sections if _extends_stem(stem, path)), None)
        if original not in pages or file not in pages:
            return None
        pairs.append((file, original))
    if _get_family(files[0])[-1] == _get_family(sections[0])[-1]:
        is_copy = all(filecmp.cmp(*pair, shallow=False) for pair in pairs)
        return "It is a copy of a section." if is_copy else None
    try:
        converted, expected = (pages[file].decode_photograph() for file in pairs[len(pairs) // 2])
    except InputDeclinedError:
        return None
    error = np.abs(converted.astype(np.int16) - expected).mean()
    is_converted = error <= _MAX_COMPRESSION_ERROR * expected.std()
    return "It is a section in a second format." if is_converted else None
