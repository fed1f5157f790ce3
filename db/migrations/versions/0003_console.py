"""The console's users, sessions and marks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_users"),
    )
    op.create_table(
        "logins",
        sa.Column("token_sha256", sa.Text(), nullable=False),
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("searches", sa.JSON(), nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("seen_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("token_sha256", name="pk_logins"),
        sa.ForeignKeyConstraint(
            ["user_name"], ["users.name"], name="fk_logins_user_name", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "login_attempts",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("name_sha256", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("made_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_login_attempts"),
    )
    op.create_table(
        "marks",
        sa.Column("input_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("images", INTEGER, nullable=False),
        sa.Column("stacks", INTEGER, nullable=False),
        sa.Column("unusable", sa.Boolean(), nullable=False),
        sa.Column("surface", INTEGER),
        sa.Column("ve_start", INTEGER),
        sa.Column("dej_start", INTEGER),
        sa.Column("pd_start", INTEGER),
        sa.Column("marked_by", sa.Text(), nullable=False),
        sa.Column("marked_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("input_id", "number", name="pk_marks"),
        sa.ForeignKeyConstraint(
            ["input_id"], ["inputs.id"], name="fk_marks_input_id", ondelete="CASCADE"
        ),
    )
