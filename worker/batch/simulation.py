"""The workflow of `simulate`: writes simulated DICOM studies and their ground truth."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from dicom_node.conversion.converter import write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from models.errors import DermnodeError
from models.modality import ImagingModality
from models.progress import ProgressCallback, track_progress
from worker.batch import process_pool
from worker.config.schema import Settings
from worker.datasets.ledger import check_paths_absent
from worker.datasets.manifests.manifest import write_manifest
from worker.datasets.manifests.strata import build_annotation_cells

_SEEDS_PER_RUN = 1_000_000
"""Keeps the subjects of each seed apart from other seeds', and from the training set."""


@dataclass(frozen=True)
class Simulation:
    """Called with a 0-based index, writes that study and returns its manifest row."""

    modality: ImagingModality
    output_directory: Path
    seed: int
    studies_per_subject: int
    section_count: int
    size_px: int | None

    def __call__(self, index: int) -> dict[str, object]:
        first_seed = (self.seed + 1) * _SEEDS_PER_RUN
        write_study = (
            self._write_stack if self.modality is ImagingModality.RCM else self._write_photograph
        )
        row = write_study(
            first_seed + index, first_seed + index // self.studies_per_subject, f"{index + 1:04}"
        )
        return row | {"simulated": "yes"}

    def _write_stack(self, seed: int, subject: int, name: str) -> dict[str, object]:
        from models.strata.simulator import simulate_stack

        simulated = simulate_stack(
            seed, subject=subject, sections=self.section_count, size_px=self.size_px or 1000
        )
        directory = self.output_directory / "images" / name
        write_stack(simulated.stack, _build_phantom_identity(simulated.subject), directory)
        return {
            "stack": directory,
            "subject": simulated.subject,
            **build_annotation_cells(simulated.annotation),
            **simulated.groups,
        }

    def _write_photograph(self, seed: int, subject: int, name: str) -> dict[str, object]:
        from models.vessels.simulator import simulate_photograph

        columns = self.size_px or 1024
        simulated = simulate_photograph(seed, (columns * 3 // 4, columns))
        identity = _build_phantom_identity(f"SIM{subject}")
        image_path = write_photograph(
            simulated.rgb, simulated.pixel_um, identity, self.output_directory / "images"
        )
        image_path = image_path.rename(image_path.with_name(f"{name}.dcm"))
        mask_path = self.output_directory / "masks" / f"{name}.png"
        mask_path.parent.mkdir(exist_ok=True)
        Image.fromarray(simulated.mask).save(mask_path)
        lesion_mask_path = mask_path.with_stem(f"{name}-lesion")
        Image.fromarray(simulated.lesion_mask).save(lesion_mask_path)
        return {
            "image": image_path,
            "mask": mask_path,
            "lesion_mask": lesion_mask_path,
            "subject": identity.patient_id,
        }


def simulate_studies(
    simulation: Simulation, study_count: int, settings: Settings, on_progress: ProgressCallback
) -> Path:
    """Write the studies, and return their manifest's path. Raises DermnodeError if it exists."""
    directory = simulation.output_directory
    manifest_path = directory / "manifest.csv"
    check_paths_absent((manifest_path, directory / "images", directory / "masks"))
    directory.mkdir(parents=True, exist_ok=True)
    completed = process_pool.imap_unordered(
        simulation, range(study_count), settings.threads, settings.limits.task_s
    )
    rows = {}
    for index, row in track_progress("Simulating", completed, on_progress, study_count):
        if isinstance(row, DermnodeError):
            raise row
        rows[index] = row
    write_manifest(manifest_path, (rows[index] for index in range(study_count)))
    return manifest_path


def _build_phantom_identity(subject: str) -> Identity:
    return Identity(subject, f"Simulated^{subject}", description="Simulated skin", phantom=True)
