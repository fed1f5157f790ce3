"""Depths from the first section get their own keys; `*_depth_um` is from the skin surface."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute(
        """
        UPDATE measurements SET key = replace(key, '_depth_um', '_depth_from_first_section_um')
        WHERE key IN ('ve_depth_um', 'dej_depth_um', 'pd_depth_um')
          AND name LIKE '% depth from first section'
        """
    )
