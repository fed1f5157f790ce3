"""Run by Alembic, inside the transaction that `db.migrations.runner.upgrade` was given."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
