"""The workflow of `import`: converts image files to DICOM series, and saves or sends them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from dicom_node.conversion.converter import import_photograph, import_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.io.header import describe_original_file, read_header
from dicom_node.net.peer import Peer, WebPeer
from dicom_node.net.store_scu import send_all_files
from models.errors import DermnodeError
from models.modality import ImagingModality
from models.progress import ProgressCallback, track_progress
from worker.batch import process_pool
from worker.batch.result_table import BatchState, classify_error
from worker.config.peers import find_peer
from worker.datasets.discovery import InputDiscovery
from worker.datasets.inputs import BatchInput, InputIgnoredError, SpacingResolver

_PATIENT_FIELDS = ("patient_id", "patient_name", "birth_date", "sex", "accession", "study_uid")


def import_images(
    paths: Sequence[Path],
    output_directory: Path | None,
    peer_name: str | None,
    spacing_resolver: SpacingResolver,
    modality: ImagingModality | None,
    identity_options: Mapping[str, str],
    on_progress: ProgressCallback,
) -> list[dict[str, object]]:
    """Convert each input below `paths`. Returns one row of `import --json` for each.

    Raises DermnodeError, before anything is written, for an invalid peer or identity.
    """
    settings = spacing_resolver.settings
    peer = find_peer(settings, peer_name) if peer_name else None
    if peer_name and not peer:
        raise DermnodeError(
            "--send-to takes AET@HOST:PORT, a DICOMweb URL, or the name of a destination"
        )
    inputs = InputDiscovery(modality).find_inputs(paths)
    importable = [item for item in inputs if not (item.error or item.header)]
    identities = resolve_identities(importable, identity_options, for_archive=peer is not None)
    items = list(zip(importable, identities, strict=True))
    task = _ImportTask(spacing_resolver, output_directory, peer)
    completed = process_pool.imap_unordered(task, items, settings.threads, settings.limits.task_s)
    result_by_index = dict(track_progress("Importing", completed, on_progress, len(items)))
    results = (result_by_index[index] for index in range(len(items)))
    rows: list[dict[str, object]] = []
    for batch_input in inputs:
        error = (
            InputIgnoredError("It is DICOM already.") if batch_input.header else batch_input.error
        )
        result = error or next(results)
        if isinstance(result, DermnodeError):
            result = {"state": classify_error(result), "reason": str(result)}
        rows.append({"input": batch_input.path, **result})
    return rows


def resolve_identities(
    inputs: Sequence[BatchInput], options: Mapping[str, str], for_archive: bool
) -> list[Identity]:
    """Return the identity of each input. Raises DermnodeError if one is missing or inconsistent.

    A `subject` serves as the patient ID, but not in an archive, where it may be another patient's.
    """
    identities, patients = [], set()
    first_values: dict[tuple[object, str], tuple[str, str]] = {}
    for batch_input in inputs:
        cells = batch_input.row.cells if batch_input.row else {}
        identity = batch_input.resolve_identity(options)
        try:
            is_stated = "patient_id" in options or cells.get("patient_id") or identity.phantom
            if not identity.patient_id or (for_archive and not is_stated):
                raise DermnodeError("give --patient-id, or a manifest with a patient_id column")
            for name, value in options.items():
                if name in _PATIENT_FIELDS and cells.get(name) not in (None, "", value):
                    raise DermnodeError(
                        f"the manifest and the options differ in {name}: "
                        f"{cells[name]!r} and {value!r}"
                    )
            _check_consistency(identity, batch_input.location, first_values)
        except DermnodeError as error:
            raise DermnodeError(f"{batch_input.location}: {error}") from error
        identities.append(identity)
        patients.add(cells.get("patient_id") or cells.get("subject") or identity.patient_id)
    if len(patients) > 1 and (shared_fields := options.keys() & _PATIENT_FIELDS):
        raise DermnodeError(
            f"the images are of {len(patients)} people, who cannot share one {min(shared_fields)}; "
            "give it as a column of the manifest"
        )
    return identities


def _check_consistency(
    identity: Identity, location: str, first_values: dict[tuple[object, str], tuple[str, str]]
) -> None:
    """Raise if one patient ID has two sets of demographics, or one study has two patients.

    That is the only trace of IDs that lost their leading zeros or last digits in a spreadsheet.
    `first_values` collects the first value and location for each key and field.
    """
    patient = identity.patient_id, identity.issuer
    checks: list[tuple[object, str, str]] = [
        (patient, "patient_id", name) for name in ("patient_name", "birth_date", "sex")
    ]
    if identity.study_uid:
        checks += [(identity.study_uid, "study_uid", name) for name in ("patient_id", "issuer")]
    for key, key_name, name in checks:
        if value := getattr(identity, name):
            first_value, first_location = first_values.setdefault((key, name), (value, location))
            if value.casefold() != first_value.casefold():
                raise DermnodeError(
                    f"{name} is {value!r}, but {first_location} has {first_value!r} "
                    f"for the same {key_name} {getattr(identity, key_name)!r}"
                )


@dataclass(frozen=True)
class _ImportTask:
    """Converts one input in a worker process, and returns the cells of its row."""

    spacing_resolver: SpacingResolver
    output_directory: Path | None
    peer: Peer | WebPeer | None

    def __call__(self, item: tuple[BatchInput, Identity]) -> dict[str, object]:
        batch_input, identity = item
        spacing = self.spacing_resolver.resolve_spacing(batch_input)
        with TemporaryDirectory() as temporary_directory:
            directory = self.output_directory or Path(temporary_directory)
            if batch_input.modality is ImagingModality.RCM:
                paths = import_stack(batch_input.path, identity, spacing, directory)
            else:
                paths = [import_photograph(batch_input.path, identity, spacing, directory)]
            if self.peer:
                self._send_files(paths, self.peer)
            header = read_header(paths[0])
        return {
            "state": BatchState.DONE,
            "study_uid": header.study_uid,
            "series_uid": header.series_uid,
            "instances": len(paths),
        }

    def _send_files(self, paths: Sequence[Path], peer: Peer | WebPeer) -> None:
        settings = self.spacing_resolver.settings
        files = [describe_original_file(path) for path in paths]
        send_all_files(files, peer, settings.ae_title, settings.timing.peer_timeout_s)
