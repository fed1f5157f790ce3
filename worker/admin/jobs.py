"""Audited operations on jobs, shared by the command line and the console.

Each returns a message for the user, and raises DermnodeError if the job's state forbids it.
"""

from collections.abc import Collection

from db import deliveries, job_models, jobs, rejections
from db.audit.events import Action
from db.database import Transaction
from db.job_key import Purpose
from db.tables import Delivery, Instance, Job, JobState, ResultInstance
from dicom_node.io.dicom_file import ObjectType
from models.errors import DermnodeError
from worker.config.routing import route_input
from worker.config.schema import Destination, Settings
from worker.node import Node
from worker.pipeline.rejection import describe_exposures, queue_due_rejections
from worker.pipeline.result_files import select_results
from worker.pipeline.submission import reroute_and_queue_job


def retry_job(node: Node, job_id: int, actor: str) -> str:
    """Send the pending and parked objects of a job's input now. Never starts an analysis."""
    with node.database.write() as transaction:
        job = jobs.get_job(transaction, job_id)
        if not (unsent := find_unsent(job)):
            hint = "; `jobs reanalyze` analyses it again" if can_reanalyse(job) else ""
            raise DermnodeError(f"job {job.id} is {job.status}, and has no unsent objects{hint}")
        deliveries.requeue_deliveries(unsent)
        message = f"What is unsent {_describe_sending(node.settings, unsent)}."
        transaction.record_event(Action.RETRY, job, actor=actor, detail=message)
        return message


def find_unsent(job: Job) -> list[Delivery]:
    """Return the deliveries that `retry_job` sends: all unsent ones of the input."""
    batches = job.input.delivery_batches
    return deliveries.filter_unsent(delivery for batch in batches for delivery in batch.deliveries)


def can_reanalyse(job: Job) -> bool:
    """Whether `job` is the newest revision, has no valid result, and still has its images."""
    can_rerun = job.state in (JobState.HELD, JobState.FAILED) or _lacks_valid_result(job)
    return job.newest and _has_image_files(job) and can_rerun


def describe_reanalysis(job: Job) -> str:
    """Return the consequences that a user must confirm before `reanalyse_job`.

    Raises DermnodeError if `job` cannot be analysed again.
    """
    _check_reanalysable(job)
    text = (
        f"Job {job.id} is {job.status}. Its images will be analysed with the active model, "
        "and the results sent to its destinations."
    )
    if job.withdrawn_at and job.findings:
        text += " If the model and settings are unchanged, the withdrawn values will be sent again."
    return text


def reanalyse_job(node: Node, job_id: int, actor: str, expected_status: str) -> str:
    """Analyse a held, failed, declined or withdrawn job again.

    `expected_status` is the `Job.status` that the user saw when confirming. Raises DermnodeError
    if it has changed since, so that a stale page or prompt cannot undo a withdrawal.
    """
    with node.database.write() as transaction:
        job = queued = jobs.get_job(transaction, job_id)
        if job.status != expected_status:
            raise DermnodeError(
                f"job {job.id} is now {job.status}, not {expected_status}, so it was not analysed "
                "again; look at the job again first"
            )
        _check_reanalysable(job)
        if _lacks_valid_result(job):
            queued = jobs.submit_job(transaction, job.input, job.key, "", "It was analysed again.")
        cause = f"Reanalysis of job {job.id} was requested."
        routed_jobs = reroute_and_queue_job(node, transaction, queued, cause, actor)
        if routed_jobs and queued not in routed_jobs:
            queued = routed_jobs[0]
        message = f"Job {queued.id}, revision {queued.revision}, is {queued.state}."
        transaction.record_event(Action.RETRY, job, actor=actor, detail=message)
        return message


def _check_reanalysable(job: Job) -> None:
    if not job.newest:
        raise DermnodeError(f"job {job.id} has a later revision, and cannot be analysed again")
    if not _has_image_files(job):
        raise DermnodeError(f"the images of job {job.id} have been removed")
    if not can_reanalyse(job):
        raise DermnodeError(
            f"job {job.id} is {job.status}; only a held, failed, declined or withdrawn job can be "
            "analysed again"
        )


def resend_job(node: Node, job_id: int, actor: str) -> str:
    """Send the job's files again, to the destinations that the current settings select."""
    with node.database.write() as transaction:
        job = jobs.get_job(transaction, job_id)
        if not job.newest:
            raise DermnodeError(f"job {job.id} has a later revision, which must stay the last sent")
        if job.state not in (JobState.DONE, JobState.DECLINED):
            raise DermnodeError(f"job {job.id} is {job.status}, and has no results to send")
        if not job.directory:
            raise DermnodeError(f"the files of job {job.id} have been removed")
        routing = route_input(node.settings, job.input)
        originals = [image for image in job.input.images if routing.from_device and image.path]
        queued_deliveries, remarks = [], []
        for destination in routing.get_destinations(job.purpose):
            results = select_results(destination, job)
            queued_deliveries += _requeue_files(
                transaction, job, destination, [*originals, *results]
            )
            if unwritten := _describe_unwritten_objects(destination, job, results):
                remarks.append(
                    f" It has no {unwritten} of the kind that {destination.name} takes;"
                    " withdraw and reanalyze it to make that."
                )
        if not queued_deliveries:
            raise DermnodeError(
                f"job {job.id} has nothing for any destination in the settings.{''.join(remarks)}"
            )
        message = (
            f"Job {job.id} {_describe_sending(node.settings, queued_deliveries)}.{''.join(remarks)}"
        )
        transaction.record_event(Action.RESEND, job, actor=actor, detail=message)
        return message


