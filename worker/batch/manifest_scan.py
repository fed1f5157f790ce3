"""The workflow of `scan`: lists the images of a directory tree in a manifest."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from dicom_node.io.image_files import list_pages
from dicom_node.series.sources import StackSource
from models.errors import DermnodeError, InputDeclinedError, JobHeldError
from models.modality import ImagingModality
from models.progress import ProgressCallback, track_progress
from worker.batch import MessageCallback
from worker.datasets.discovery import InputDiscovery
from worker.datasets.file_grouping import is_grey_or_mask
from worker.datasets.inputs import BatchInput, InputIgnoredError, SpacingResolver
from worker.datasets.manifests.cells import ANNOTATION_COLUMNS
from worker.datasets.manifests.manifest import Manifest, read_manifest, write_manifest
from worker.datasets.stack_loading import PLACEHOLDER_SPACING

type Cells = dict[str, object]


@dataclass(frozen=True)
class ScanSummary:
    """What a scan added to the manifest."""

    path_column: str
    """`stack` or `image`."""
    added_rows: list[Cells]
    unreadable_count: int
    lacks_spacing: bool
    """Whether some stack has no pixel size or depth step."""


def scan_directory(
    root: Path,
    manifest_path: Path,
    spacing_resolver: SpacingResolver,
    modality: ImagingModality | None,
    subject_level: int | None,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ScanSummary:
    """Write a row for each stack below `root`, or each photograph if `modality` is dermoscopy.

    An existing manifest gains only the new rows. `subject_level` is the 1-based depth of the
    directory that is named after the subject. Raises DermnodeError if there is nothing to list.
    """
    lists_stacks = modality is not ImagingModality.DERMOSCOPY
    column = "stack" if lists_stacks else "image"
    manifest = read_manifest(manifest_path) if manifest_path.exists() else None
    if manifest:
        manifest.require_columns(column)
    all_inputs = [
        _exclude_unlisted(batch_input, modality or ImagingModality.RCM)
        for batch_input in InputDiscovery(modality, spacing_resolver.settings).find_inputs([root])
    ]
    inputs = [batch_input for batch_input in all_inputs if batch_input.modality]
    unreadable_count = 0
    for batch_input in all_inputs:
        if not batch_input.modality:
            on_message(f"{batch_input.path}: left out. {batch_input.error}")
            unreadable_count += not isinstance(batch_input.error, InputIgnoredError)
    builder = _RowBuilder(
        root,
        spacing_resolver,
        subject_level,
        _find_shared_patient_ids(inputs),
        Counter(path for item in all_inputs for path in (item.path, *item.path.parents)),
    )
    rows: list[Cells] = []
    for batch_input in track_progress("Reading", inputs, on_progress):
        if not lists_stacks:
            rows.append(builder.build_photograph_row(batch_input))
            continue
        cells = builder.build_stack_row(batch_input)
        try:
            rows += [cells | part_cells for part_cells in _count_sections(batch_input)]
        except DermnodeError as error:
            rows.append(cells | {"unusable": f"yes: {error}"})
            on_message(f"{batch_input.disk_path}: unusable. {error}")
            unreadable_count += 1
    if not rows:
        raise DermnodeError(f"found no {column}s in {root}; for photographs, give --as dermoscopy")
    if not manifest:
        write_manifest(manifest_path, rows)
    elif rows := _filter_new_rows(manifest, rows):
        manifest.append_rows(rows)
    lacks_spacing = lists_stacks and any(_lacks_spacing(item, spacing_resolver) for item in inputs)
    return ScanSummary(column, rows, unreadable_count, lacks_spacing)


@dataclass(frozen=True)
class _RowBuilder:
    root: Path
    spacing_resolver: SpacingResolver
    subject_level: int | None
    shared_patient_ids: Set[str]
    """IDs that several issuers use. Other subjects stay bare IDs, as in existing manifests."""
    input_counts: Counter[Path]
    """The number of inputs at or below each path."""

    def build_photograph_row(self, batch_input: BatchInput) -> Cells:
        return {
            "image": batch_input.path,
            "mask": None,
            "subject": self._infer_subject(batch_input),
            "pixel_um": self.spacing_resolver.pixel_um,
        }

    def build_stack_row(self, batch_input: BatchInput) -> Cells:
        cells: Cells = {"stack": batch_input.disk_path}
        if batch_input.stack_name:
            cells["series"] = batch_input.stack_name
        if batch_input.header and self.input_counts[batch_input.path] > 1:
            cells["series"] = batch_input.header.series_uid
        return cells | {
            "subject": self._infer_subject(batch_input),
            "sections": None,
            "pixel_um": self.spacing_resolver.pixel_um,
            "step_um": self.spacing_resolver.step_um,
            **dict.fromkeys(("surface", *ANNOTATION_COLUMNS)),
        }

    def _infer_subject(self, batch_input: BatchInput) -> str:
        """Never the stack's own name, which would make each stack a different subject."""
        parts = batch_input.disk_path.relative_to(self.root).parts
        if self.subject_level:
            return "".join(parts[self.subject_level - 1 : self.subject_level])
        if (header := batch_input.header) and header.patient_id:
            needs_issuer = header.issuer and header.patient_id in self.shared_patient_ids
            return f"{header.patient_id} ({header.issuer})" if needs_issuer else header.patient_id
        return parts[0] if len(parts) > 1 else ""


