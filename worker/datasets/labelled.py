"""Labelled images for training or evaluation, all validated before the long computation."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

from models.bundle import DataOrigin, ModelCard, TrainingData
from models.errors import DermnodeError
from models.holdout import Split, split_by_subject
from models.progress import ProgressCallback, track_progress
from worker.config.log_setup import describe_error
from worker.datasets.inputs import BatchInput
from worker.datasets.manifests.manifest import raise_row_errors


class LabelledRow(Protocol):
    """What every type of manifest row has."""

    @property
    def line(self) -> int: ...
    @property
    def subject(self) -> str: ...
    @property
    def split(self) -> Split | None: ...


@dataclass(frozen=True)
class LabelledSample[T]:
    """A model's `example`, with its origin."""

    row: LabelledRow
    batch_input: BatchInput
    example: T
    subject: str
    fingerprint: str
    simulated: bool

    @property
    def split(self) -> Split | None:
        return self.row.split


@dataclass(frozen=True)
class LabelledDataset[T]:
    """The usable samples of a manifest."""

    samples: tuple[LabelledSample[T], ...]
    notices: tuple[str, ...] = ()
    """For the user: which rows were excluded, or count as simulated."""

    @classmethod
    def from_rows[R: LabelledRow](
        cls,
        file: Path,
        rows: Sequence[R],
        load_sample: Callable[[R, str], LabelledSample[T]],
        on_progress: ProgressCallback,
    ) -> Self:
        """Call `load_sample` with each row and the first spelling of its subject.

        Raises InvalidManifestError naming each invalid row.
        """
        samples, errors = [], []
        spellings: dict[str, str] = {}
        subject_splits: dict[str, Split] = {}
        line_by_fingerprint: dict[str, int] = {}
        for row in track_progress("Checking", rows, on_progress):
            subject = spellings.setdefault(" ".join(row.subject.casefold().split()), row.subject)
            try:
                if not subject:
                    raise DermnodeError("subject is empty")
                if row.split and subject_splits.setdefault(subject, row.split) is not row.split:
                    raise DermnodeError("its subject is in both the train and the test split")
                sample = load_sample(row, subject)
                first_line = line_by_fingerprint.setdefault(sample.fingerprint, row.line)
                if first_line != row.line:
                    raise DermnodeError(f"the same images as on line {first_line}")
                samples.append(sample)
            except (DermnodeError, OSError) as error:
                errors.append((row.line, describe_error(error)))
        raise_row_errors(file, errors)
        dataset = cls(tuple(samples))
        phantom_lines = [sample.row.line for sample in samples if sample.simulated]
        if 0 < len(phantom_lines) < len(samples):
            notice = f"Line {phantom_lines[0]} is a phantom, so all rows count as simulated."
            return dataset.add_notice(notice)
        return dataset

    @property
    def examples(self) -> list[T]:
        return [sample.example for sample in self.samples]

    @property
    def data_origin(self) -> DataOrigin:
        """Simulated if any sample is, since the metrics are then no evidence about patients."""
        is_simulated = any(sample.simulated for sample in self.samples)
        return DataOrigin.SIMULATED if is_simulated else DataOrigin.REAL

    @property
    def training_subjects(self) -> set[str]:
        """The subjects that are not held out, by the `split` column or by a hash of the name."""
        training_samples, _ = split_by_subject(self.samples)
        return {sample.subject for sample in training_samples}

    def add_notice(self, notice: str) -> Self:
        """Return a copy with one more notice."""
        return replace(self, notices=(*self.notices, notice))

    def describe_training_data(
        self, subjects: Set[str], description: str, body_sites: str, skin: str
    ) -> TrainingData:
        """Return the card's record of training on the samples of `subjects`."""
        fingerprints = [sample.fingerprint for sample in self.samples if sample.subject in subjects]
        return TrainingData(
            description=description,
            images=self.data_origin,
            body_sites=body_sites,
            skin=skin,
            subjects=len(subjects),
            samples=len(fingerprints),
            fingerprints=tuple(sorted(fingerprints)),
        )

    def exclude_training_subjects(self, card: ModelCard) -> Self:
        """Return a copy without the subjects of the train split or of the model's training.

        Raises DermnodeError if no subject remains.
        """
        fingerprints = set(card.training.fingerprints)
        excluded_subjects = {
            sample.subject
            for sample in self.samples
            if sample.fingerprint in fingerprints or sample.split is Split.TRAIN
        }
        if not excluded_subjects:
            return self
        samples = tuple(
            sample for sample in self.samples if sample.subject not in excluded_subjects
        )
        if not samples:
            raise DermnodeError("all of these subjects are training subjects, so none can test it")
        notice = f"Excluded {len(excluded_subjects)} training subjects."
        return replace(self, samples=samples).add_notice(notice)