def withdraw_job(node: Node, job_id: int, actor: str) -> str:
    """Cancel what is unsent, and send a rejection note for what a destination may have."""
    with node.database.write() as transaction:
        job = jobs.get_job(transaction, job_id)
        if job.withdrawn_at:
            raise DermnodeError(f"job {job.id} has been withdrawn already")
        jobs.withdraw_job(transaction, job)
        message = f"Job {job.id} is withdrawn."
        names = sorted(
            _describe_destination(node.settings, exposure.batch.destination, job.purpose)
            for exposure in rejections.find_exposures(job)
            if exposure.results and not exposure.note
        )
        if names:
            message += f" A rejection note will be sent to {', '.join(names)}."
        other_job_ids = [
            str(other.id)
            for other in job.input.jobs
            if other.is_current
            and any(delivery.possibly_delivered for delivery in other.deliveries)
        ]
        if other_job_ids:
            message += f" Other results for these images stay: job {', '.join(other_job_ids)}."
        transaction.record_event(Action.WITHDRAW, job, actor=actor, detail=message)
    queue_due_rejections(node, job.input_id)
    with node.database.read() as session:
        return " ".join([message, *describe_exposures(jobs.get_job(session, job_id))])


def retry_parked(node: Node, actor: str) -> str:
    """Requeue all parked deliveries, including forwarded originals, which have no job."""
    with node.database.write() as transaction:
        parked = deliveries.list_parked(transaction)
        deliveries.requeue_deliveries(parked)
        for subject in {delivery.job or delivery.batch.input for delivery in parked}:
            transaction.record_event(Action.RETRY, subject, actor=actor, detail="What was parked.")
        if not parked:
            return "Nothing is parked."
        return f"What was parked {_describe_sending(node.settings, parked)}."


def list_failed_jobs(node: Node) -> list[int]:
    """Return the ids of all failed jobs."""
    with node.database.read() as session:
        return jobs.list_job_ids(session, JobState.FAILED)


def find_used_model(node: Node, name: str) -> tuple[str, str]:
    """Return the SHA-256 and label of the one used model whose hash or label starts with `name`."""
    with node.database.read() as session:
        used = job_models.list_used_models(session)
    matches = [model for model in used.items() if any(text.startswith(name) for text in model)]
    if len(matches) != 1:
        labels = "; ".join(used.values()) or "none"
        raise DermnodeError(f"{len(matches)} models match {name!r}. Models with results: {labels}")
    return matches[0]


def list_model_jobs(node: Node, sha256: str) -> list[int]:
    """Return the ids of the jobs that this model measured and that are not withdrawn."""
    with node.database.read() as session:
        return job_models.list_measured_job_ids(session, sha256)


def _requeue_files(
    transaction: Transaction,
    job: Job,
    destination: Destination,
    files: list[Instance | ResultInstance],
) -> list[Delivery]:
    """Queue `files` for `destination`, and drop the job's other deliveries that never left."""
    earlier = {
        delivery.file: delivery
        for batch in job.input.delivery_batches
        if batch.destination == destination.name
        for delivery in batch.deliveries
    }
    for file, delivery in earlier.items():
        if delivery.job is job and file not in files and not _may_have_arrived(delivery):
            transaction.delete(delivery)
    requeued = [earlier[file] for file in files if file in earlier]
    deliveries.requeue_deliveries(requeued)
    for delivery in requeued:
        if delivery.instance:
            delivery.research = destination.research
    added = [
        Delivery(job=job, result=file)
        if isinstance(file, ResultInstance)
        else Delivery(instance=file, research=destination.research)
        for file in files
        if file not in earlier
    ]
    if added:
        job.delivered_at = None
        deliveries.add_deliveries(transaction, job.input, destination.name, added)
    return requeued + added


def _may_have_arrived(delivery: Delivery) -> bool:
    return delivery.possibly_delivered or delivery.batch.attempt is not None


def _describe_unwritten_objects(
    destination: Destination, job: Job, results: list[ResultInstance]
) -> str:
    """A SEG and an SR are written only for the choices of `reference` that were in use."""
    overlays = (
        {ObjectType.SEG, ObjectType.SR}.intersection(destination.objects) if job.findings else set()
    )
    return " or ".join(
        sorted(role.upper() for role in overlays - {result.role for result in results})
    )


def _describe_sending(settings: Settings, queued_deliveries: Collection[Delivery]) -> str:
    """Return where the deliveries will be sent, and what they must wait for."""
    names = {
        _describe_destination(settings, delivery.batch.destination, delivery.purpose)
        for delivery in queued_deliveries
    }
    return f"will be sent to {', '.join(sorted(names))}"


def _describe_destination(settings: Settings, name: str, purpose: Purpose | None) -> str:
    """`purpose` is that of the objects, or None if that was not recorded."""
    destination = settings.get_destination(name)
    if destination is None:
        return f"{name} (once it is back in the settings)"
    if purpose not in (None, destination.purpose):
        return f"{name} (only once it is a {purpose} destination again)"
    return f"{name} (once it is no longer paused)" if destination.paused else name


def _has_image_files(job: Job) -> bool:
    return any(image.path for image in job.input.images)


def _lacks_valid_result(job: Job) -> bool:
    return job.state == JobState.DECLINED or job.withdrawn_at is not None
