"""Annotations of strata in the node's stacks, for training."""

from datetime import datetime

from sqlalchemy import ColumnElement, ForeignKey, Select, delete, false, func, select
from sqlalchemy.orm import Mapped, Session, aliased, mapped_column, relationship

from db.audit.events import Action
from db.base import Base, get_utc_now
from db.database import Database
from db.errors import DatabaseError
from db.tables import AnalysisInput, Instance, Job, JobState

BOUNDARIES = ("surface", "ve_start", "dej_start", "pd_start")
_UNAVAILABLE_STATES = (JobState.COLLECTING, JobState.QUEUED, JobState.RUNNING, JobState.SUPERSEDED)
"""Listed instead of the other states, which would make SQLite sort every job."""


class StaleAnnotationError(DatabaseError):
    """The stack's annotation changed after it was read."""


class Annotation(Base):
    """The 1-based first section of each stratum of one stack.

    None is a stratum that was not reached, or a surface above the stack.
    """

    __tablename__ = "marks"

    input_id: Mapped[int] = mapped_column(
        ForeignKey("inputs.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    """Counts the stacks of the input from 1."""
    images: Mapped[int]
    """The input's image count. Later images may shift the sections, and invalidate this row."""
    stacks: Mapped[int]
    """The input's stack count."""
    unusable: Mapped[bool] = mapped_column(default=False)
    restorable: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The stack is unusable, and the boundaries are those saved before it was flagged."""
    surface: Mapped[int | None]
    ve_start: Mapped[int | None]
    dej_start: Mapped[int | None]
    pd_start: Mapped[int | None]
    marked_by: Mapped[str]
    marked_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    input: Mapped[AnalysisInput] = relationship()

    @property
    def sections(self) -> dict[str, int | None]:
        """The section numbers, by the names in `BOUNDARIES`."""
        return {name: getattr(self, name) for name in BOUNDARIES}


def save_annotation(
    database: Database,
    annotation: Annotation,
    job_id: int,
    peer: str,
    expected: Annotation | None = None,
) -> None:
    """Replace `expected`, the stack's current annotation. Raises StaleAnnotationError."""
    summary = ", ".join(
        f"{name} {section or 'none'}" for name, section in annotation.sections.items()
    )
    with database.write() as transaction:
        job = transaction.get_one(Job, job_id)
        _delete_expected_annotation(transaction, annotation, expected)
        transaction.add(annotation)
        _update_retention(transaction, job.input)
        detail = f"stack {annotation.number}: {'unusable' if annotation.unusable else summary}"
        transaction.record_event(
            Action.MARK, job, actor=annotation.marked_by, peer=peer, detail=detail
        )


def delete_annotation(
    database: Database, annotation: Annotation, job_id: int, actor: str, peer: str
) -> None:
    """Delete `annotation`. Raises StaleAnnotationError if it is no longer the current one."""
    with database.write() as transaction:
        job = transaction.get_one(Job, job_id)
        _delete_expected_annotation(transaction, annotation, annotation)
        _update_retention(transaction, job.input)
        detail = f"stack {annotation.number}: unmarked"
        transaction.record_event(Action.MARK, job, actor=actor, peer=peer, detail=detail)


def _delete_expected_annotation(
    transaction: Session, annotation: Annotation, expected: Annotation | None
) -> None:
    """Delete the current annotation of the same stack, and the input's invalid ones."""
    same_input, same_number = (
        Annotation.input_id == annotation.input_id,
        Annotation.number == annotation.number,
    )
    current = (
        select_valid_annotations()
        .where(same_input, same_number)
        .with_only_columns(Annotation.marked_at)
    )
    if transaction.scalar(current) != (expected.marked_at if expected else None):
        raise StaleAnnotationError(
            f"The marks of stack {annotation.number} changed during the save."
        )
    transaction.execute(
        delete(Annotation).where(same_input, same_number | (Annotation.images != annotation.images))
    )


def _update_retention(transaction: Session, input: AnalysisInput) -> None:
    """Retain `input` for as long as it has a usable or a restorable annotation."""
    annotations = select(Annotation).where(
        Annotation.input_id == input.id, ~Annotation.unusable | Annotation.restorable
    )
    input.retain_for_training = transaction.scalar(annotations) is not None


def remove_annotations(session: Session, input: AnalysisInput) -> None:
    """Delete all annotations of `input`."""
    session.execute(delete(Annotation).where(Annotation.input_id == input.id))


def get_annotations(session: Session, input_id: int) -> dict[int, Annotation]:
    """Return the input's valid annotations, by stack number."""
    annotations = session.scalars(select_valid_annotations().where(Annotation.input_id == input_id))
    return {annotation.number: annotation for annotation in annotations}


def select_valid_annotations() -> Select[Annotation]:
    """Return a query for the annotations whose inputs have gained no images since."""
    return select(Annotation).join(AnalysisInput).where(_build_validity_condition())


def list_training_annotations(session: Session) -> list[tuple[Annotation, str]]:
    """Return each usable annotation with a pseudonym of its patient, stable across exports.

    Phantoms are included only while no patient's stack is annotated, since they would invalidate
    a model's evaluation.
    """
    other = aliased(AnalysisInput)
    same_patient = (
        other.patient_id == AnalysisInput.patient_id,
        other.issuer == AnalysisInput.issuer,
    )
    first_input_id = select(func.min(other.id)).where(*same_patient).scalar_subquery()
    usable = select_valid_annotations().add_columns(first_input_id).where(~Annotation.unusable)
    rows = (
        session.execute(usable.where(~AnalysisInput.phantom)).all() or session.execute(usable).all()
    )
    rows = sorted(rows, key=lambda row: (row[0].input_id, row[0].number))
    return [(annotation, f"subject-{number}") for annotation, number in rows]


def count_unusable(session: Session) -> int:
    """Return the number of stacks that are flagged as unusable."""
    unusable = select_valid_annotations().where(Annotation.unusable).with_only_columns(func.count())
    return session.execute(unusable).scalar_one()


def select_unannotated_jobs(kind: str) -> Select[Job]:
    """Return a query for one job of each input that has an unannotated stack, newest first."""
    annotated_inputs = (
        select(Annotation.input_id)
        .where(_build_validity_condition())
        .group_by(Annotation.input_id)
        .having(func.count() >= func.max(Annotation.stacks))
    )
    other = aliased(Job)
    clinical_job = select(other.id).where(
        other.input_id == Job.input_id, other.kind == kind, ~other.research
    )
    stored_image = select(Instance.id).where(
        Instance.input_id == Job.input_id, Instance.path.is_not(None)
    )
    return (
        select(Job)
        .where(
            Job.newest,
            Job.kind == kind,
            Job.state.not_in(_UNAVAILABLE_STATES),
            Job.incomplete_reason == "",
        )
        .where(~Job.research | ~clinical_job.exists())
        # A rejection note resets `removed_at`, which is only the faster of these two conditions.
        .where(Job.input.has(AnalysisInput.removed_at.is_(None)), stored_image.exists())
        .where(Job.input_id.not_in(annotated_inputs))
        .order_by(Job.id.desc())
    )


def _build_validity_condition() -> ColumnElement[bool]:
    images = select(func.count()).where(
        Instance.input_id == Annotation.input_id, ~Instance.replaced
    )
    return Annotation.images == images.correlate(Annotation).scalar_subquery()
