"""Annotated stacks for training and evaluation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from models.errors import DermnodeError, InputDeclinedError
from models.holdout import Split
from models.images import Stack
from models.strata.findings import StrataAnnotation


@dataclass(frozen=True)
class AnnotatedStack:
    """A lazily loaded stack with its annotation, subject and subgroups."""

    load: Callable[[], Stack]
    """Called when the stack is needed, so that only one is in memory at a time."""
    annotation: StrataAnnotation
    subject: str
    name: str = ""
    """The name of the stack in reports and errors."""
    groups: Mapping[str, str] = field(default_factory=dict)
    split: Split | None = None

    def load_stack(self) -> Stack:
        """Load the stack. Raises InputDeclinedError, or DermnodeError for a bad annotation."""
        stack = self.load()
        if len(stack.depths_um) < 2:
            raise InputDeclinedError(
                "A single section has no depths to compare with its annotation."
            )
        self.get_interface_indices(len(stack.depths_um))
        return stack

    def get_interface_indices(self, section_count: int) -> NDArray[np.intp]:
        """Return the number of sections above the surface and each of the three interfaces.

        Raises DermnodeError if they are out of order or exceed `section_count`.
        """
        annotation = self.annotation
        first_sections = (
            annotation.surface or 1,
            annotation.ve_start,
            annotation.dej_start,
            annotation.pd_start,
        )
        indices = np.array(
            [section_count if first is None else first - 1 for first in first_sections]
        )
        if (
            indices[0] < 0
            or (np.diff(indices) < 0).any()
            or max(first or 0 for first in first_sections) > section_count
        ):
            raise DermnodeError(
                f"the annotation of {self.name or self.subject} is out of order, or beyond its "
                f"{section_count} sections"
            )
        return indices
