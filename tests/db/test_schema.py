from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pkgutil import walk_packages

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

import db
from db.base import Base
from db.database import Database
from db.errors import DatabaseError


@pytest.fixture
def database(database_url, tmp_path):
    database = Database(database_url, tmp_path / "audit")
    yield database
    database.close()


def test_migrate_concurrent_calls_create_declared_schema(database):
    for module in walk_packages(db.__path__, "db."):
        if not module.name.startswith("db.migrations"):
            import_module(module.name)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Database.migrate, [database] * 4))
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_migrate_later_schema_is_rejected(database):
    database.migrate()
    with database.write() as transaction:
        transaction.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(DatabaseError, match="later dermnode"):
        database.migrate()
