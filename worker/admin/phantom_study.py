"""A phantom study with its results, sent so that a site can test its viewer."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom.uid import generate_uid

from db.audit.events import Action, AuditOutcome
from dicom_node.conversion.converter import write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.io.dicom_file import DicomFile
from dicom_node.io.header import describe_original_file
from dicom_node.net.store_result import StoreDisposition
from dicom_node.net.store_scu import send_files
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing
from models.modality import ImagingModality
from models.strata.simulator import simulate_stack
from models.vessels.simulator import simulate_photograph
from worker.admin.diagnostics import Check, CheckResult, CheckStatus, run_check
from worker.analyses.registry import select_analyses
from worker.analyses.runner import AnalysisOptions, AnalysisRunner
from worker.config.schema import Destination
from worker.node import Node

PATIENT_ID = "DERMNODE-TEST"
_SEED = 7_000_000


def send_phantom_study(
    node: Node, destinations: Sequence[Destination], actor: str
) -> Iterator[Check]:
    """Send each destination, even a paused one, the objects that its settings select."""
    with TemporaryDirectory() as directory_name:
        study = _PhantomStudy(node, Path(directory_name), actor)
        for destination in destinations:
            yield run_check(
                f"test study to {destination.name}", partial(study.send_to_destination, destination)
            )


class _PhantomStudy:
    def __init__(self, node: Node, directory: Path, actor: str) -> None:
        self._node, self._directory, self._actor = node, directory, actor
        self._identity = Identity(
            PATIENT_ID,
            "Phantom^Dermnode",
            study_uid=generate_uid(prefix=None),
            study_date=datetime.now().astimezone().date().isoformat(),
            description="Simulated skin",
            phantom=True,
        )
        photograph = simulate_photograph(_SEED)
        self._originals = {
            ImagingModality.RCM: write_stack(
                simulate_stack(_SEED).stack, self._identity, directory
            ),
            ImagingModality.DERMOSCOPY: [
                write_photograph(photograph.rgb, photograph.pixel_um, self._identity, directory)
            ],
        }

    def send_to_destination(self, destination: Destination) -> CheckResult:
        """Analyse the study for `destination`, send it with its results, and audit that."""
        settings = self._node.settings
        options = AnalysisOptions(
            research=destination.research,
            object_types=destination.object_types,
            references=[destination.reference],
        )
        files: list[DicomFile] = []
        for modality, paths in self._originals.items():
            (source,) = read_sources(paths, modality, FallbackSpacing())
            files += map(describe_original_file, paths)
            for name in select_analyses(modality):
                runner = AnalysisRunner(
                    name, self._node.models.load_active_bundles(name), settings.threads
                )
                files += runner.analyse(source, options, self._directory / name).files

        results = send_files(
            files, destination.peer, settings.ae_title, settings.timing.peer_timeout_s
        )
        error_messages = [
            result.reason for result in results if result.disposition is not StoreDisposition.SENT
        ]
        summary = f"{len(files) - len(error_messages)} of {len(files)} objects stored"
        self._node.database.record_event(
            Action.DELIVER,
            actor=self._actor,
            outcome=AuditOutcome.FAILURE if error_messages else AuditOutcome.SUCCESS,
            peer=destination.name,
            patient_id=PATIENT_ID,
            study_uid=self._identity.study_uid,
            detail=f"A test study: {summary}.",
        )
        if error_messages:
            return CheckStatus.FAILED, "; ".join([summary, *dict.fromkeys(error_messages)])
        return CheckStatus.OK, f"{summary}; open patient {PATIENT_ID} in your viewer"
