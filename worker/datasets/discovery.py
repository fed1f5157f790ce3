"""Finds the stacks and photographs in files, directory trees and manifests."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from dicom_node.conversion.image_inventory import format_stack_name
from dicom_node.io.header import Header, read_header
from dicom_node.io.image_files import IMAGE_SUFFIXES
from dicom_node.io.part10 import is_dicom
from dicom_node.series.modality_detection import detect_modality
from models.errors import DermnodeError, InputDeclinedError, JobHeldError
from models.modality import ImagingModality
from worker.config.log_setup import describe_error
from worker.config.schema import Settings
from worker.datasets.dicomdir import is_dicomdir, list_indexed_files
from worker.datasets.file_grouping import check_unsupported_image, group_image_files
from worker.datasets.inputs import BatchInput, InputIgnoredError, route_file
from worker.datasets.manifests.manifest import ManifestRow, read_manifest
from worker.datasets.output_directory import OutputDirectory

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
_MODALITY_BY_COLUMN = {"stack": ImagingModality.RCM, "image": ImagingModality.DERMOSCOPY}


@dataclass(frozen=True)
class InputDiscovery:
    """Groups files into inputs. Every image file ends up in exactly one."""

    modality: ImagingModality | None = None
    """The modality of images that do not declare one."""
    settings: Settings | None = None
    """Its rules apply if `modality` is None."""

    def find_inputs(self, paths: Sequence[Path]) -> list[BatchInput]:
        """Return all inputs, the unusable ones with an `error`. Raises DermnodeError if none."""
        if not any(map(os.path.exists, paths)):
            raise DermnodeError(f"there is no {paths[0]}")
        manifests = [path for path in paths if path.suffix.lower() in MANIFEST_SUFFIXES]
        manifest_inputs = [
            batch_input for path in manifests for batch_input in self._read_manifest_inputs(path)
        ]
        inputs = manifest_inputs + self.scan_paths(
            [path for path in paths if path not in manifests]
        )
        if not inputs:
            raise DermnodeError("found no DICOM files and no images")
        return inputs

    def scan_paths(self, paths: Iterable[Path]) -> list[BatchInput]:
        """Return the inputs below `paths`. A series is one input, even across directories."""
        inputs: list[BatchInput] = []
        headers: dict[Path, Header] = {}
        visited_paths: set[str] = set()
        for path in _expand_dicomdirs(paths, inputs):
            if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name too long)
                inputs.append(
                    BatchInput(path, error=DermnodeError("There is no such file or directory."))
                )
            elif path.is_dir():
                for directory, files, failed_inputs in _walk_directory(path, visited_paths):
                    inputs += failed_inputs + self._classify_files(directory, files, headers)
            elif _mark_visited(path, visited_paths):
                inputs += self._classify_files(None, [path], headers)
        return sorted(
            inputs + self._group_series(headers),
            key=lambda batch_input: _build_natural_sort_key(batch_input.path),
        )

    def _read_manifest_inputs(self, file: Path) -> Iterator[BatchInput]:
        manifest = read_manifest(file)
        column = manifest.path_column
        discovery = replace(self, modality=self.modality or _MODALITY_BY_COLUMN.get(column))
        for row in manifest.rows:
            try:
                if row.get_flag("unusable"):
                    raise InputIgnoredError("The manifest calls it unusable.")
                inputs = discovery.resolve_manifest_path(
                    row.get_path(column), row.get_text("series"), row.get_ordinal("sections")
                )
                yield from [
                    replace(batch_input, row=row, part=row.get_ordinal("part"))
                    for batch_input in inputs
                ]
            except DermnodeError as error:
                yield BatchInput(_get_row_path(row, column, file), error=error, row=row)

    def resolve_manifest_path(
        self, path: Path, series: str = "", section_count: int | None = None
    ) -> list[BatchInput]:
        """Return the inputs that a manifest row names, without unrelated files beside them.

        `section_count` selects among non-DICOM stacks in one directory, if `series` is empty.
        """
        inputs = self.scan_paths([path])
        if series:
            inputs = [item for item in inputs if _get_series_key(item) == series]
        if not inputs:
            raise InputDeclinedError(
                "It holds no such series." if series else "It holds no images."
            )
        inputs = [
            item for item in inputs if not isinstance(item.error, InputIgnoredError)
        ] or inputs
        inputs = [item for item in inputs if item.disk_path == path] or inputs
        matching_stacks = [
            item for item in inputs if item.stack_name and len(item.image_files) == section_count
        ]
        return matching_stacks or inputs

    def _classify_files(
        self, directory: Path | None, files: list[Path], headers: dict[Path, Header]
    ) -> list[BatchInput]:
        """Add DICOM files to `headers`, and return the inputs of the other image files.

        `directory` is None for a file that the user named, which is declined if it is no image.
        """
        inputs, image_files = [], []
        for file in files:
            try:
                is_image = file.suffix.lower() in IMAGE_SUFFIXES
                if is_dicom(file) or file.suffix.lower() == ".dcm":
                    headers[file] = read_header(file)
                elif is_image:
                    image_files.append(file)
                else:
                    check_unsupported_image(file)
                    if directory is None:
                        raise InputDeclinedError("It is not DICOM, an image or a CSV manifest.")
            except DermnodeError as error:
                inputs.append(BatchInput(file, error=InputDeclinedError(str(error))))
            except OSError as error:
                inputs.append(_build_unreadable_input(file, error))
        return inputs + group_image_files(directory, image_files, self.modality)

    def _group_series(self, headers: dict[Path, Header]) -> list[BatchInput]:
        series: dict[object, list[Path]] = defaultdict(list)
        for file, header in headers.items():
            identity = header.patient_id, header.issuer, header.study_uid, header.series_uid
            series[identity, detect_modality(header)].append(file)
        inputs = []
        for files in series.values():
            header = headers[files[0]]
            series_input = BatchInput(_get_common_path(files), files=tuple(files), header=header)
            try:
                modality = self._detect_modality(header)
                if modality is ImagingModality.RCM:
                    _check_complete([headers[file] for file in files])
                    inputs.append(replace(series_input, modality=modality))
                else:
                    inputs += [
                        BatchInput(file, modality, files=(file,), header=headers[file])
                        for file in files
                    ]
            except DermnodeError as error:
                inputs.append(replace(series_input, error=error))
        return inputs

    def _detect_modality(self, header: Header) -> ImagingModality:
        detection = detect_modality(header)
        if detection.modality:
            return detection.modality
        if not detection.is_generic:
            raise InputIgnoredError(detection.reason)
        if modality := self.modality or (
            self.settings and route_file(self.settings, header).modality
        ):
            return modality
        raise JobHeldError(
            f"{detection.reason} Say what it shows, with --as rcm or --as dermoscopy."
        )


def _get_series_key(batch_input: BatchInput) -> str:
    """Return what a manifest's `series` cell selects `batch_input` by."""
    if batch_input.header:
        return batch_input.header.series_uid
    files = batch_input.image_files
    return format_stack_name(files) if files else ""


