"""Queries on received instances, their inputs and their associations."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import bindparam, func, select, true, update
from sqlalchemy.orm import Session, selectinload

from db import deliveries, jobs
from db.base import get_utc_now
from db.database import Transaction
from db.series_completion import (
    Completion,
    CompletionTimeouts,
    InstanceGroup,
    decide_completion,
    find_complete_acquisitions,
)
from db.tables import AnalysisInput, Association, Delivery, DeliveryBatch, Instance, Job, JobState

SERIES_KEY = ("series_uid", "study_uid", "patient_id", "issuer")
"""The columns that the inputs of one series share."""

# These run for every instance, and building a statement takes longer than executing it.
_SELECT_INPUT = select(AnalysisInput).filter_by(
    **{name: bindparam(name) for name in (*SERIES_KEY, "part")}
)
_SELECT_INSTANCE = select(Instance).where(Instance.sop_uid == bindparam("uid"), ~Instance.replaced)
_HAS_FILE = Instance.path.is_not(None)
_SELECT_GROUPS = (
    select(  # in the order of InstanceGroup's fields
        Instance.acquisition,
        Association.id,
        func.count(),
        func.max(Instance.declared_count),
        (Instance.patient_details == bindparam("patient_details")) & _HAS_FILE,
        Association.open_until,
        Association.released,
        func.min(Instance.id),
        func.max(Instance.id),
    )
    .join_from(Instance, Association)
    .where(Instance.input_id == bindparam("input_id"), ~Instance.replaced)
    .group_by(Instance.acquisition, Instance.patient_details, _HAS_FILE, Association.id)
)


def find_instance(session: Session, sop_uid: str) -> Instance | None:
    """Return the instance with this SOP Instance UID that has not been replaced."""
    return session.scalar(_SELECT_INSTANCE, {"uid": sop_uid})


def get_or_add_input(transaction: Transaction, input: AnalysisInput) -> AnalysisInput:
    """Return the stored input with the same series and `part`, or else store `input`."""
    key = {name: getattr(input, name) for name in (*SERIES_KEY, "part")}
    if stored_input := transaction.scalar(_SELECT_INPUT, key):
        return stored_input
    transaction.add(input)
    transaction.flush()
    return input


def list_inputs_to_backfill(session: Session, limit: int) -> Sequence[AnalysisInput]:
    """Return inputs whose clinical context is unread, with their instances loaded."""
    query = select(AnalysisInput).filter_by(needs_backfill=true()).limit(limit)
    return session.scalars(query.options(selectinload(AnalysisInput.instances))).all()


def mark_replaced(transaction: Transaction, instance: Instance) -> None:
    """Exclude `instance` from analysis and forwarding. Its file stays."""
    instance.replaced = True
    of_input = select(Delivery).join(DeliveryBatch).filter_by(input_id=instance.input_id)
    forwards = transaction.scalars(of_input.where(Delivery.instance == instance))
    deliveries.cancel_deliveries(transaction, forwards)


def extend_associations(
    transaction: Transaction, association_ids: Collection[str], until: datetime
) -> None:
    """Record that the associations count as open up to `until`."""
    for association_id in association_ids:
        transaction.merge(Association(id=association_id, open_until=until))
    transaction.flush()


def close_association(transaction: Transaction, association_id: str, released: bool) -> None:
    """Record the end of an association, and make the collecting jobs of its instances due."""
    transaction.merge(Association(id=association_id, open_until=get_utc_now(), released=released))
    received = select(Instance.id).filter_by(input_id=Job.input_id, association_id=association_id)
    collecting = update(Job).where(Job.state == JobState.COLLECTING, received.exists())
    transaction.execute(
        collecting.values(due_at=get_utc_now()).execution_options(synchronize_session=False)
    )


def queue_if_complete(transaction: Transaction, job: Job, timeouts: CompletionTimeouts) -> None:
    """Queue a collecting job if its input is complete, or else set when to check again."""
    if job.input.part:
        completion = Completion(None)
    else:
        completion = decide_completion(_list_groups(transaction, job.input), timeouts)
    if completion.at is None or completion.at <= get_utc_now():
        job.incomplete_reason = completion.incomplete_reason
        job.was_interrupted = completion.was_interrupted
        jobs.queue_job(transaction, job, "The input is complete.")
    elif job.due_at != completion.at:  # setting the same value would still cost a flush
        job.due_at = completion.at


def list_complete_stack_instances(session: Session, input: AnalysisInput) -> list[Instance]:
    """Return the instances of the complete acquisitions of an incomplete input."""
    acquisitions = find_complete_acquisitions(_list_groups(session, input))
    return [image for image in input.images if image.acquisition in acquisitions]


def _list_groups(session: Session, input: AnalysisInput) -> list[InstanceGroup]:
    parameters = {"input_id": input.id, "patient_details": input.patient_details}
    return [InstanceGroup(*row) for row in session.execute(_SELECT_GROUPS, parameters)]
