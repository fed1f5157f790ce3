"""Console sessions and login throttling, in SQL so that all console processes share them."""

import hashlib
import secrets
from datetime import datetime, timedelta

from sqlalchemy import JSON, ColumnElement, ForeignKey, and_, delete, func, select, update
from sqlalchemy.orm import Mapped, mapped_column, relationship

from db.audit.events import Action, AuditOutcome
from db.base import Base, get_utc_now
from db.database import Database
from db.errors import DatabaseError
from db.users import UNKNOWN_ACTOR, User, is_valid_user_name, normalise_user_name, verify_password

THROTTLE_WINDOW = timedelta(minutes=15)
ATTEMPTS_PER_PAIR = 5
"""For one name from one address, so that an attacker cannot lock the user out at once."""
ATTEMPTS_PER_NAME = ATTEMPTS_PER_ADDRESS = 25
MAX_SESSION_DURATION = timedelta(hours=12)
_MAX_SAVED_SEARCHES = 20


class WrongPasswordError(DatabaseError):
    """The password is wrong or the user does not exist; the message does not say which."""


class LoginThrottledError(DatabaseError):
    """There were too many attempts, so the password was not checked."""


class Login(Base):
    """A console session."""

    __tablename__ = "logins"

    token_sha256: Mapped[str] = mapped_column(primary_key=True)
    user_name: Mapped[str] = mapped_column(ForeignKey("users.name", ondelete="CASCADE"))
    secret: Mapped[str]
    """The key of the session's signed tokens. It never leaves the server."""
    searches: Mapped[dict[str, dict[str, str]]] = mapped_column(JSON, default=dict)
    """By a random key, which replaces patients' names in the browser's history."""
    started_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    seen_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    reserved_input_id: Mapped[int | None]
    """The input that this session is annotating; see `db.reservations`."""
    reserved_until: Mapped[datetime | None]

    user: Mapped[User] = relationship(lazy="joined")


class LoginAttempt(Base):
    """Inserted before the password is checked, so that parallel attempts are throttled too."""

    __tablename__ = "login_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name_sha256: Mapped[str]
    address: Mapped[str]
    made_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class LoginService:
    """Starts, resumes and ends console sessions."""

    def __init__(self, database: Database, idle_timeout: timedelta) -> None:
        self._database = database
        self._idle_timeout = idle_timeout

    def log_in(self, name: str, password: str, address: str) -> str:
        """Return a new session's token. Raises WrongPasswordError or LoginThrottledError."""
        name = normalise_user_name(name)
        same_name = LoginAttempt.name_sha256 == _hash_text(name)
        same_address = LoginAttempt.address == address
        with self._database.write() as transaction:
            transaction.execute(
                delete(LoginAttempt).where(LoginAttempt.made_at < get_utc_now() - THROTTLE_WINDOW)
            )
            count_attempts = select(func.count(LoginAttempt.id))
            remaining_attempts = min(
                limit - transaction.execute(count_attempts.where(condition)).scalar_one()
                for limit, condition in (
                    (ATTEMPTS_PER_PAIR, same_name & same_address),
                    (ATTEMPTS_PER_NAME, same_name),
                    (ATTEMPTS_PER_ADDRESS, same_address),
                )
            )
            if remaining_attempts <= 0:
                raise LoginThrottledError(
                    f"Too many attempts. Try again in {THROTTLE_WINDOW.seconds // 60} minutes."
                )
            transaction.add(LoginAttempt(name_sha256=_hash_text(name), address=address))
            user = transaction.get(User, name) if is_valid_user_name(name) else None
        if not verify_password(password, user):
            detail = "wrong password" if user else "no such user"
            self._database.record_event(
                Action.LOGIN,
                actor=name if user else UNKNOWN_ACTOR,
                peer=address,
                outcome=AuditOutcome.FAILURE,
                detail=detail
                + ("; further attempts are throttled" if remaining_attempts == 1 else ""),
            )
            raise WrongPasswordError("The name or the password is wrong.")
        token = secrets.token_urlsafe(32)
        with self._database.write() as transaction:
            transaction.execute(delete(LoginAttempt).where(same_name, same_address))
            transaction.execute(delete(Login).where(~self._build_active_condition()))
            transaction.add(
                Login(token_sha256=_hash_text(token), user_name=name, secret=secrets.token_hex(32))
            )
            transaction.record_event(Action.LOGIN, actor=name, peer=address)
        return token

    def resume_session(self, token: str) -> Login | None:
        """Return the active session with this token, and reset its idle timeout."""
        same_token = Login.token_sha256 == _hash_text(token)
        with self._database.read() as session:
            login = session.scalar(select(Login).where(same_token, self._build_active_condition()))
        # Not on every request: scrolling through a stack should not queue for the write lock.
        if login and get_utc_now() - login.seen_at > self._idle_timeout / 30:
            with self._database.write() as transaction:
                transaction.execute(update(Login).where(same_token).values(seen_at=get_utc_now()))
        return login

    def log_out(self, login: Login, address: str) -> None:
        """End the session."""
        with self._database.write() as transaction:
            transaction.execute(delete(Login).where(Login.token_sha256 == login.token_sha256))
            transaction.record_event(Action.LOGOUT, actor=login.user_name, peer=address)

    def save_search(self, login: Login, search: dict[str, str]) -> str:
        """Store `search` in `Login.searches`, and return its key."""
        key = secrets.token_hex(4)
        searches = dict([*login.searches.items(), (key, search)][-_MAX_SAVED_SEARCHES:])
        with self._database.write() as transaction:
            same_token = Login.token_sha256 == login.token_sha256
            transaction.execute(update(Login).where(same_token).values(searches=searches))
        return key

    def _build_active_condition(self) -> ColumnElement[bool]:
        return and_(
            Login.seen_at > get_utc_now() - self._idle_timeout,
            Login.started_at > get_utc_now() - MAX_SESSION_DURATION,
        )


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
