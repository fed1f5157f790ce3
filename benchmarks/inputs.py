"""Full-size simulated studies from random seeds, each written for a new patient."""

import itertools
import secrets
from pathlib import Path

from dicom_node.conversion.converter import write_photograph, write_stack
from models.strata.simulator import simulate_stack
from models.vessels.simulator import simulate_photograph
from tests.support.study_factories import make_phantom_identity

PHOTOGRAPHS_PER_STACK = 3


class StudyWriter:
    def __init__(self, directory: Path) -> None:
        seed = secrets.randbelow(10**6)
        self._directory, self._numbers = directory, itertools.count(1)
        self._stack = simulate_stack(seed).stack
        self._photographs = itertools.cycle([simulate_photograph(seed + n) for n in range(3)])

    def write_stack_study(self) -> list[Path]:
        """Write 50 sections of 1000 x 1000, with a declared count."""
        return write_stack(
            self._stack, make_phantom_identity(f"S{next(self._numbers)}"), self._directory
        )

    def write_photograph_study(self) -> list[Path]:
        """Write a photograph of 1024 x 768."""
        simulated, identity = (
            next(self._photographs),
            make_phantom_identity(f"P{next(self._numbers)}"),
        )
        return [write_photograph(simulated.rgb, simulated.pixel_um, identity, self._directory)]

    def write_mixed_studies(self, stack_count: int) -> list[list[Path]]:
        writers = [self.write_stack_study, *[self.write_photograph_study] * PHOTOGRAPHS_PER_STACK]
        return [write_study() for write_study in writers * stack_count]
