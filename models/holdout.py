"""The split of subjects into training and test sets."""

import hashlib
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Protocol

from models.errors import DermnodeError

HOLDOUT_FRACTION = 1 / 3


class Split(StrEnum):
    """The subset to which a manifest assigns a sample."""

    TRAIN = "train"
    TEST = "test"


class SubjectSample(Protocol):
    """A sample that belongs to one subject, and may be assigned to a split."""

    @property
    def subject(self) -> str: ...

    @property
    def split(self) -> Split | None: ...


def split_by_subject[S: SubjectSample](samples: Sequence[S]) -> tuple[list[S], list[S]]:
    """Return the training and test samples, with no subject in both.

    Raises DermnodeError if a subject is assigned to both splits.
    """
    test_subjects = select_test_subjects(
        (sample.subject, None if sample.split is None else sample.split == Split.TEST)
        for sample in samples
    )
    return (
        [sample for sample in samples if sample.subject not in test_subjects],
        [sample for sample in samples if sample.subject in test_subjects],
    )


def select_test_subjects(samples: Iterable[tuple[str, bool | None]]) -> set[str]:
    """Return the test subjects, from (subject, is_test) pairs in which None is unassigned.

    Unassigned subjects are trained on if any subject is assigned to the test split. Otherwise
    `select_holdout_subjects` divides them. Raises DermnodeError if a subject is in both splits.
    """
    subjects: dict[bool | None, set[str]] = {True: set(), False: set(), None: set()}
    for subject, is_test in samples:
        subjects[is_test].add(subject)
    if overlap := subjects[True] & subjects[False]:
        raise DermnodeError(
            f"{len(overlap)} subject(s) have images in both the train and the test split, "
            "which would bias the evaluation"
        )
    return subjects[True] or select_holdout_subjects(subjects[None] - subjects[False])


def select_holdout_subjects(subjects: Iterable[str]) -> set[str]:
    """Return about a third of the subjects, chosen by a hash of each name.

    Unlike with a seeded shuffle, a subject's split does not depend on the other subjects, so a
    model retrained with more subjects is never tested on one that its predecessor was trained on.
    The exception is a set so small that one split would be empty: the subject whose hash is nearest
    the threshold then moves to that split.
    """
    ranked = sorted(set(subjects), key=hash_to_unit_interval)
    if len(ranked) < 2:
        return set()
    holdout_count = sum(hash_to_unit_interval(subject) < HOLDOUT_FRACTION for subject in ranked)
    return set(ranked[: min(max(holdout_count, 1), len(ranked) - 1)])


def hash_to_unit_interval(subject: str) -> float:
    """Hash a name, ignoring case and surrounding spaces, to a uniform value in [0, 1)."""
    digest = hashlib.sha256(subject.strip().casefold().encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48
