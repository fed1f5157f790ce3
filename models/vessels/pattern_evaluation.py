"""Evaluation of vessel patterns against a table of labels."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sklearn.metrics import accuracy_score, recall_score

from models.bundle import DataOrigin, Evaluation
from models.dermoscopy.image_ops import Mask
from models.errors import DermnodeError, InputDeclinedError
from models.images import Photograph
from models.vessels.lesion_vessels import VesselPattern, describe_lesion_vessels
from models.vessels.model import VesselModel

_LABELS = tuple(pattern for pattern in VesselPattern if pattern is not VesselPattern.UNCERTAIN)


@dataclass(frozen=True)
class LabelledLesion:
    """A photograph, its lesion mask at any resolution, and the labelled vessel pattern."""

    photograph: Photograph
    lesion_mask: Mask
    pattern: VesselPattern
    subject: str


def parse_pattern_label(text: str) -> VesselPattern:
    """Parse one label, ignoring case. Raises DermnodeError, also for "uncertain"."""
    if (label := text.strip().lower()) not in _LABELS:
        raise DermnodeError(f"pattern is {text!r}; expected one of {', '.join(_LABELS)}")
    return VesselPattern(label)


def read_pattern_labels(table: Path, name_column: str = "image") -> dict[str, VesselPattern]:
    """Read the `pattern` column of a CSV file, keyed by `name_column`.

    Raises DermnodeError for a missing column, an unknown label or a repeated name.
    """
    labels: dict[str, VesselPattern] = {}
    with table.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        if missing := {name_column, "pattern"}.difference(reader.fieldnames or ()):
            raise DermnodeError(f"{table} has no column {' or '.join(sorted(missing))}")
        for row in reader:
            location = f"{table}, line {reader.line_num}"
            if row[name_column] in labels:
                raise DermnodeError(f"{location}: {name_column} repeats an earlier line")
            try:
                labels[row[name_column]] = parse_pattern_label(row["pattern"])
            except DermnodeError as error:
                raise DermnodeError(f"{location}: {error}") from error
    return labels


def predict_pattern(model: VesselModel, photograph: Photograph, lesion_mask: Mask) -> VesselPattern:
    """Return the lesion's pattern; UNCERTAIN if the photograph is declined.

    Raises DermnodeError if `model` has no shape classes.
    """
    if not model.segmenter.parameters.classifies_shapes:
        raise DermnodeError(f"{model.card.label} has no shape classes, so it gives no pattern")
    try:
        segmentation = model.analyse(photograph).segmentation
    except InputDeclinedError:
        return VesselPattern.UNCERTAIN
    assert segmentation is not None
    pattern = describe_lesion_vessels(segmentation, lesion_mask).pattern
    assert pattern is not None
    return pattern


def evaluate_patterns(
    model: VesselModel, lesions: Iterable[LabelledLesion], images: DataOrigin = DataOrigin.REAL
) -> Evaluation:
    """Return `pattern_agreement`, `pattern_uncertain` and the recall of each labelled pattern.

    An uncertain prediction counts as a disagreement. For simulated `images` the keys start with
    `simulated_`, so that they are not evidence for reporting patterns.
    """
    expected, predicted, subjects = [], [], set()
    for lesion in lesions:
        expected.append(lesion.pattern.value)
        predicted.append(predict_pattern(model, lesion.photograph, lesion.lesion_mask).value)
        subjects.add(lesion.subject)
    if not expected:
        raise DermnodeError("there are no labelled lesions to evaluate on")
    labels = sorted(set(expected))
    recalls = recall_score(expected, predicted, labels=labels, average=None)
    metrics = {
        "pattern_agreement": accuracy_score(expected, predicted),
        "pattern_uncertain": predicted.count(VesselPattern.UNCERTAIN) / len(predicted),
    } | {f"pattern_recall_{label}": recall for label, recall in zip(labels, recalls, strict=True)}
    prefix = "" if images is DataOrigin.REAL else "simulated_"
    return Evaluation(
        description="Vessel patterns against labels, by photograph",
        images=images,
        subjects=len(subjects),
        samples=len(expected),
        figures={prefix + key: round(float(value), 4) for key, value in metrics.items()},
    )
