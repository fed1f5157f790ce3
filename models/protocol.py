"""The interface that the application requires of every model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.findings import Finding
from models.images import ModelInput


class Model[I: ModelInput, F: Finding](Protocol):
    """A loaded model that takes an image of type `I` and gives a finding of type `F`."""

    def warm_up(self) -> None:
        """Compile and allocate whatever the first analysis would otherwise wait for."""

    def analyse(self, image: I, /, *, research: bool = False) -> F:
        """Analyse one image. Raises InputDeclinedError; `research` skips the domain checks."""

    def render_summary(self, image: I, finding: F, caption: Sequence[str], /) -> NDArray[np.uint8]:
        """Render the RGB summary image of `finding`, with `caption` as its last lines."""
