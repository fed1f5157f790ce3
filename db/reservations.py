"""Reservations that give concurrent annotators different stacks.

A session reserves one input at a time. The reservation is stored in its `Login` row, so it is
released on logout. It is advisory: `db.annotations.save_annotation` detects conflicting saves.
"""

from datetime import timedelta

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from db.annotations import select_unannotated_jobs
from db.authentication import Login
from db.base import get_utc_now
from db.database import Database
from db.tables import Job

RESERVATION_TIMEOUT = timedelta(minutes=15)


def reserve_next_job(
    transaction: Session, login: Login, kind: str, before_job_id: int | None
) -> Job | None:
    """Reserve the newest unannotated job that no other session has, in a write transaction."""
    jobs = select_unannotated_jobs(kind).where(Job.input_id.not_in(_select_reserved_inputs(login)))
    job = transaction.scalar(
        (jobs.where(Job.id < before_job_id) if before_job_id else jobs).limit(1)
    )
    _set_reservation(transaction, login, job.input_id if job else None)
    return job


def reserve_input(database: Database, login: Login, input_id: int) -> str | None:
    """Reserve `input_id`, or return the name of the user whose session has reserved it."""
    owners = _select_reserved_inputs(login).with_only_columns(Login.user_name)
    with database.write() as transaction:
        owner = transaction.scalar(owners.where(Login.reserved_input_id == input_id))
        _set_reservation(transaction, login, None if owner else input_id)
    return owner


def _select_reserved_inputs(login: Login) -> Select[int | None]:
    """Return a query for the inputs reserved by sessions other than `login`."""
    return select(Login.reserved_input_id).where(
        Login.token_sha256 != login.token_sha256,
        Login.reserved_input_id.is_not(None),
        Login.reserved_until > get_utc_now(),
    )


def _set_reservation(transaction: Session, login: Login, input_id: int | None) -> None:
    transaction.execute(
        update(Login)
        .where(Login.token_sha256 == login.token_sha256)
        .values(reserved_input_id=input_id, reserved_until=get_utc_now() + RESERVATION_TIMEOUT)
    )
