from datetime import timedelta

import pytest
from sqlalchemy import event

from db import dispatch, jobs, recovery
from db.base import get_utc_now
from db.database import Database
from db.deliveries import RetryPolicy
from db.job_key import JobKey, Purpose
from db.tables import FETCHED_PRIORITY, AnalysisInput, Job, JobState

LEASE = timedelta(seconds=30)
REQUIRED_TEXT_COLUMNS = [
    name
    for name, column in AnalysisInput.__mapper__.columns.items()
    if column.type.python_type is str and not column.nullable
]


@pytest.fixture
def transaction(database_url, tmp_path):
    database = Database(database_url, tmp_path / "audit")
    database.migrate()
    with database.write() as transaction:
        yield transaction
    database.close()


def add_queued_job(transaction, name, kind="strata"):
    input = AnalysisInput(**dict.fromkeys(REQUIRED_TEXT_COLUMNS, name), phantom=False)
    transaction.add(input)
    transaction.flush()
    job = jobs.submit_job(transaction, input, JobKey(kind, Purpose.CLINICAL), "", "")
    jobs.queue_job(transaction, job, "")
    return job


def test_list_jobs_to_publish_prefers_live_work_and_limits_messages(transaction):
    fetched, first, second, _ = (add_queued_job(transaction, name) for name in "abcd")
    photograph = add_queued_job(transaction, "e", "vessels")
    fetched.priority = FETCHED_PRIORITY
    assert dispatch.list_jobs_to_publish(transaction, "strata") == [first, second]
    first.published_at = second.published_at = get_utc_now()
    assert dispatch.list_jobs_to_publish(transaction, "strata") == []
    assert dispatch.list_jobs_to_publish(transaction, "vessels") == [photograph]


def test_dispatch_queries_use_indexes(transaction):
    connection, statements = transaction.connection(), []
    if connection.dialect.name != "sqlite":
        pytest.skip("PostgreSQL plans by the tables' sizes")
    add_queued_job(transaction, "a")
    transaction.flush()
    event.listen(connection, "before_cursor_execute", lambda *a: statements.append(a[2:4]))
    dispatch.list_jobs_to_publish(transaction, "strata")
    dispatch.list_batches_to_publish(transaction, "PACS")
    dispatch.list_published_batches(transaction)
    recovery.list_expired_leases(transaction)
    assert len(statements) == 6
    for statement, parameters in list(statements):
        (step,) = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)
        assert step.detail.startswith("SEARCH"), statement


def test_claim_job_repeated_message_claims_nothing(transaction):
    job = add_queued_job(transaction, "a")
    assert jobs.claim_job(transaction, jobs.JobAttempt(job.id, "one"), "host:1", LEASE) is job
    assert jobs.claim_job(transaction, jobs.JobAttempt(job.id, "two"), "host:2", LEASE) is None


@pytest.mark.parametrize(
    ("max_attempts", "state", "attempt_count"),
    [(None, "queued", 0), (2, "queued", 1), (1, "failed", 1)],
)
def test_recovery_expired_attempt_loses_job(transaction, max_attempts, state, attempt_count):
    attempt = jobs.JobAttempt(add_queued_job(transaction, "a").id, "one")
    jobs.claim_job(transaction, attempt, "host:1", -LEASE)
    (job,) = recovery.list_expired_leases(transaction)
    if max_attempts:
        recovery.recover_after_crash(
            transaction, job, "it died", max_attempts, RetryPolicy(LEASE, LEASE)
        )
    else:
        recovery.recover_after_stop(transaction, job)
    assert jobs.get_owned_job(transaction, attempt) is None
    assert (transaction.get(Job, attempt.job_id).state, job.attempts) == (state, attempt_count)


def test_set_state_unlisted_transition_is_rejected(transaction):
    job = add_queued_job(transaction, "a")
    with pytest.raises(jobs.InvalidTransitionError, match="is queued, and cannot become declined"):
        jobs.finish_job(transaction, job, "")
    assert job.state == "queued"
    assert jobs.TRANSITIONS.keys() == set(JobState)


def test_submit_job_extra_inputs_are_stored(transaction):
    earlier, later = (add_queued_job(transaction, name).input for name in "ab")
    key = JobKey("change", Purpose.CLINICAL)
    job = jobs.submit_job(transaction, later, key, "", "", extra_inputs=[earlier])
    transaction.expire_all()
    assert (job.input, job.extra_inputs, job.revision) == (later, [earlier], 1)
