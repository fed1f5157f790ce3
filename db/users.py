"""The console's users and their password hashes."""

import hashlib
import hmac
import re
import secrets
import unicodedata
from datetime import datetime
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Mapped, Session, mapped_column

from db.audit.events import NODE_ACTOR, Action
from db.base import Base, get_utc_now
from db.database import Database
from db.errors import DatabaseError

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 10, 1000
UNKNOWN_ACTOR = "unknown"
"""The actor of a login with an unknown name, which is not recorded as it may be a password."""
_SCRYPT_COST = (2**15, 8, 3)


class UserRole(StrEnum):
    """What a user may do in the console."""

    VIEWER = "viewer"
    ADMIN = "admin"


class User(Base):
    """A console user."""

    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


def normalise_user_name(name: str) -> str:
    """Return `name` as it is stored: trimmed and in lower case."""
    return name.strip().lower()


def is_valid_user_name(name: str) -> bool:
    """Return whether `name` is well formed, and cannot be mistaken for another audit actor."""
    return bool(re.fullmatch(r"\w[\w.@-]{0,63}", name)) and name not in (NODE_ACTOR, UNKNOWN_ACTOR)


def add_user(database: Database, name: str, password: str, role: UserRole, actor: str) -> None:
    """Add and audit a user. Raises DatabaseError for an invalid or existing name or password."""
    name = normalise_user_name(name)
    if not is_valid_user_name(name):
        raise DatabaseError(
            "a user name is up to 64 letters, digits, dots, hyphens, underscores or @, "
            f"and is neither {NODE_ACTOR!r} nor {UNKNOWN_ACTOR!r}"
        )
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise DatabaseError(
            f"a password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters"
        )
    user = User(name=name, role=UserRole(role), password_hash=hash_password(password))
    with database.write() as transaction:
        if transaction.get(User, name):
            raise DatabaseError(f"the user {name} exists; remove it first to set a new password")
        transaction.add(user)
        transaction.record_event(Action.ADD_USER, actor=actor, detail=f"{name} as {role}")


def remove_user(database: Database, name: str, actor: str) -> None:
    """Remove a user and end their sessions. Raises DatabaseError if there is no such user."""
    with database.write() as transaction:
        user = transaction.get(User, normalise_user_name(name))
        if user is None:
            raise DatabaseError(f"there is no user {name!r}; see `dermnode users list`")
        transaction.delete(user)
        transaction.record_event(Action.REMOVE_USER, actor=actor, detail=user.name)


def list_users(session: Session) -> list[User]:
    """Return all users, by name."""
    return list(session.scalars(select(User).order_by(User.name)))


def hash_password(password: str) -> str:
    """Return a salted scrypt hash that includes its parameters."""
    return _compute_scrypt_hash(password, secrets.token_hex(16), *_SCRYPT_COST)


def verify_password(password: str, user: User | None) -> bool:
    """Return whether `password` is the user's. Takes equally long if `user` is None."""
    if user is None:
        hash_password(password)
        return False
    _, n, r, p, salt, _ = user.password_hash.split("$")
    return hmac.compare_digest(
        _compute_scrypt_hash(password, salt, int(n), int(r), int(p)), user.password_hash
    )


def _compute_scrypt_hash(password: str, salt: str, n: int, r: int, p: int) -> str:
    secret = unicodedata.normalize("NFKC", password).encode()
    key = hashlib.scrypt(secret, salt=salt.encode(), n=n, r=r, p=p, maxmem=256 * n * r, dklen=32)
    return f"scrypt${n}${r}${p}${salt}${key.hex()}"
