from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from db import authentication
from db.audit.tables import AuditRecord
from db.authentication import (
    Login,
    LoginAttempt,
    LoginService,
    LoginThrottledError,
    WrongPasswordError,
)
from db.base import get_utc_now
from db.database import Database
from db.errors import DatabaseError
from db.users import User, UserRole, add_user, hash_password, remove_user, verify_password

PASSWORD = "correct horse"
IDLE_TIMEOUT = timedelta(minutes=30)


@pytest.fixture
def database(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr("db.users._SCRYPT_COST", (16, 8, 1))
    database = Database(database_url, tmp_path / "key")
    database.migrate()
    add_user(database, "Ada", PASSWORD, UserRole.ADMIN, "test")
    yield database
    database.close()


@pytest.fixture
def logins(database):
    return LoginService(database, IDLE_TIMEOUT)


def backdate_column(database, column, age):
    with database.write() as transaction:
        transaction.execute(update(column.class_).values({column: get_utc_now() - age}))


def try_login(logins, name, password, address="192.0.2.1"):
    try:
        return type(logins.log_in(name, password, address))
    except (WrongPasswordError, LoginThrottledError) as error:
        return type(error)


def test_hash_password_is_salted_and_normalises_unicode():
    first, second = hash_password("caf\u00e9 au lait"), hash_password("caf\u00e9 au lait")
    assert first != second
    assert first.startswith("scrypt$32768$8$3$")
    assert verify_password("cafe\u0301 au lait", User(password_hash=first))
    assert not verify_password("cafe au lait", User(password_hash=first))


def test_add_user_invalid_name_password_or_duplicate_is_rejected(database):
    for name in ("", "node", "cli:root", "two words", "<b>", "x" * 65):
        with pytest.raises(DatabaseError, match="a user name is"):
            add_user(database, name, PASSWORD, UserRole.VIEWER, "test")
    with pytest.raises(DatabaseError, match="10 to"):
        add_user(database, "bob", "short", UserRole.VIEWER, "test")
    with pytest.raises(DatabaseError, match="exists"):
        add_user(database, "ADA", PASSWORD, UserRole.VIEWER, "test")


def test_log_in_session_is_shared_and_token_is_not_stored(database, logins):
    token = logins.log_in(" ada ", PASSWORD, "192.0.2.1")
    login = LoginService(database, IDLE_TIMEOUT).resume_session(token)
    assert login.user.role == UserRole.ADMIN
    assert token not in repr(vars(login))
    assert logins.resume_session(login.token_sha256) is None
    logins.log_out(login, "192.0.2.1")
    assert logins.resume_session(token) is None


def test_resume_session_idle_expired_or_removed_user_gives_none(database, logins):
    token = logins.log_in("ada", PASSWORD, "")
    backdate_column(database, Login.seen_at, IDLE_TIMEOUT * 0.9)
    logins.resume_session(token)
    assert get_utc_now() - logins.resume_session(token).seen_at < IDLE_TIMEOUT / 2
    backdate_column(database, Login.seen_at, IDLE_TIMEOUT * 1.1)
    assert logins.resume_session(token) is None

    token = logins.log_in("ada", PASSWORD, "")
    backdate_column(database, Login.started_at, authentication.MAX_SESSION_DURATION)
    assert logins.resume_session(token) is None

    token = logins.log_in("ada", PASSWORD, "")
    remove_user(database, "ada", "test")
    add_user(database, "ada", PASSWORD, UserRole.VIEWER, "test")
    assert logins.resume_session(token) is None


@pytest.mark.parametrize("name", ["ada", "nobody"])
def test_log_in_parallel_attempts_are_throttled(logins, name):
    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(lambda n: try_login(logins, name, f"guess {n}"), range(12)))
    assert outcomes.count(WrongPasswordError) == authentication.ATTEMPTS_PER_PAIR
    assert try_login(logins, name, PASSWORD) is LoginThrottledError


def test_log_in_throttle_spares_other_address_and_expires(database, logins):
    for _ in range(authentication.ATTEMPTS_PER_PAIR):
        try_login(logins, "ada", "wrong")
    assert try_login(logins, "ada", PASSWORD, "192.0.2.2") is str
    assert try_login(logins, "ada", PASSWORD) is LoginThrottledError
    backdate_column(database, LoginAttempt.made_at, authentication.THROTTLE_WINDOW)
    assert try_login(logins, "ada", PASSWORD) is str


def test_log_in_attempts_across_names_or_addresses_are_throttled(logins):
    for n in range(authentication.ATTEMPTS_PER_NAME):
        try_login(logins, f"user{n}", "wrong", "192.0.2.200")
        try_login(logins, "ada", "wrong", f"192.0.2.{n}")
    assert try_login(logins, "another", "wrong", "192.0.2.200") is LoginThrottledError
    assert try_login(logins, "ada", PASSWORD, "192.0.2.201") is LoginThrottledError


def test_log_in_unknown_name_is_not_audited(database, logins):
    assert try_login(logins, "my-secret-password", "") is WrongPasswordError
    assert try_login(logins, "nul\0", "") is WrongPasswordError
    with database.read() as session:
        records = session.scalars(select(AuditRecord).filter_by(action="login")).all()
    assert [(record.actor, record.outcome) for record in records] == [("unknown", "failure")] * 2
    assert "secret" not in repr([vars(record) for record in records])
