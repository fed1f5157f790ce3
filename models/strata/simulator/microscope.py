"""What a confocal microscope adds: blur, speckle, noise, shading and its automatic gain."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from models.strata.resampling import resample_image
from models.strata.simulator.patterns import GRID_UM, PatternGenerator, Plane, blur_plane

_SPECKLE_GRID_UM = 0.5


class Device(StrEnum):
    """The simulated microscope models."""

    STANDARD = "standard"
    OTHER = "other"
    """Another texture: coarse speckle drawn out along the scan lines, and another tone curve."""


@dataclass(frozen=True)
class _Optics:
    grain_px: tuple[float, float]
    """The width of a speckle along a scan line and across it."""
    speckle: float
    gamma: float


_OPTICS = {
    Device.STANDARD: _Optics(grain_px=(0.47, 0.47), speckle=0.33, gamma=1.0),
    Device.OTHER: _Optics(grain_px=(3.5, 1.2), speckle=0.2, gamma=0.8),
}


class Microscope:
    """The optics and gain state of the acquisition of one stack."""

    def __init__(
        self, device: Device, size_px: int, pixel_um: float, rng: np.random.Generator
    ) -> None:
        self._optics, self._size_px, self._rng = _OPTICS[device], size_px, rng
        self.field_px = round(size_px * pixel_um / GRID_UM)
        """On the tissue's grid."""
        self._speckle_px = max(size_px, round(size_px * pixel_um / _SPECKLE_GRID_UM))
        self._speckle = self._optics.speckle * rng.uniform(0.88, 1.12)
        self._blur_um = rng.uniform(0.6, 1.3)
        self._scattering_length_um = rng.uniform(70, 170)
        self._mean_intensity = rng.uniform(65, 135)
        self._gain_drift = 0.0

        y, x = np.indices((self.field_px,) * 2, np.float32) / self.field_px * 2 - 1
        bubbles = PatternGenerator(self.field_px, rng).draw_discs(1, rng.uniform(15, 50))
        vignetting = 1 - rng.uniform(0, 0.7) * ((x**2 + y**2) / 2) ** 2
        self._shading = vignetting * (1 - 0.6 * bubbles)

    def acquire_section(self, reflectance: Plane, depth_um: float) -> NDArray[np.uint8]:
        """Image the next section. Haze increases with depth, and the gain normalises the mean."""
        rng = self._rng
        haze = max(depth_um, 0) / self._scattering_length_um
        intensity = blur_plane(reflectance, self._blur_um + 0.8 * haze + rng.uniform(0, 0.25))
        intensity = (intensity + 0.7 * haze * intensity.mean()) * self._shading
        intensity **= self._optics.gamma
        self._gain_drift = 0.9 * self._gain_drift + rng.normal(0, 0.08)
        if rng.random() < 0.04:
            self._gain_drift = rng.normal(0, 0.25)
        intensity *= min(self._mean_intensity * np.exp(self._gain_drift), 165) / intensity.mean()

        size = (self._speckle_px, self._speckle_px)
        fine = cv2.resize(intensity, size, interpolation=cv2.INTER_CUBIC)
        grain = self._draw_speckle(self._speckle * (1 + 0.1 * haze) * rng.uniform(0.96, 1.04))
        section = np.asarray(cv2.multiply(fine, grain, dtype=cv2.CV_8U), np.uint8)
        if self._speckle_px == self._size_px:
            return section
        return (
            np.rint(resample_image(section, (self._size_px,) * 2))
            .clip(0, 255)
            .astype(np.uint8, order="C")
        )

    def _draw_speckle(self, contrast: float) -> Plane:
        """Multiplicative speckle with a mean of one."""
        side = self._speckle_px
        random_bytes = self._rng.bit_generator.random_raw(side * side // 8 + 1).view(np.uint8)
        white_noise = cv2.LUT(
            random_bytes[: side * side].reshape(side, side), _get_rayleigh_levels()
        )
        along, across = self._optics.grain_px
        size = (2 * round(2 * along) + 1, 2 * round(2 * across) + 1)
        grain = cv2.GaussianBlur(white_noise, size, sigmaX=along, sigmaY=across)
        mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(grain))
        speckle = np.multiply(grain, contrast / deviation, dtype=np.float32)
        speckle += 1 - mean * contrast / deviation
        return speckle


@cache
def _get_rayleigh_levels() -> NDArray[np.uint8]:
    """256 equally likely amplitudes of scattered coherent light."""
    return np.asarray(100 * np.sqrt(-np.log1p(-(np.arange(256) + 0.5) / 256)), np.uint8)
