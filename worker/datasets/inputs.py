"""The inputs of the file commands, with their identity and spacing."""

import hashlib
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from pathlib import Path

from dicom_node.conversion.converter import read_image_files
from dicom_node.conversion.iod_builder import Identity, InvalidIdentityError
from dicom_node.io.header import Header
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing, Source, SpacingOrigin, StackSource
from models.errors import DermnodeError, InputDeclinedError, JobHeldError
from models.modality import ImagingModality
from worker.config.routing import RoutingDecision, route_input
from worker.config.schema import Settings
from worker.datasets.manifests.manifest import IDENTITY_COLUMNS, ManifestRow


class InputIgnoredError(DermnodeError):
    """The input is not of a type that dermnode analyses. This does not fail the command."""


@dataclass(frozen=True)
class BatchInput:
    """A photograph, a DICOM series of sections, or a directory or file of exported sections."""

    path: Path
    modality: ImagingModality | None = None
    error: DermnodeError | None = None
    """Why it cannot be read, if that is known already. Otherwise it has a `modality`."""
    files: tuple[Path, ...] = ()
    """Its DICOM files. Non-DICOM images have none, and no header."""
    header: Header | None = None
    row: ManifestRow | None = None
    part: int | None = None
    """Which stack of the series is meant, counted from 1. None means all."""
    image_files: tuple[Path, ...] = ()
    """Its non-DICOM image files, if `path` is not a file."""

    @property
    def source_files(self) -> tuple[Path, ...]:
        """The files that this input accounts for."""
        return self.files or self.image_files or (self.path,)

    @property
    def stack_name(self) -> str:
        """Identifies a non-DICOM stack that shares its directory with another. Otherwise empty."""
        is_shared = bool(self.image_files) and self.image_files[0].parent != self.path
        return self.path.name if is_shared else ""

    @property
    def disk_path(self) -> Path:
        """`path` without the `stack_name`, which names no file."""
        return self.path.parent if self.stack_name else self.path

    @property
    def location(self) -> str:
        """The manifest line or the path, for an error message."""
        return f"line {self.row.line}" if self.row else str(self.path)

    def read_sources(
        self, spacing: FallbackSpacing, identity: Identity | None = None
    ) -> list[Source]:
        """Open the stacks or the photograph. Non-DICOM images are given `identity`.

        Raises `error`, InputDeclinedError or JobHeldError.
        """
        if self.error or not self.modality:
            raise self.error or InputIgnoredError("It is not an image.")
        if self.files:
            sources = read_sources(self.files, self.modality, spacing)
        else:
            sources = read_image_files(self.path, self.modality, identity or Identity(""), spacing)
        if self.part and self.part > len(sources):
            raise InputDeclinedError(
                f"part is {self.part}, but there are only {len(sources)} stacks."
            )
        return [sources[self.part - 1]] if self.part else sources

    def resolve_identity(self, options: Mapping[str, str]) -> Identity:
        """Take each field of Identity from the manifest, or else from `options`.

        Raises DermnodeError with the line and the value of an invalid field.
        """
        cells = {}
        if self.row:
            cells = {name: text for name in IDENTITY_COLUMNS if (text := self.row.get_text(name))}
            if "patient_id" not in options:
                cells.setdefault("patient_id", self.row.cells.get("subject", ""))
        phantom = self.row is not None and self.row.get_flag("simulated")
        values = {"patient_id": "", **options, **cells}
        try:
            return Identity(**values, phantom=phantom)
        except InvalidIdentityError as error:
            message = f"{self.location}: {error} The value is {values[error.field]!r}."
            raise DermnodeError(message) from error


def build_labels(inputs: Sized) -> list[str]:
    """Return the 1-based, zero-padded number of each input, which names its results."""
    return [f"{number:04}" for number in range(1, len(inputs) + 1)]


def compute_fingerprint(source: Source) -> str:
    """Return a short hash of the pixels, which is independent of file names and identity."""
    if isinstance(source, StackSource):
        pixels = source.stack.sections[len(source.stack.sections) // 2].tobytes()
    else:
        pixels = source.photograph.rgb.tobytes()
    return hashlib.sha256(pixels).hexdigest()[:12]


@dataclass(frozen=True)
class SpacingResolver:
    """Supplies the pixel size and depth step, in µm, for images whose header has none."""

    settings: Settings
    pixel_um: float | None = None
    step_um: float | None = None

    def resolve_spacing(self, batch_input: BatchInput) -> FallbackSpacing:
        """Take each value from the options, the manifest or the rules, in that order.

        Raises JobHeldError if an option contradicts the manifest.
        """
        routing = route_file(self.settings, batch_input.header)
        row = batch_input.row
        values, origins = [], SpacingOrigin(0)
        for name in ("pixel_um", "step_um"):
            option, cell = getattr(self, name), row.get_micrometres(name) if row else None
            if option and cell and option != cell:
                raise JobHeldError(
                    f"The manifest's {name} is {cell:g} and --{name.replace('_', '-')} is "
                    f"{option:g}. Give one of them."
                )
            value = option or cell or getattr(routing, name)
            values.append(value)
            if option:
                origins |= SpacingOrigin.COMMAND_LINE
            elif value:
                origins |= SpacingOrigin.MANIFEST if cell else SpacingOrigin.SETTINGS
        pixel_um, step_um = values
        default_origin = SpacingOrigin.MANIFEST if row else SpacingOrigin.COMMAND_LINE
        return FallbackSpacing(pixel_um, step_um, origins or default_origin)


@dataclass(frozen=True)
class _FileAttributes:
    declared_modality: str | None
    manufacturer: str = ""
    model_name: str = ""
    description: str = ""
    sender: str = ""
    called_ae_title: str = ""


def route_file(
    settings: Settings, header: Header | None, modality: ImagingModality | None = None
) -> RoutingDecision:
    """Apply the settings' rules. An image without a `header` matches only unconditional rules.

    `modality`, if it is known already, takes precedence over that of the rules.
    """
    texts = (header.manufacturer, header.model_name, header.series_description) if header else ()
    return route_input(settings, _FileAttributes(modality, *texts))
