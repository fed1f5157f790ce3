"""The SQLAlchemy names that other packages may use: they pass sessions, and build no queries."""

from sqlalchemy.orm import Session, configure_mappers

__all__ = ["Session", "configure_mappers"]
