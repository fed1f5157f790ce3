"""Connections and transactions, the same on SQLite and PostgreSQL.

A write lock serialises all writers. Nearly every write appends to the audit chain, which is
sequential anyway, so this costs little and rules out races in the calling code.
"""

import hashlib
import os
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection as SqliteConnection
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, exc, make_url, text
from sqlalchemy.orm import Session

from db.audit.chain import AuditChain
from db.audit.events import Action, AuditEvent
from db.errors import DatabaseError, DatabaseUnavailableError
from db.migrations import runner
from db.tables import AnalysisInput, Job

IDENTITY_FIELDS = ("patient_id", "issuer", "patient_name", "accession", "study_uid", "series_uid")
"""The fields that identify the patient and series of an audit record."""
_LOCK_TIMEOUT_S = 30
_ACQUIRE_WRITE_LOCK = {
    "sqlite": text("BEGIN IMMEDIATE"),
    # The timeout releases the lock of a host that freezes while it has it.
    "postgresql": text(
        f"SELECT pg_advisory_xact_lock({int.from_bytes(b'dermnode')}),"
        f" set_config('idle_in_transaction_session_timeout', '{_LOCK_TIMEOUT_S - 10}s', true)"
    ),
}


class Transaction(Session):
    """Commits its changes and their audit records together, or neither."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.events: list[AuditEvent] = []

    def after_commit(self, operation: Callable[[], object]) -> None:
        """Call `operation` once this transaction has committed."""
        event.listen(self, "after_commit", lambda _: operation())

    def record_event(
        self, action: Action, subject: Job | AnalysisInput | None = None, **fields: Any
    ) -> None:
        """Add an AuditEvent with `fields`. Patient, study, job and model come from `subject`."""
        if isinstance(subject, Job):
            fields = {"job_id": subject.id, "model_sha256": subject.model_sha256 or ""} | fields
            subject = subject.input
        if subject is not None:
            fields = {name: getattr(subject, name) for name in IDENTITY_FIELDS} | fields
        self.events.append(AuditEvent(action, **fields))


def compute_joint_digest(digests: Iterable[str]) -> str:
    """Return one SHA-256 for a set of files: that of their sorted hex digests, if several."""
    ordered = sorted(digests)
    if len(ordered) <= 1:
        return "".join(ordered)
    return hashlib.sha256("".join(ordered).encode()).hexdigest()


class Database:
    """An engine and its audit chain. Methods raise DatabaseUnavailableError during an outage."""

    def __init__(self, url: str, audit_key_dir: Path) -> None:
        self.engine = _create_engine(url)
        self.chain = AuditChain(audit_key_dir)

    def migrate(self) -> None:
        """Upgrade the schema. Safe in many processes at once, and quick if it is current."""
        with self.read() as session:
            if runner.is_current(session.connection()):
                return
        with self.write() as transaction:
            runner.upgrade(transaction.connection())

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Yield a session for queries, which takes no lock."""
        with _translate_outages(), Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Yield a transaction under the write lock, and commit it unless the block raises."""
        with _translate_outages(), Transaction(self.engine) as transaction:
            transaction.execute(_ACQUIRE_WRITE_LOCK[self.engine.name])
            yield transaction
            events = transaction.events
            head = self.chain.append(transaction, events) if events else None
            transaction.commit()
        if head:
            self.chain.advance_checkpoint(head)

    def record_event(self, action: Action, **fields: Any) -> None:
        """Write an audit record in a transaction of its own."""
        with self.write() as transaction:
            transaction.record_event(action, **fields)

    def has_key(self) -> bool:
        """Return whether a process that starts now can write audit records."""
        with self.read() as session:
            return self.chain.has_key(session.connection())

    def retry_until_available[T](self, operation: Callable[[], T]) -> T:
        """Repeat `operation` until an outage ends. A call that raised may still have committed."""
        while True:
            try:
                return operation()
            except DatabaseUnavailableError:
                time.sleep(1)

    def close(self) -> None:
        """Close all pooled connections."""
        self.engine.dispose()


@contextmanager
def _translate_outages() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError as error:
        raise DatabaseUnavailableError(
            "the database is unavailable: all connections are busy"
        ) from error
    except exc.DBAPIError as error:
        if not (isinstance(error, exc.OperationalError) or error.connection_invalidated):
            raise
        cause = str(error.orig).partition("\n")[0]
        raise DatabaseUnavailableError(f"the database is unavailable: {cause}") from error


def _create_engine(database_url: str) -> Engine:
    try:
        url = make_url(database_url)
    except exc.ArgumentError, ValueError:
        raise DatabaseError(
            "database_url is not a URL such as postgresql://USER@HOST/NAME"
        ) from None
    options: dict[str, Any] = {"hide_parameters": True, "max_overflow": 40}
    if url.get_backend_name() == "sqlite":
        arguments = {"timeout": _LOCK_TIMEOUT_S, "isolation_level": None}
        engine = create_engine(url, connect_args=arguments, **options)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise DatabaseError("database_url must begin with postgresql:// or sqlite://")
    try:
        return create_engine(
            _require_verification(url).set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args={
                "connect_timeout": 5,
                "tcp_user_timeout": _LOCK_TIMEOUT_S * 1000,
                "keepalives_idle": _LOCK_TIMEOUT_S,
                "client_encoding": "utf8",
                "options": f"-c lock_timeout={_LOCK_TIMEOUT_S}s -c jit=off",
            },
            **options,
        )
    except ImportError as error:
        raise DatabaseError("PostgreSQL needs the extra: pip install '.[postgres]'") from error


def _require_verification(url: URL) -> URL:
    """Where TLS is requested, verify the certificate and host name, which libpq would not."""
    mode = url.query.get("sslmode") or os.environ.get("PGSSLMODE")
    ca = url.query.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if not (mode in ("require", "verify-full") or (ca and not mode)):
        return url
    parameters = {"sslmode": "verify-full"}
    if not ca and not Path("~/.postgresql/root.crt").expanduser().exists():
        parameters["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    return url.update_query_dict(parameters)


def _configure_sqlite(connection: SqliteConnection, _: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
