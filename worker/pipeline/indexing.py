"""Step 2: inserts the row of a received instance, and assigns it to jobs."""

from dataclasses import fields
from typing import Any

from db import deliveries, instances, jobs, rejections
from db.audit.events import NODE_ACTOR, Action
from db.base import get_utc_now
from db.database import Transaction
from db.tables import UNSUPPORTED_PART, AnalysisInput, Delivery, Instance, Job, JobState
from dicom_node.io.clinical_context import ClinicalContext, merge_contexts
from dicom_node.io.header import Header
from dicom_node.net.handler import AssociationInfo, ReceivedInstance
from dicom_node.net.status import StoreRefusedError, StoreStatus
from dicom_node.series.modality_detection import detect_modality
from models.modality import ImagingModality
from worker.config.policies import build_completion_timeouts
from worker.config.routing import get_called_ae_titles, route_input
from worker.config.schema import Settings
from worker.node import Node
from worker.pipeline.submission import ensure_collecting_jobs, reroute_and_queue_job

_CONTEXT_FIELDS = [field.name for field in fields(ClinicalContext)]


def is_duplicate(
    settings: Settings, stored: Instance, has_file: bool, received: ReceivedInstance
) -> bool:
    """Return whether `received` repeats `stored`, and can be discarded.

    Both have the same SOP Instance UID. If `has_file` is true, the caller must already have
    checked that their file hashes or pixel digests are equal.
    """
    if stored.patient_details != received.header.patient_details:
        return False  # the latest details apply, even if they revert an earlier correction
    if not has_file:  # a file that was lost, not removed, is accepted again
        return stored.input.removed_at is not None and stored.sha256 == received.sha256
    return not _is_rerouted(settings, stored.input, received)


def check_same_patient_and_series(input: AnalysisInput, header: Header) -> None:
    """Raise StoreRefusedError unless `header` has the patient, study and series of `input`."""
    if (input.patient_id, input.issuer) != (header.patient_id, header.issuer):
        message = "this instance UID is known, for another patient"
        raise StoreRefusedError(message, StoreStatus.OTHER_PATIENT)
    if (input.study_uid, input.series_uid) != (header.study_uid, header.series_uid):
        message = "this instance UID is known, in another series"
        raise StoreRefusedError(message, StoreStatus.OTHER_CONTENT)


def index_instance(
    node: Node,
    transaction: Transaction,
    received: ReceivedInstance,
    relative_path: str,
    replaced: Instance | None,
) -> list[Job]:
    """Insert the row of `received`, whose file is at `relative_path`, and return its jobs.

    `replaced` is the stored instance with the same SOP Instance UID, if there is one.
    """
    header, timeouts = received.header, build_completion_timeouts(node.settings)
    input = _resolve_input(node.settings, transaction, received, replaced)
    _update_input(transaction, input, header)
    if replaced:
        instances.mark_replaced(transaction, replaced)
    instance = Instance(
        input=input,
        association_id=received.association_info.association_id,
        sop_uid=header.sop_uid,
        sop_class_uid=header.sop_class_uid,
        transfer_syntax=header.transfer_syntax,
        patient_details=header.patient_details,
        acquisition=header.acquisition,
        declared_count=header.declared_count,
        path=relative_path,
        sha256=received.sha256,
        size=received.size,
    )
    transaction.add(instance)

    routing = route_input(node.settings, input)
    if not input.is_unsupported:
        input.ignore_reason = routing.ignore_reason
    if routing.from_device:
        # Originals are sent with the results, or after the delay if those are slow or held.
        for destination in routing.destinations:
            delivery = Delivery(instance=instance, research=destination.research)
            deliveries.add_deliveries(
                transaction, input, destination.name, [delivery], timeouts.quiet
            )
    if replaced and replaced.patient_details != header.patient_details:
        action, cause = Action.CORRECT, "The patient's details were corrected."
    else:
        action = Action.IGNORE if input.ignore_reason else Action.RECEIVE
        cause = "More images arrived."
    collecting_jobs = []
    if not input.ignore_reason:
        collecting_jobs = ensure_collecting_jobs(node, transaction, input, routing.job_keys, cause)
    audit_fields = build_audit_fields(received, input.ignore_reason)
    transaction.record_event(
        action, collecting_jobs[0] if collecting_jobs else input, **audit_fields
    )
    for job in collecting_jobs:
        instances.queue_if_complete(transaction, job, timeouts)
    return collecting_jobs


