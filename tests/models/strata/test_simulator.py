import numpy as np

from models.strata.findings import DepthOrigin
from models.strata.simulator import simulate_stack
from tests.models.strata.phantoms import simulate_phantom

TINY = {"sections": 4, "size_px": 100}


def test_simulate_stack_same_seed_gives_same_sections():
    first, repeated, other = (simulate_stack(seed, **TINY).stack.sections for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_simulate_stack_same_subject_keeps_groups():
    first, second = (simulate_stack(seed, subject=9, **TINY) for seed in (1, 2))
    assert (first.subject, first.groups) == (second.subject, second.groups)


def test_simulate_stack_start_depth_shifts_annotation():
    above, inside = simulate_phantom(1, start_um=-10.0), simulate_phantom(1)
    assert above.annotation.surface == 3
    assert inside.annotation.surface is None
    assert above.annotation.ve_start == inside.annotation.ve_start + 2
    assert above.get_true_depths_um(DepthOrigin.SURFACE) == inside.get_true_depths_um(
        DepthOrigin.FIRST_SECTION
    )


def test_simulate_stack_intensity_is_uncorrelated_with_depth():
    intensities = np.array(
        [
            [section.mean() for section in simulate_phantom(seed).stack.sections]
            for seed in range(1, 7)
        ]
    )
    depths = np.broadcast_to(np.arange(24), intensities.shape)
    assert abs(np.corrcoef(intensities.ravel(), depths.ravel())[0, 1]) < 0.3
