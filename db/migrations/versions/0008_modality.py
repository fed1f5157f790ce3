"""An input declares its imaging modality, not an analysis."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("ALTER TABLE inputs RENAME COLUMN declared_kind TO declared_modality")
    op.execute(
        "UPDATE inputs SET declared_modality = CASE declared_modality"
        " WHEN 'strata' THEN 'rcm' WHEN 'vessels' THEN 'dermoscopy' END"
    )
