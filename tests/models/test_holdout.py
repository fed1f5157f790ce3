from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models import holdout
from models.errors import DermnodeError
from models.holdout import Split, select_holdout_subjects, split_by_subject


def test_select_holdout_subjects_many_subjects_gives_a_third():
    assert 300 < len(select_holdout_subjects(f"P{n}" for n in range(1000))) < 367


def test_select_holdout_subjects_added_subjects_keep_existing_splits():
    subjects = [f"P{n}" for n in range(200)]
    for count in range(20, 200, 9):
        assert select_holdout_subjects(subjects[:count]) == select_holdout_subjects(subjects) & set(
            subjects[:count]
        )


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.sets(st.text(min_size=1), min_size=2, max_size=5))
def test_select_holdout_subjects_small_set_leaves_neither_split_empty(subjects):
    assert set() < select_holdout_subjects(subjects) < subjects


def test_select_holdout_subjects_single_subject_gives_none():
    assert select_holdout_subjects(["A", "A"]) == set()


def test_select_test_subjects_assigned_split_overrides_hash():
    names = [f"P{n}" for n in range(30)]
    unassigned = [(name, None) for name in names]
    holdout_subjects = select_holdout_subjects(names)
    assert holdout.select_test_subjects(unassigned) == holdout_subjects
    assert holdout.select_test_subjects(
        [*unassigned, (min(holdout_subjects), False)]
    ) == holdout_subjects - {min(holdout_subjects)}
    assert holdout.select_test_subjects([*unassigned, ("P3", True)]) == {"P3"}
    with pytest.raises(DermnodeError, match="both"):
        holdout.select_test_subjects([("P3", True), ("P3", False)])


def test_select_holdout_subjects_known_names_gives_released_selection():
    assert select_holdout_subjects(f"P{n}" for n in range(12)) == {
        "P0",
        "P2",
        "P3",
        "P5",
        "P7",
        "P9",
        "P11",
    }


def test_split_by_subject_one_test_sample_moves_whole_subject():
    samples = [
        SimpleNamespace(subject=subject, split=split)
        for subject, split in [("A", None), ("B", None), ("B", Split.TEST), ("C", Split.TRAIN)]
    ]
    assert split_by_subject(samples) == ([samples[0], samples[3]], samples[1:3])