def _find_shared_patient_ids(inputs: Sequence[BatchInput]) -> set[str]:
    """Return the patient IDs that occur in `inputs` with more than one issuer."""
    patients = {(item.header.patient_id, item.header.issuer) for item in inputs if item.header}
    issuer_counts = Counter(patient_id for patient_id, _ in patients)
    return {patient_id for patient_id, count in issuer_counts.items() if count > 1}


def _exclude_unlisted(batch_input: BatchInput, modality: ImagingModality) -> BatchInput:
    """Give `batch_input` an error and no modality, unless a manifest of `modality` lists it."""
    if batch_input.modality is None:
        return batch_input
    try:
        if batch_input.modality is not modality:
            raise InputIgnoredError(
                f"It is of another modality, which --as {batch_input.modality} lists."
            )
        if modality is ImagingModality.DERMOSCOPY and not batch_input.header:
            if is_grey_or_mask(batch_input.path):
                raise InputIgnoredError("It is a mask, or a grey image.")
            list_pages(batch_input.path)
    except (InputIgnoredError, InputDeclinedError) as error:
        return replace(batch_input, modality=None, error=error)
    return batch_input


def _filter_new_rows(manifest: Manifest, rows: Sequence[Cells]) -> list[Cells]:
    """Return those of `rows` that `manifest` does not list yet."""
    column = manifest.path_column
    listed_keys, section_counts = set(), {}
    for listed_row in manifest.rows:
        if listed_row.get_text(column):
            path, series = listed_row.get_path(column).resolve(), listed_row.get_text("series")
            listed_keys.add((path, series, listed_row.get_ordinal("part")))
            if not series:
                section_counts[path] = listed_row.get_ordinal("sections")

    def is_listed(row: Cells) -> bool:
        path = Path(str(row[column])).resolve()
        if ".." in str(row.get("series")):
            # A row without `series` means the non-DICOM stack that has its section count.
            section_count = section_counts.get(path)
            is_implied = section_count is not None and section_count == row.get("sections")
            return is_implied or (path, row["series"], None) in listed_keys
        return any((path, uid, row.get("part")) in listed_keys for uid in ("", row.get("series")))

    return [row for row in rows if not is_listed(row)]


def _count_sections(batch_input: BatchInput) -> Iterator[Cells]:
    """Yield the `sections` cell of each stack, and its `part` if there are several."""
    sources = batch_input.read_sources(PLACEHOLDER_SPACING)
    stacks = [source.stack for source in sources if isinstance(source, StackSource)]
    for part, stack in enumerate(stacks, 1):
        yield {"sections": len(stack.depths_um)} | ({"part": part} if len(stacks) > 1 else {})


def _lacks_spacing(batch_input: BatchInput, spacing_resolver: SpacingResolver) -> bool:
    try:
        batch_input.read_sources(spacing_resolver.resolve_spacing(batch_input))
    except DermnodeError as error:
        return isinstance(error, JobHeldError)
    return False