def _expand_dicomdirs(paths: Iterable[Path], failed_inputs: list[BatchInput]) -> Iterator[Path]:
    """Replace each DICOMDIR by the files that it indexes, or else append it to `failed_inputs`."""
    for path in paths:
        try:
            yield from list_indexed_files(path) if is_dicomdir(path) else [path]
        except InputDeclinedError as error:
            failed_inputs.append(BatchInput(path, error=error))


def _walk_directory(
    root: Path, visited_paths: set[str], result_files: Set[Path] = frozenset()
) -> Iterator[tuple[Path, list[Path], list[BatchInput]]]:
    """Yield each directory, its files and its failed inputs. Skips hidden and result files."""
    if not _mark_visited(root, visited_paths):
        return
    try:
        entries = sorted(root.iterdir())
    except OSError as error:
        yield root, [], [_build_unreadable_input(root, error)]
        return
    if written_files := OutputDirectory(root).list_written_files():
        result_files = result_files | written_files
    entries = [
        path
        for path in entries
        if path.name[0] != "." and path.name != "__MACOSX"
        if path not in result_files and not is_dicomdir(path)
    ]
    dangling_links = [
        BatchInput(
            path, error=DermnodeError("It is a symbolic link to a file that does not exist.")
        )
        for path in entries
        if path.suffix.lower() in {".dcm", *IMAGE_SUFFIXES} and not path.exists()
    ]
    yield (
        root,
        [path for path in entries if path.is_file() and _mark_visited(path, visited_paths)],
        dangling_links,
    )
    for directory in filter(Path.is_dir, entries):
        yield from _walk_directory(directory, visited_paths, result_files)


def _mark_visited(path: Path, visited_paths: set[str]) -> bool:
    """Add the real path to `visited_paths`, and return whether it is new."""
    previous_count = len(visited_paths)
    visited_paths.add(os.path.realpath(path))
    return len(visited_paths) > previous_count


def _check_complete(headers: Sequence[Header]) -> None:
    for acquisition in {header.acquisition for header in headers}:
        by_uid = {header.sop_uid: header for header in headers if header.acquisition == acquisition}
        declared_count = max(header.declared_count or 0 for header in by_uid.values())
        if (frame_count := sum(header.frame_count for header in by_uid.values())) < declared_count:
            raise InputDeclinedError(
                f"Only {frame_count} of the stack's {declared_count} sections are present."
            )


def _get_common_path(files: Sequence[Path]) -> Path:
    try:
        return Path(os.path.commonpath(files))
    except ValueError:  # on several drives, or some relative and some not
        return files[0].parent


def _build_unreadable_input(path: Path, error: OSError) -> BatchInput:
    return BatchInput(path, error=DermnodeError(f"It cannot be read: {describe_error(error)}."))


def _get_row_path(row: ManifestRow, column: str, file: Path) -> Path:
    return row.get_path(column) if row.cells[column] else Path(f"{file}, line {row.line}")


def _build_natural_sort_key(path: Path) -> list[str]:
    """Sort "Stack #2" before "Stack #10"."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]
