"""Runs the migrations. Alembic is slow to import, so it is loaded only when one is due."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from db.errors import DatabaseError

MIGRATIONS = Path(__file__).parent


def is_current(connection: Connection) -> bool:
    """Return whether the schema is the latest. Raises DatabaseError if it is newer."""
    if not inspect(connection).has_table("alembic_version"):
        return False
    # Each file is named after its revision, and revisions count up.
    revisions = sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
    revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision not in revisions:
        raise DatabaseError(
            "the database was written by a later dermnode; upgrade this installation"
        )
    return bool(revision == revisions[-1])


def upgrade(connection: Connection) -> None:
    """Apply the outstanding migrations in the transaction of `connection`."""
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "db:migrations")
    command.upgrade(settings, "head")
