"""Acquisition of a simulated stack, annotated by the paper's rules of first appearance."""

import math
from dataclasses import dataclass

import numpy as np

from models.images import Stack
from models.strata.findings import DepthOrigin, StrataAnnotation
from models.strata.simulator.microscope import Device, Microscope
from models.strata.simulator.patterns import GRID_UM
from models.strata.simulator.skin import Skin, Window
from models.strata.simulator.subject import Subject

_MARGIN_UM = 30.0
"""Skin around the field, into which it can drift."""

# The fraction of the field that a feature covers where it first or last counts as visible.
_SKIN_VISIBLE_FRACTION = 0.15
_HONEYCOMB_VISIBLE_FRACTION = 0.15
_PAPILLAE_VISIBLE_FRACTION = 0.02
_BASAL_LAYER_REMAINING_FRACTION = 0.15


@dataclass(frozen=True)
class SimulatedStack:
    """A simulated stack with its ground truth."""

    stack: Stack
    annotation: StrataAnnotation
    subject: str
    groups: dict[str, str]
    surface_um: float
    """Where the first section to show skin is, or would be: negative if above the stack."""

    def get_true_depths_um(
        self, origin: DepthOrigin
    ) -> tuple[float | None, float | None, float | None]:
        """Return the depths of the three interfaces. One outside the stack is None."""
        origin_um = self.surface_um if origin is DepthOrigin.SURFACE else 0.0
        ve, dej, pd = (
            None if start in (None, 1) else self.stack.depths_um[start - 1] - origin_um
            for start in (
                self.annotation.ve_start,
                self.annotation.dej_start,
                self.annotation.pd_start,
            )
        )
        return ve, dej, pd


def simulate_stack(
    seed: int,
    *,
    subject: int | None = None,
    sections: int = 50,
    size_px: int = 1000,
    pixel_um: float = 0.5,
    step_um: float = 2.0,
    start_um: float | None = None,
    tilt_degrees: float | None = None,
    motion_um: float = 1.0,
    disrupted: bool = False,
    device: Device = Device.STANDARD,
) -> SimulatedStack:
    """Simulate a stack, shallowest section first. The same arguments give the same stack.

    `subject` seeds the anatomy, and defaults to `seed`. `start_um` is the first section's
    depth below the skin surface, by default a little above or below it. `motion_um` is the typical
    shift between two sections. `disrupted` puts a plaque of tissue out of anatomical order.
    """
    traits = Subject.from_seed(seed if subject is None else subject)
    rng, skin_rng, microscope_rng = np.random.default_rng([seed, 1]).spawn(3)
    default_start_um, default_tilt = rng.uniform(-14, 6), min(abs(rng.normal(0, 1)), 2.5)
    microscope = Microscope(device, size_px, pixel_um, microscope_rng)
    field_px, margin_px = microscope.field_px, round((_MARGIN_UM + 2 * motion_um) / GRID_UM)
    tilt = default_tilt if tilt_degrees is None else tilt_degrees
    skin = Skin(traits, field_px + 2 * margin_px, tilt, disrupted, skin_rng)

    def get_window(shift_px: tuple[int, int]) -> Window:
        top, left = (margin_px + shift for shift in shift_px)
        return slice(top, top + field_px), slice(left, left + field_px)

    centre = get_window((0, 0))
    surface_um = float(np.quantile(skin.surface[centre], _SKIN_VISIBLE_FRACTION))
    first_um = surface_um + (default_start_um if start_um is None else start_um)
    depths_um = tuple(index * step_um for index in range(sections))
    images, shift_um = [], np.zeros(2)
    for depth_um in depths_um:
        down, right = np.rint(shift_um / GRID_UM).astype(int).clip(-margin_px, margin_px)
        reflectance = skin.compute_reflectance(first_um + depth_um, get_window((down, right)))
        images.append(microscope.acquire_section(reflectance, first_um + depth_um - surface_um))
        shift_um = (shift_um + rng.normal(0, motion_um, 2)).clip(
            -margin_px * GRID_UM, margin_px * GRID_UM
        )

    def get_section_index(depth_um: float) -> int:
        return math.ceil((depth_um - first_um) / step_um)

    def get_section_number(depth_um: float) -> int | None:
        return (
            max(get_section_index(depth_um), 0) + 1
            if get_section_index(depth_um) < sections
            else None
        )

    annotation = StrataAnnotation(
        ve_start=get_section_number(
            float(np.quantile(skin.honeycomb[centre], _HONEYCOMB_VISIBLE_FRACTION))
        ),
        dej_start=get_section_number(
            float(np.quantile(skin.dermis[centre], _PAPILLAE_VISIBLE_FRACTION))
        ),
        pd_start=get_section_number(
            float(np.quantile(skin.dermis[centre], 1 - _BASAL_LAYER_REMAINING_FRACTION))
        ),
        surface=get_section_number(surface_um) if get_section_index(surface_um) > 0 else None,
    )
    return SimulatedStack(
        Stack(tuple(images), depths_um, pixel_um),
        annotation,
        traits.name,
        {"age_group": traits.age_group, "phototype": traits.phototype},
        surface_um=get_section_index(surface_um) * step_um,
    )
