"""Queries on the models that ran in jobs: a job's own, and those of the analyses it requires."""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from db.tables import Job, RequiredModel


def list_used_models(session: Session) -> dict[str, str]:
    """Return the label of every model that ran in a job, by its SHA-256."""
    primary = select(Job.model_sha256, Job.model_label).where(Job.model_sha256.is_not(None))
    required = select(RequiredModel.sha256, RequiredModel.label)
    rows = (*session.execute(primary.distinct()), *session.execute(required.distinct()))
    return {str(sha256): str(label) for sha256, label in rows}


def find_model_label(session: Session, sha256: str) -> str | None:
    """Return the label of the model with this SHA-256, or None if it ran in no job."""
    primary = select(Job.model_label).filter_by(model_sha256=sha256)
    required = select(RequiredModel.label).filter_by(sha256=sha256)
    return session.scalar(primary.limit(1)) or session.scalar(required.limit(1))


def build_model_condition(sha256_prefix: str) -> ColumnElement[bool]:
    """Return the SQL condition that a model whose SHA-256 has this prefix ran in a job."""
    required = select(RequiredModel.job_id).where(
        RequiredModel.sha256.startswith(sha256_prefix, autoescape=True)
    )
    return Job.model_sha256.startswith(sha256_prefix, autoescape=True) | Job.id.in_(required)


def list_measured_job_ids(session: Session, sha256: str) -> list[int]:
    """Return the jobs in which this model ran that have findings and are not withdrawn."""
    query = select(Job.id).filter_by(withdrawn_at=None).order_by(Job.id)
    return list(session.scalars(query.where(build_model_condition(sha256), Job.findings.any())))
