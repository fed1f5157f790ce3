"""Decides when an input is complete, since DICOM has no message for the end of a series."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta


@dataclass(frozen=True)
class CompletionTimeouts:
    """How long to wait for more instances: after one released association, and otherwise."""

    quiet: timedelta
    long: timedelta


@dataclass(frozen=True)
class InstanceGroup:
    """The instances of one acquisition that arrived on one association."""

    acquisition: str
    association: str
    received: int
    declared: int | None
    up_to_date: bool
    """False until they are resent, if their files were removed or the patient was corrected."""
    open_until: datetime
    released: bool
    first_instance_id: int
    last_instance_id: int
    """Instance ids increase in the order of first arrival; a duplicate keeps its id."""


@dataclass(frozen=True)
class Completion:
    """When to queue an input's jobs, and why they must then decline it, if they must."""

    at: datetime | None
    """None is immediately. A time applies only if no instance arrives before it."""
    incomplete_reason: str = ""
    was_interrupted: bool = False


def decide_completion(groups: Sequence[InstanceGroup], timeouts: CompletionTimeouts) -> Completion:
    """Return the completion of the input that consists of `groups`."""
    counts = list(_count_by_acquisition(groups).values())
    up_to_date = all(group.up_to_date for group in groups)
    # A multiple, because one series can hold several stacks that nothing else distinguishes.
    if up_to_date and all(
        declared > 1 and not received % declared for received, declared in counts
    ):
        return Completion(None)
    last_activity = max(group.open_until for group in groups)
    reasons = []
    if interrupted := _find_interrupted(groups):
        reasons.append(
            f"The transfer was interrupted after {sum(interrupted.values())} images, and no "
            "declared count shows that the stack is complete. Send the series again."
        )
    if partial := [
        f"{received} of {declared}" for received, declared in counts if received < declared
    ]:
        reasons.append(f"The stack is incomplete: {' and '.join(partial)} received.")
    if reasons:
        return Completion(last_activity + timeouts.long, " ".join(reasons), bool(interrupted))
    is_one_transfer = len({group.association for group in groups}) == 1 and groups[0].released
    is_plausible = sum(received for received, _ in counts) > 1 or counts == [(1, 1)]
    timeout = timeouts.quiet if is_one_transfer and is_plausible and up_to_date else timeouts.long
    return Completion(last_activity + timeout)


def find_complete_acquisitions(groups: Sequence[InstanceGroup]) -> set[str]:
    """Return the acquisitions that can be measured although their series is incomplete."""
    counts = _count_by_acquisition(groups).items()
    complete = {name for name, (received, declared) in counts if received >= (declared or 2)}
    return complete - _find_interrupted(groups).keys()


def _find_interrupted(groups: Sequence[InstanceGroup]) -> dict[str, int]:
    """Return the image count of each acquisition that an unreleased association may have cut off.

    A sender has resumed if a released association starts after the last image of the unreleased
    one. A declared count that is met, or not reached, decides without regard to associations.
    """
    resumed_at = max((group.first_instance_id for group in groups if group.released), default=0)
    names = {
        group.acquisition
        for group in groups
        if not group.released and group.last_instance_id > resumed_at
    }
    counts = _count_by_acquisition(groups)
    if names - counts.keys():  # acquisitions of one section each have been merged
        names = set(counts)
    return {
        name: received
        for name, (received, declared) in counts.items()
        if name in names and received > declared and (declared < 2 or received % declared)
    }


def _count_by_acquisition(groups: Sequence[InstanceGroup]) -> dict[str, tuple[int, int]]:
    """Return the received and the declared (or 0) image count of each acquisition."""
    counts: dict[str, tuple[int, int]] = {}
    for group in groups:
        received, declared = counts.get(group.acquisition, (0, 0))
        counts[group.acquisition] = received + group.received, max(declared, group.declared or 0)
    if all(received == 1 for received, _ in counts.values()):
        # Some devices number each section as an acquisition of its own.
        return {"": (len(counts), max(declared for _, declared in counts.values()))}
    return counts
