"""Fills in the clinical context of inputs that an earlier release received, from their files."""

import logging
from typing import TYPE_CHECKING

from db import instances
from db.tables import AnalysisInput
from dicom_node.errors import UnreadableFileError
from worker.node import Node

if TYPE_CHECKING:
    from dicom_node.io.clinical_context import ClinicalContext

log = logging.getLogger(__name__)
_BATCH_SIZE = 50


def backfill_clinical_context(node: Node) -> None:
    """Fill in every input that has `needs_backfill`. Files are read outside the write lock.

    Each batch commits on its own, so an interrupted run resumes. Safe in several processes.
    """
    while True:
        with node.database.read() as session:
            inputs = instances.list_inputs_to_backfill(session, _BATCH_SIZE)
        if not inputs:
            return
        contexts = [_read_context(node, input) for input in inputs]
        with node.database.write() as transaction:
            for input, context in zip(inputs, contexts, strict=True):
                current = transaction.get_one(AnalysisInput, input.id)
                if current.received_at == input.received_at:  # otherwise it is read again
                    current.set_context(vars(context))
                    current.needs_backfill = False


def _read_context(node: Node, input: AnalysisInput) -> ClinicalContext:
    from dicom_node.io.clinical_context import ClinicalContext, merge_contexts  # imports pydicom
    from dicom_node.io.header import read_header

    context = None
    for image in input.images:
        if image.path and (path := node.data_directory / image.path).exists():
            try:
                latest = read_header(path).context
            except UnreadableFileError:
                log.warning("instance %d is unreadable, and gives no clinical context", image.id)
            else:
                context = merge_contexts(context, latest) if context else latest
    return context or ClinicalContext(patient_sex=input.patient_details.rpartition("|")[2])
