"""Converts between result files and rows, and selects those that a destination receives."""

from db import deliveries
from db.database import Transaction
from db.tables import Delivery, Instance, Job, ResultInstance
from dicom_node.io.dicom_file import DicomFile, ObjectType
from worker.config.schema import Destination
from worker.node import Node
from worker.storage.data_directory import sync_and_hash_file


def sync_and_build_result_row(node: Node, number: int, file: DicomFile) -> ResultInstance:
    """Sync `file` to disk and return its row. `number` is that of its finding, or 0."""
    return ResultInstance(
        number=number,
        role=file.object_type,
        reference=file.reference_target,
        sop_uid=file.sop_uid,
        sop_class_uid=file.sop_class_uid,
        series_uid=file.series_uid,
        transfer_syntax=file.transfer_syntax,
        path=file.path.relative_to(node.data_directory.root).as_posix(),
        sha256=sync_and_hash_file(file.path),
    )


def build_dicom_file(node: Node, row: ResultInstance | Instance) -> DicomFile:
    """Return the file of `row` as senders take it. A removed file gets a nonexistent path."""
    return DicomFile(
        path=node.data_directory / (row.path or "removed"),
        object_type=ObjectType(row.role)
        if isinstance(row, ResultInstance)
        else ObjectType.ORIGINAL,
        sop_class_uid=row.sop_class_uid,
        sop_uid=row.sop_uid,
        series_uid=row.series_uid if isinstance(row, ResultInstance) else row.input.series_uid,
        transfer_syntax=row.transfer_syntax,
    )


def queue_deliveries(transaction: Transaction, job: Job, destination: Destination) -> None:
    """Queue those results of `job` that `destination` receives."""
    if added := [Delivery(job=job, result=result) for result in select_results(destination, job)]:
        deliveries.add_deliveries(transaction, job.input, destination.name, added)


def select_results(destination: Destination, job: Job) -> list[ResultInstance]:
    """Return the results of `job` that match the destination's `objects` and `reference`."""
    return [
        result
        for result in job.results
        if result.role in (ObjectType.NOTICE, *destination.object_types)
        and (result.role == ObjectType.COPY or result.reference in (None, destination.reference))
    ]
