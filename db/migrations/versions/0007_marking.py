"""Reservations of stacks by sessions, and marks that survive an unusable flag."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("logins", sa.Column("reserved_input_id", INTEGER))
    op.add_column("logins", sa.Column("reserved_until", sa.DateTime(timezone=True)))
    op.add_column(
        "marks", sa.Column("restorable", sa.Boolean(), nullable=False, server_default=sa.false())
    )
