"""Loads the photographs of a manifest with a site's labels of their vessel patterns."""

from dataclasses import dataclass, replace
from pathlib import Path

from models.errors import DermnodeError
from models.holdout import Split
from models.images import Photograph
from models.progress import ProgressCallback
from models.vessels.lesion_vessels import VesselPattern
from models.vessels.pattern_evaluation import parse_pattern_label
from worker.datasets.inputs import SpacingResolver, compute_fingerprint
from worker.datasets.labelled import LabelledDataset, LabelledSample
from worker.datasets.manifests.manifest import ManifestRow, read_manifest
from worker.datasets.photograph_loading import find_photograph_input, read_photograph


@dataclass(frozen=True)
class PatternExample:
    """A photograph, and the labelled vessel pattern of its lesion."""

    photograph: Photograph
    pattern: VesselPattern
    subject: str


@dataclass(frozen=True)
class _PatternRow:
    line: int
    subject: str
    split: Split | None
    pattern: VesselPattern
    path: Path
    manifest_row: ManifestRow


def load_pattern_examples(
    file: Path, spacing_resolver: SpacingResolver, on_progress: ProgressCallback
) -> LabelledDataset[PatternExample]:
    """Load the usable rows. Raises DermnodeError if there is none, or if any is invalid."""

    def load_sample(row: _PatternRow, subject: str) -> LabelledSample[PatternExample]:
        batch_input = replace(find_photograph_input(row.path), row=row.manifest_row)
        source = read_photograph(batch_input, spacing_resolver.resolve_spacing(batch_input))
        example = PatternExample(source.photograph, row.pattern, subject)
        is_simulated = source.phantom or row.manifest_row.get_flag("simulated")
        fingerprint = compute_fingerprint(source)
        return LabelledSample(row, batch_input, example, subject, fingerprint, is_simulated)

    manifest = read_manifest(file, ["pattern"])
    manifest.require_columns("image", "pattern", "subject")
    if not (rows := [row for row in manifest.parse_rows(_parse_row) if row]):
        raise DermnodeError(f"every row of {file} is flagged as unusable")
    return LabelledDataset.from_rows(file, rows, load_sample, on_progress)


def _parse_row(row: ManifestRow) -> _PatternRow | None:
    if row.get_flag("unusable"):
        return None
    return _PatternRow(
        row.line,
        row.get_required_text("subject"),
        row.get_split(),
        parse_pattern_label(row.get_text("pattern")),
        row.get_existing_path("image"),
        row,
    )