def record_duplicate(
    node: Node, transaction: Transaction, received: ReceivedInstance, stored: Instance
) -> list[Job]:
    """Audit a duplicate, and return the newest jobs of its input.

    The new association may complete an interrupted transfer, or call an AE title that gives the
    modality of an unrouted input.
    """
    input, cause = stored.input, "The series was sent again."
    stored.association_id = received.association_info.association_id
    newest_jobs = list(jobs.get_newest_jobs(transaction, input).values())
    if stored.path and any(job.is_current and job.was_interrupted for job in newest_jobs):
        keys = route_input(node.settings, input).job_keys
        newest_jobs = ensure_collecting_jobs(node, transaction, input, keys, cause)
    subject = newest_jobs[0] if newest_jobs else input
    transaction.record_event(Action.DUPLICATE, subject, **build_audit_fields(received))
    called_ae_title = received.association_info.called_ae_title
    unrouted_jobs = [job for job in newest_jobs if job.kind is None]
    if unrouted_jobs and get_called_ae_titles(node.settings).get(called_ae_title):
        input.called_ae_title = called_ae_title
        for job in unrouted_jobs:
            if job.state != JobState.SUPERSEDED:
                reroute_and_queue_job(node, transaction, job, cause, NODE_ACTOR)
    return newest_jobs


def build_audit_fields(received: ReceivedInstance, remark: str = "") -> dict[str, Any]:
    """Return the AuditEvent fields that describe the receipt of an instance."""
    return {
        "peer": format_peer(received.association_info),
        "input_sha256": received.sha256,
        "detail": f"Instance {received.header.sop_uid}. {remark}".strip(),
    }


def format_peer(association_info: AssociationInfo) -> str:
    """Return the calling peer as AET@ADDRESS."""
    return f"{association_info.calling_ae_title}@{association_info.address}"


def _is_rerouted(settings: Settings, input: AnalysisInput, received: ReceivedInstance) -> bool:
    """Return whether the called AE title gives a generic input another modality than it has."""
    modality = get_called_ae_titles(settings).get(received.association_info.called_ae_title)
    if not modality or input.declared_modality or input.is_unsupported:
        return False
    return route_input(settings, input).modality not in (None, modality)


def _resolve_input(
    settings: Settings,
    transaction: Transaction,
    received: ReceivedInstance,
    replaced: Instance | None,
) -> AnalysisInput:
    """Return the input that `received` belongs to, invalidating the jobs of one that it leaves."""
    if replaced and not _is_rerouted(settings, replaced.input, received):
        return replaced.input
    input = instances.get_or_add_input(transaction, _build_input(settings, received))
    if replaced:
        cause = "Its images were sent again, for the other analysis."
        for job in jobs.get_newest_jobs(transaction, replaced.input).values():
            jobs.invalidate_job(transaction, job, cause)
        input.called_ae_title = received.association_info.called_ae_title
    return input


def _build_input(settings: Settings, received: ReceivedInstance) -> AnalysisInput:
    header, detection = received.header, detect_modality(received.header)
    input = AnalysisInput(
        patient_id=header.patient_id,
        issuer=header.issuer,
        study_uid=header.study_uid,
        series_uid=header.series_uid,
        part="",
        patient_name=header.patient_name,
        patient_details=header.patient_details,
        accession=header.accession,
        modality=header.modality,
        manufacturer=header.manufacturer,
        model_name=header.model_name,
        description=header.series_description,
        phantom=header.phantom,
        sender=format_peer(received.association_info),
        called_ae_title=received.association_info.called_ae_title,
        declared_modality=detection.modality,
        **vars(header.context),
    )
    if not (detection.modality or detection.is_generic):
        input.part, input.is_unsupported = UNSUPPORTED_PART, True
        input.ignore_reason = detection.reason
    elif (
        header.frame_count > 1
        or route_input(settings, input).modality is ImagingModality.DERMOSCOPY
    ):
        input.part = header.sop_uid
    return input


def _update_input(transaction: Transaction, input: AnalysisInput, header: Header) -> None:
    """Apply the patient's details and the clinical context of the latest instance."""
    if input.patient_details != header.patient_details:
        rejections.reissue_unsent_notes(transaction, input)
    context = header.context
    if not input.removed_at and input.part != header.sop_uid:  # it has other instances
        stored_context = ClinicalContext(*(getattr(input, name) for name in _CONTEXT_FIELDS))
        context = merge_contexts(stored_context, context)
    input.set_context(vars(context))
    input.patient_name, input.patient_details = header.patient_name, header.patient_details
    input.received_at, input.removed_at = get_utc_now(), None
