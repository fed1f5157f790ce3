"""Small cached simulated stacks, and functions that modify them."""

from dataclasses import replace
from functools import cache

from models.strata.simulator import simulate_stack

SMALL = {"sections": 24, "size_px": 250, "pixel_um": 2.0, "step_um": 5.0, "start_um": 0.0}


@cache
def simulate_phantom(seed, **changes):
    return simulate_stack(seed, **(SMALL | changes))


def select_sections(stack, indices):
    return replace(
        stack,
        sections=[stack.sections[index] for index in indices],
        depths_um=tuple(stack.depths_um[index] for index in indices),
    )


def replace_sections(stack, replacements):
    return replace(
        stack,
        sections=[replacements.get(index, section) for index, section in enumerate(stack.sections)],
    )


def get_depth_values(finding):
    return [measurement.value for measurement in finding.measurements[:3]]
