"""Exporting annotations as a manifest for `train strata`.

Each exported stack is a directory of symbolic links, so no copy of a deleted image remains.
"""

import os
from pathlib import Path

from db.annotations import Annotation, list_training_annotations
from db.audit.events import Action
from db.tables import AnalysisInput
from models.errors import DermnodeError
from models.strata.findings import StrataAnnotation
from worker.config.routing import route_input
from worker.datasets.manifests.manifest import write_manifest
from worker.datasets.manifests.strata import build_annotation_cells
from worker.node import Node
from worker.storage.annotation_exports import AnnotationExport
from worker.storage.data_directory import DataDirectory


def export_annotations(node: Node, actor: str, peer: str) -> None:
    """Write a new export, leaving earlier ones to any training run that reads them."""
    with node.database.read() as session:
        if not (annotations := list_training_annotations(session)):
            raise DermnodeError("There are no marks to export yet.")
        export = AnnotationExport.create(node.data_directory)
        rows = [
            _build_row(node, annotation, subject, export) for annotation, subject in annotations
        ]
    relative_path = export.directory.relative_to(node.data_directory.root)
    with node.database.write() as transaction:
        for annotation, _ in annotations:
            detail = f"stack {annotation.number}, to {relative_path}"
            transaction.record_event(
                Action.EXPORT_MARKS, annotation.input, actor=actor, peer=peer, detail=detail
            )
    write_manifest(export.manifest, rows)


def _build_row(
    node: Node, annotation: Annotation, subject: str, export: AnnotationExport
) -> dict[str, object]:
    routing = route_input(node.settings, annotation.input)
    return {
        "stack": _link_images(node.data_directory, annotation.input, export),
        "part": annotation.number if annotation.stacks > 1 else None,
        "subject": subject,
        **build_annotation_cells(StrataAnnotation(**annotation.sections)),
        "pixel_um": routing.pixel_um,
        "step_um": routing.step_um,
        "simulated": "yes" if annotation.input.phantom else None,
    }


def _link_images(
    data_directory: DataDirectory, input: AnalysisInput, export: AnnotationExport
) -> Path:
    directory = export.get_series_directory(input.jobs[-1].id)
    if not directory.exists():
        directory.mkdir()
        for number, name in enumerate(filter(None, (image.path for image in input.images)), 1):
            target = os.path.relpath(data_directory / name, directory)
            (directory / f"{number:04}.dcm").symlink_to(target)
    return directory
