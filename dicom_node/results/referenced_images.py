"""The images that a SEG and an SR are drawn on: the originals, or a display copy of them."""

from dataclasses import dataclass

from dicom_node.results.references import InstanceReference

ORIENTATION = [1, 0, 0, 0, 1, 0]
"""Nominal: viewers need one, and where the skin lay in the patient is not known."""


@dataclass(frozen=True)
class ReferencedImages:
    """The instances and geometry that overlays refer to. `shape` is (rows, columns)."""

    images: tuple[InstanceReference, ...]
    """One per section. Empty for plain image files, which no archive holds."""
    shape: tuple[int, int]
    spacing_um: tuple[float, float] | None
    """Between rows, then between columns."""
    depths_um: tuple[float, ...] = (0.0,)
    frame_of_reference: str | None = None
    """Only a stack of several sections has one."""
    lossy: bool = False

    @property
    def spacing_mm(self) -> list[float] | None:
        return [um / 1000 for um in self.spacing_um] if self.spacing_um else None

    @property
    def thickness_mm(self) -> float:
        """The mean step between sections. One section has none, and is given a nominal 1 µm."""
        steps = len(self.depths_um) - 1
        return ((self.depths_um[-1] - self.depths_um[0]) / steps if steps else 1) / 1000

    def get_position_mm(self, section: int) -> list[float]:
        """Return Image Position. Depth is along -z, so that viewers list the surface first."""
        return [0, 0, (self.depths_um[0] - self.depths_um[section]) / 1000]
