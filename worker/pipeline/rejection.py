"""Step 6: results that were withdrawn or replaced get a rejection note at each destination."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from db import deliveries, rejections
from db.rejections import Exposure
from db.tables import Delivery, DeliveryState, Job, ResultInstance
from dicom_node.io.dicom_file import DicomFile
from worker.node import Node
from worker.periodic import log_and_suppress_errors
from worker.pipeline.result_files import build_dicom_file, sync_and_build_result_row
from worker.storage.atomic_write import sync_path


@dataclass(frozen=True)
class _NoteRequest:
    """All that one note needs of the database, read before the note is written."""

    job: Job
    """Detached from its session, with its input loaded."""
    batch_id: int
    files: list[DicomFile]
    identity_path: Path | None
    """The latest image, which has the patient's current details."""

    @classmethod
    def from_exposure(cls, node: Node, job: Job, exposure: Exposure) -> Self:
        """Read the request for the results of `job` that one destination may hold."""
        files = [build_dicom_file(node, result) for result in exposure.results]
        latest_path = job.input.instances[-1].path
        identity_path = node.data_directory / latest_path if latest_path else None
        return cls(job, exposure.batch.id, files, identity_path)


def queue_due_rejections(node: Node, input_id: int | None = None) -> None:
    """Write and queue the notes that are due; with `input_id`, only that input's.

    Safe to call from several processes at once. A job stays due until all its notes are queued,
    so errors are only logged: the sweeper completes what an error or a crash interrupted.
    """
    with log_and_suppress_errors("finding due rejection notes"):
        for job_id, requests in _read_requests(node, input_id).items():
            with log_and_suppress_errors("writing rejection notes"):
                for request in requests:
                    _queue_note(node, request)
                with node.database.write() as transaction:
                    job = transaction.get_one(Job, job_id)
                    if all(exposure.note for exposure in rejections.find_exposures(job)):
                        job.rejection_due = False


def _read_requests(node: Node, input_id: int | None) -> dict[int, list[_NoteRequest]]:
    """Return the notes to write, by the id of each due job."""
    with node.database.read() as session:
        return {
            job.id: [
                _NoteRequest.from_exposure(node, job, exposure)
                for exposure in rejections.find_exposures(job)
                if not (exposure.note or exposure.in_transfer)
            ]
            for job in rejections.find_due_jobs(session, input_id)
        }


def describe_exposures(job: Job) -> list[str]:
    """Return a sentence per destination that may hold results of a withdrawn or replaced job."""
    has_note = any(result.role == deliveries.REJECTION_ROLE for result in job.results)
    is_replaced = job.results and (not job.newest or job.rejection_due or has_note)
    if not (job.withdrawn_at or is_replaced):  # a purge also supersedes, but results stay valid
        return []
    sentences = [_describe_exposure(job, exposure) for exposure in rejections.find_exposures(job)]
    return sentences or ["No destination has received results of this job."]


def _describe_exposure(job: Job, exposure: Exposure) -> str:
    name, note, object_count = exposure.batch.destination, exposure.note, len(exposure.results)
    if not object_count:
        return f"A transfer to {name} is in progress; whatever it stores will be rejected."
    subject = f"{name} may still hold {object_count} of this job's objects"
    if note is None and job.rejection_due:
        return f"{subject}: its rejection note has not been written yet."
    if note is None:
        return f"{subject}, and has been sent no rejection note: delete them there."
    if note.state != DeliveryState.SENT:
        return f"{subject}: its rejection note is {note.state}, not delivered."
    return (
        f"{subject}. It has received their rejection note; if it does not support IHE IOCM, "
        "delete them there."
    )


def _queue_note(node: Node, request: _NoteRequest) -> None:
    """Write the note under a pending marker, then commit its rows if it is still needed."""
    result, marker = _write_note(node, request)
    is_committed = False
    with node.database.write() as transaction:
        job = transaction.get_one(Job, request.job.id)
        is_unchanged = (
            job.rejection_due
            and job.directory == request.job.directory
            and job.input.patient_details == request.job.input.patient_details
            and (node.data_directory / marker).exists()
        )
        for exposure in rejections.find_exposures(job) if is_unchanged else ():
            if exposure.batch.id == request.batch_id and not exposure.note:
                if not job.directory:  # retention removed it, so the note's directory replaces it
                    job.directory, job.input.removed_at = marker, None
                job.results.append(result)
                note = [Delivery(job=job, result=result)]
                deliveries.add_deliveries(transaction, job.input, exposure.batch.destination, note)
                is_committed = True
    if is_committed:
        request.job.directory = job.directory  # for the job's notes to other destinations
        node.data_directory.clear_pending_marker(marker)
    else:
        node.data_directory.delete_path(marker)


def _write_note(node: Node, request: _NoteRequest) -> tuple[ResultInstance, str]:
    """Write a durable note, and return its row and the path that its pending marker names.

    That path is the note in the job's directory, or a new directory if the job has none.
    """
    from dicom_node.results.rejection_note import StudyIdentity, write_rejection_note  # slow

    job, input, data_directory = request.job, request.job.input, node.data_directory
    staging_name = data_directory.generate_results_name(job.id)
    note = write_rejection_note(
        request.files,
        StudyIdentity(
            input.patient_id, input.issuer, input.patient_name, input.study_uid, input.accession
        ),
        data_directory.create_results_directory(staging_name),
        identity_path=request.identity_path,
        replaced=job.withdrawn_at is None,
        research=job.research,
    )
    result = sync_and_build_result_row(node, 0, note)
    if not job.directory:
        sync_path(note.path.parent)
        return result, staging_name
    result.path = f"{job.directory}/rejection-{note.path.parent.name}.dcm"
    data_directory.add_pending_marker(result.path)
    directory = data_directory.create_directory(job.directory)
    note.path.replace(data_directory / result.path)
    sync_path(directory)
    data_directory.delete_path(staging_name)
    return result, result.path
