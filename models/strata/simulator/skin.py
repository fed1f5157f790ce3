"""A block of simulated skin: the shapes of its layers, and what each reflects."""

from collections.abc import Callable
from functools import cache

import numpy as np

from models.strata.simulator.patterns import (
    GRID_UM,
    PatternGenerator,
    Plane,
    apply_ramp,
    blur_plane,
)
from models.strata.simulator.subject import Subject

Window = tuple[slice, slice]

_FOCUS_UM = 6.0
"""The depth over which one tissue fades into the next."""
_CELL_LAYER_UM = 9.0


class Skin:
    """A random block of skin. Depths are in µm, and increase downwards from near its surface."""

    def __init__(
        self,
        subject: Subject,
        side_px: int,
        tilt_degrees: float,
        disrupted: bool,
        rng: np.random.Generator,
    ) -> None:
        self._subject, self._rng = subject, rng
        self._patterns = patterns = PatternGenerator(side_px, rng)

        level = self._draw_base_surface(tilt_degrees)
        grooves = patterns.draw_strokes(
            patterns.sample_count(11), 800, rng.uniform(8, 22), 0.1, spread=0.6
        )
        furrows = blur_plane(grooves, 7) * subject.furrow_depth_um * rng.uniform(0.5, 1.3)
        self.surface = level + furrows + 0.7 * patterns.draw_noise(35)
        corneum_um = subject.corneum_um * rng.uniform(0.85, 1.15)
        self.honeycomb = level + 0.8 * furrows + corneum_um + 1.2 * patterns.draw_noise(90)
        tips = level + blur_plane(furrows, 10) / 2 + corneum_um
        tips += subject.plate_um * rng.uniform(0.85, 1.15) + 1.5 * patterns.draw_noise(150)
        self._to_papilla, height_reduction = patterns.draw_points(subject.papillae_per_mm2)
        relative_distance = (
            self._to_papilla * (1 + 0.12 * patterns.draw_noise(40)) / rng.uniform(28, 40)
        )
        rise = (1 - 0.3 * blur_plane(height_reduction, 8)) / (1 + relative_distance**5)
        height = subject.papilla_height_um * rng.uniform(0.85, 1.15)
        self.dermis = tips + height * (1 - rise) * (1 + 0.08 * patterns.draw_noise(100))
        self._steepness = np.minimum(
            np.hypot(*np.gradient(blur_plane(self.dermis, 3), GRID_UM)), 1.2
        )

        self._hair = blur_plane(
            patterns.draw_strokes(patterns.sample_count(3), 700, rng.uniform(14, 36), 0.05), 2
        )
        self._follicle = patterns.draw_discs(1.5, rng.uniform(20, 45))
        self._mottle = np.exp(rng.uniform(0.05, 0.2) * patterns.draw_noise(rng.uniform(25, 70)))

        # Each layer of cells or fibres is drawn once, when a section first cuts it.
        self._squames = cache(self._draw_squames)
        self._keratinocytes = cache(self._draw_keratinocytes)
        self._collagen = cache(self._draw_collagen)
        self._lesion = self._draw_lesion() if disrupted else None
        self._basal_cells = self._draw_basal_cells()
        self._honeycomb_um = float(np.median(self.honeycomb))

    def compute_reflectance(self, depth_um: float, window: Window) -> Plane:
        """Return the reflectance of `window` at one depth, without the microscope's artefacts."""
        below_surface = depth_um - self.surface[window]
        below_honeycomb = depth_um - self.honeycomb[window]
        below_junction = depth_um - self.dermis[window]

        def interpolate_layers(get_layer: Callable[[int], Plane]) -> Plane:
            layer, fraction = divmod(depth_um / _CELL_LAYER_UM, 1)
            upper, lower = get_layer(int(layer))[window], get_layer(int(layer) + 1)[window]
            return np.asarray(1 + upper * (1 - fraction) ** 0.5 + lower * fraction**0.5)

        def blend_tissue(fraction: Plane, tissue: Callable[[], Plane]) -> None:
            if fraction.any():
                image[:] += fraction * (tissue() - image)

        def render_corneum() -> Plane:
            return interpolate_layers(self._squames) * (
                1.1 + 1.3 * apply_ramp(5 - below_surface, 12)
            )

        def render_epidermis() -> Plane:
            basal = apply_ramp(below_junction + 5 + 8 * self._steepness[window], _FOCUS_UM)
            cells = interpolate_layers(self._keratinocytes)
            return cells + basal * (self._basal_cells[window] - cells)

        def render_dermis() -> Plane:
            loose = apply_ramp(9 - below_junction, 16)
            capillary = apply_ramp(6 - self._to_papilla[window], 5)
            fibres = interpolate_layers(self._collagen)
            papilla = 0.35 + 0.25 * fibres
            return (fibres + loose * (papilla - fibres)) * (1 - 0.4 * capillary)

        image = 0.12 + 0.5 * apply_ramp(below_surface + 6, 24) * self._mottle[window]
        in_dermis = apply_ramp(below_junction, _FOCUS_UM)
        in_epidermis = apply_ramp(below_honeycomb, 1.5 * _FOCUS_UM)
        blend_tissue(apply_ramp(below_surface, _FOCUS_UM) * (in_epidermis < 1), render_corneum)
        blend_tissue(in_epidermis * (in_dermis < 1), render_epidermis)
        blend_tissue(in_dermis, render_dermis)
        if self._lesion is not None:
            outline, centre_um, half_um, tissue = self._lesion
            inside = apply_ramp(half_um - np.abs(below_honeycomb - centre_um), _FOCUS_UM)
            blend_tissue(outline[window] * inside, lambda: interpolate_layers(tissue))

        hair, in_focus = self._hair[window], apply_ramp(9 - np.abs(below_surface + 4), 10)
        image *= self._mottle[window] * (1 - 0.55 * hair) * (1 - 0.75 * self._follicle[window])
        image += 2 * hair * in_focus
        return np.asarray(np.maximum(image, 0.02))

    def _draw_base_surface(self, tilt_degrees: float) -> Plane:
        """The surface without its fine relief: tilted, domed and uneven."""
        rng, side = self._rng, self._patterns.side_px
        y, x = (np.indices((side, side), np.float32) - side / 2) * GRID_UM
        heading = rng.uniform(0, 2 * np.pi)
        slope = np.tan(np.radians(tilt_degrees)) * (x * np.cos(heading) + y * np.sin(heading))
        dome = min(rng.exponential(5), 25) * (x**2 + y**2) / (self._patterns.side_um / 2) ** 2
        return np.asarray(
            slope + dome + rng.uniform(0.5, 3) * self._patterns.draw_noise(170), np.float32
        )

    def _draw_lesion(self) -> tuple[Plane, float, float, Callable[[int], Plane]]:
        """Return the outline, centre depth, half thickness and texture of an ectopic plaque."""
        rng = self._rng
        outline = apply_ramp(self._patterns.draw_noise(120) + rng.uniform(0.8, 1.8), 0.3)
        epidermis_um = float(np.median(self.dermis - self.honeycomb))
        half_um = rng.uniform(7, 11)
        if rng.random() < 0.5:
            return outline, rng.uniform(0.7, 1.0) * epidermis_um, half_um, self._squames
        return outline, epidermis_um + half_um + rng.uniform(2, 8), half_um, self._keratinocytes

    def _draw_squames(self, _layer: int) -> Plane:
        size_um = self._rng.uniform(28, 45) * self._subject.cell_scale
        walls, intensities = self._patterns.draw_cells(size_um, 0.35)
        return np.asarray(
            0.13 * blur_plane(intensities, 2) + 0.1 * self._patterns.draw_noise(9) - 0.15 * walls
        )

    def _draw_keratinocytes(self, layer: int) -> Plane:
        """Bright walls round dark nuclei, from 30 µm in the granular layer down to 13."""
        subject = self._subject
        below_um = max(layer * _CELL_LAYER_UM - self._honeycomb_um, 0)
        size_um = (13 + 17 * np.exp(-below_um / 20)) * subject.cell_scale
        walls, intensities = self._patterns.draw_cells(size_um, subject.cell_disorder)
        walls = blur_plane(walls, size_um / 14)
        pattern = (walls - walls.mean()) / walls.std() + 0.3 * intensities
        patchy = apply_ramp(self._patterns.draw_noise(80) + 0.7, 3)
        return np.asarray(0.27 * subject.honeycomb_contrast * pattern * patchy)

    def _draw_basal_cells(self) -> Plane:
        """With pigment, the bright caps that ring each papilla."""
        subject = self._subject
        walls, intensities = self._patterns.draw_cells(9.5 * subject.cell_scale, 0.2)
        caps = blur_plane((1 - walls) * (1 + 0.45 * intensities), 1.2)
        caps *= 0.5 + 1.2 * self._steepness
        return 1 + subject.pigment * caps + 0.25 * subject.honeycomb_contrast * (walls - 0.3)

    def _draw_collagen(self, _layer: int) -> Plane:
        patterns = self._patterns
        fine = patterns.draw_strokes(patterns.sample_count(1100), 55, 2, 0.3)
        coarse = patterns.draw_strokes(patterns.sample_count(130), 120, 6, 0.2, spread=0.9)
        fibres = blur_plane(fine + 0.8 * coarse, 1.6)
        pattern = (fibres - fibres.mean()) / fibres.std() + 0.6 * patterns.draw_noise(18)
        return np.asarray(0.2 * self._subject.fibre_contrast * pattern)
