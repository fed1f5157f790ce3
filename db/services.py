"""The `serve` processes that use this database: their roles, routing and heartbeats."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import JSON, Double, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from db.base import Base, get_utc_now


class Service(Base):
    """One `serve` process. The row outlives it, until the next one starts."""

    __tablename__ = "services"

    id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    roles: Mapped[list[str]] = mapped_column(JSON)
    """Roles whose processes are ready."""
    routing: Mapped[dict[str, Any]] = mapped_column(JSON)
    """The settings `destinations`, `rules` and `senders`, without secrets."""
    lease_s: Mapped[float] = mapped_column(Double)
    heartbeat_at: Mapped[datetime]
    stopped: Mapped[bool]

    @property
    def is_expired(self) -> bool:
        """Whether its last heartbeat is older than its lease."""
        return get_utc_now() > self.heartbeat_at + timedelta(seconds=self.lease_s)


def list_services(session: Session) -> Sequence[Service]:
    """Return all rows, the latest heartbeat first."""
    return session.scalars(select(Service).order_by(Service.heartbeat_at.desc())).all()
