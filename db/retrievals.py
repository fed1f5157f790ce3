"""The series requested from a PACS, so that `dermnode fetch` can resume."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.base import get_utc_now
from db.database import Transaction
from db.tables import AnalysisInput, Instance, Job, JobState, ResultInstance, Retrieval


def count_received_instances(session: Session, study_uid: str, series_uid: str) -> int:
    """Return how many instances of the series the node has received, by any route."""
    not_lost = Instance.path.is_not(None) | AnalysisInput.removed_at.is_not(None)
    query = (
        select(func.count()).join_from(Instance, AnalysisInput).where(~Instance.replaced, not_lost)
    )
    of_series = AnalysisInput.series_uid == series_uid, AnalysisInput.study_uid == study_uid
    return session.execute(query.where(*of_series)).scalar_one()


def is_unrouted(session: Session, study_uid: str, series_uid: str) -> bool:
    """Return whether a job of the series is held because its modality is unknown."""
    query = select(Job.id).filter_by(kind=None, state=JobState.HELD).join(AnalysisInput)
    of_series = query.filter_by(study_uid=study_uid, series_uid=series_uid)
    return session.scalar(of_series.limit(1)) is not None


def is_own_result(session: Session, study_uid: str, series_uid: str) -> bool:
    """Return whether this node wrote the series."""
    query = select(ResultInstance.id).filter_by(series_uid=series_uid).join(Job).join(AnalysisInput)
    return session.scalar(query.filter_by(study_uid=study_uid).limit(1)) is not None


def is_complete(session: Session, series_uid: str) -> bool:
    """Return whether a retrieval of the series has completed."""
    retrieval = session.get(Retrieval, series_uid)
    return retrieval is not None and retrieval.completed_at is not None


def begin_retrieval(transaction: Transaction, series_uid: str) -> None:
    """Record the request. Until it completes, the series' new jobs get the lower priority."""
    transaction.merge(
        Retrieval(series_uid=series_uid, requested_at=get_utc_now(), completed_at=None)
    )


def complete_retrieval(transaction: Transaction, series_uid: str) -> None:
    """Record that the whole series has been retrieved."""
    transaction.merge(Retrieval(series_uid=series_uid, completed_at=get_utc_now()))
