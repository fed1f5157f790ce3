"""Loads the annotated stacks of a manifest."""

from functools import partial
from pathlib import Path

from models.errors import DermnodeError
from models.progress import ProgressCallback, ignore_progress
from models.strata.preprocessing import check_geometry
from models.strata.training.dataset import AnnotatedStack
from worker.datasets.inputs import SpacingResolver, compute_fingerprint
from worker.datasets.labelled import LabelledDataset, LabelledSample
from worker.datasets.manifests.cells import ANNOTATION_COLUMNS
from worker.datasets.manifests.strata import StrataRow, check_annotation, read_strata_manifest
from worker.datasets.stack_loading import find_stack_input, read_single_stack


def load_annotated_stacks(
    file: Path, spacing_resolver: SpacingResolver, on_progress: ProgressCallback = ignore_progress
) -> LabelledDataset[AnnotatedStack]:
    """Validate the annotated, usable rows. Raises DermnodeError if none, or if any is invalid."""
    # A misspelt annotation column would otherwise read as "not reached".
    rows = read_strata_manifest(file, ("subject", *ANNOTATION_COLUMNS))
    annotated_rows = [row for row in rows if row.annotation and not row.unusable]
    if not annotated_rows:
        raise DermnodeError(f"no usable stack is annotated yet; run: dermnode label {file}")
    load_sample = partial(_load_sample, spacing_resolver)
    dataset = LabelledDataset.from_rows(file, annotated_rows, load_sample, on_progress)
    if excluded_count := len(rows) - len(annotated_rows):
        return dataset.add_notice(f"Excluded {excluded_count} unannotated or unusable stacks.")
    return dataset


def _load_sample(
    spacing_resolver: SpacingResolver, row: StrataRow, subject: str
) -> LabelledSample[AnnotatedStack]:
    assert row.annotation
    batch_input = find_stack_input(row)
    spacing = spacing_resolver.resolve_spacing(batch_input)
    source = read_single_stack(batch_input, spacing)
    # Counted by decoding, so that a damaged section is detected before training.
    section_count = sum(1 for _ in source.stack.sections)
    if (expected_count := row.cells.get_ordinal("sections")) not in (None, section_count):
        raise DermnodeError(
            f"it has {section_count} sections, not {expected_count}, so its annotation may be wrong"
        )
    check_annotation(row.annotation, section_count)
    check_geometry(source.stack)
    example = AnnotatedStack(
        lambda: read_single_stack(batch_input, spacing).stack,
        row.annotation,
        subject,
        name=f"{row.path.parent.name}/{row.path.name} (line {row.line})",
        groups=row.groups,
        split=row.split,
    )
    simulated = source.phantom or row.simulated
    return LabelledSample(
        row, batch_input, example, subject, compute_fingerprint(source), simulated
    )
