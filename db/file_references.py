"""The files in the data directory that rows reference."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from db import deliveries, retention
from db.audit.events import Action, AuditOutcome
from db.database import Transaction, compute_joint_digest
from db.tables import AnalysisInput, Instance, Job, ResultInstance


def get_referenced_files(session: Session) -> dict[str, str]:
    """Return the SHA-256 of every image and result that should exist, by relative path."""
    return {
        str(path): sha256
        for table in (Instance, ResultInstance)
        for path, sha256 in session.execute(
            select(table.path, table.sha256).where(table.path.is_not(None))
        )
    }


def find_inputs_with_files(session: Session, paths: Collection[str]) -> list[AnalysisInput]:
    """Return the inputs that have an image or a result at one of `paths`."""
    images = select(Instance.path, Instance.input_id)
    results = select(ResultInstance.path, Job.input_id).join_from(ResultInstance, Job)
    rows = (row for query in (images, results) for row in session.execute(query))
    ids = {input_id for path, input_id in rows if path in paths} if paths else set()
    return [session.get_one(AnalysisInput, input_id) for input_id in sorted(ids)]


def drop_lost_file_references(
    transaction: Transaction, input: AnalysisInput, lost_paths: Collection[str], actor: str
) -> None:
    """Clear the references to `lost_paths`, or purge `input` if it has no other files."""
    rows: list[Instance | ResultInstance] = [*input.instances]
    rows += [result for job in input.jobs for result in job.results]
    lost_rows = [row for row in rows if row.path in lost_paths]
    if all(row.path in lost_paths for row in rows if row.path):
        retention.purge_input(transaction, input, "Lost in a restore.", actor)
        return
    for row in lost_rows:
        row.path = None
    for batch in input.delivery_batches:
        affected = (delivery for delivery in batch.deliveries if delivery.file in lost_rows)
        if unsent := deliveries.filter_unsent(affected):
            deliveries.park_deliveries(transaction, unsent, "Its file was lost in a restore.")
    transaction.record_event(
        Action.REMOVE,
        input.jobs[-1] if input.jobs else input,
        actor=actor,
        outcome=AuditOutcome.FAILURE,
        input_sha256=compute_joint_digest(
            row.sha256 for row in lost_rows if isinstance(row, Instance)
        ),
        result_sha256=compute_joint_digest(
            row.sha256 for row in lost_rows if isinstance(row, ResultInstance)
        ),
        detail=f"{len(lost_rows)} of its files were lost in a restore.",
    )
