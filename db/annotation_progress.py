"""How many stacks are annotated and how many remain, for the console."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from db.annotations import Annotation, select_unannotated_jobs, select_valid_annotations
from db.tables import Job


def count_unannotated_inputs(session: Session, analysis_name: str, limit: int) -> int:
    """Count the inputs that have an unannotated stack, stopping at `limit`."""
    query = select_unannotated_jobs(analysis_name).with_only_columns(Job.id).limit(limit)
    return len(session.scalars(query).all())


def list_recent_annotations(session: Session, limit: int) -> Sequence[Annotation]:
    """Return the latest valid annotations, newest first."""
    query = select_valid_annotations().order_by(Annotation.marked_at.desc()).limit(limit)
    return session.scalars(query).all()
