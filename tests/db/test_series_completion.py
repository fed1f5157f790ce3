from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from db.series_completion import (
    CompletionTimeouts,
    InstanceGroup,
    decide_completion,
    find_complete_acquisitions,
)

TIMEOUTS = CompletionTimeouts(quiet=timedelta(seconds=5), long=timedelta(seconds=60))
CLOSED_AT = datetime(2030, 1, 1, tzinfo=UTC)


def make_group(
    received, declared=None, acquisition="1", association="a", released=True, current=True, first=1
):
    ids = first, first + received - 1
    return InstanceGroup(
        acquisition, association, received, declared, current, CLOSED_AT, released, *ids
    )


@pytest.mark.parametrize(
    ("groups", "expected_timeout_s"),
    [
        ([make_group(50, 50)], None),
        ([make_group(20, 50), make_group(30, 50, association="b", released=False)], None),
        ([make_group(50, 50), make_group(40, 40, acquisition="2")], None),
        ([make_group(1, 3, acquisition=str(n)) for n in range(3)], None),
        ([make_group(50)], 5),
        ([make_group(1, 1)], 5),
        ([make_group(1)], 60),
        ([make_group(22, released=False), make_group(28, association="b", first=23)], 60),
        ([make_group(25), make_group(25, association="b")], 60),
        ([make_group(49, 50, current=False), make_group(1, 50, association="b")], 60),
    ],
)
def test_decide_completion_complete_input_waits_expected_time(groups, expected_timeout_s):
    completion = decide_completion(groups, TIMEOUTS)
    assert completion.at == (
        expected_timeout_s and CLOSED_AT + timedelta(seconds=expected_timeout_s)
    )
    assert not completion.incomplete_reason


@pytest.mark.parametrize(
    ("groups", "image_count"),
    [
        ([make_group(22, released=False)], 22),
        ([make_group(1, released=False)], 1),
        ([make_group(22, 1, released=False)], 22),
        ([make_group(72, 50, released=False)], 72),
        ([make_group(20), make_group(2, association="b", released=False, first=21)], 22),
        ([make_group(17, released=False, first=6), make_group(5, association="b")], 22),
        ([make_group(1, acquisition=str(n), released=False, first=n) for n in range(1, 4)], 3),
    ],
)
def test_decide_completion_unreleased_association_reports_interruption(groups, image_count):
    completion = decide_completion(groups, TIMEOUTS)
    assert completion.at == CLOSED_AT + TIMEOUTS.long
    assert f"interrupted after {image_count} images" in completion.incomplete_reason
    assert completion.was_interrupted
    assert find_complete_acquisitions(groups) == set()


def test_find_complete_acquisitions_later_abort_keeps_released_stack():
    groups = [
        make_group(50),
        make_group(22, acquisition="2", association="b", released=False, first=51),
    ]
    assert find_complete_acquisitions(groups) == {"1"}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.integers(1, 20))
def test_decide_completion_below_declared_count_reports_incomplete(parts, missing):
    declared = sum(parts) + missing
    completion = decide_completion(
        [make_group(n, declared, association=str(i)) for i, n in enumerate(parts)], TIMEOUTS
    )
    assert completion.at == CLOSED_AT + TIMEOUTS.long
    assert f"{sum(parts)} of {declared} received" in completion.incomplete_reason
