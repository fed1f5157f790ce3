"""The purpose of forwarded originals, and the jobs whose results are to be rejected."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

# An unsent original takes the purpose of the results in its shipment, or else that of its input's
# jobs. Where those disagree or there are none, it stays NULL.
_INFER_PURPOSE = """
    UPDATE deliveries SET research = COALESCE(
        (SELECT CASE WHEN COUNT(DISTINCT j.research) = 1
                THEN MIN(CAST(j.research AS INTEGER)) = 1 END
         FROM deliveries d JOIN jobs j ON j.id = d.job_id
         WHERE d.shipment_id = deliveries.shipment_id),
        (SELECT CASE WHEN COUNT(DISTINCT j.research) = 1
                THEN MIN(CAST(j.research AS INTEGER)) = 1 END
         FROM shipments s JOIN jobs j ON j.input_id = s.input_id
         WHERE s.id = deliveries.shipment_id))
    WHERE job_id IS NULL AND state IN ('pending', 'parked')
"""


def upgrade() -> None:
    op.add_column("deliveries", sa.Column("research", sa.Boolean()))
    op.execute(_INFER_PURPOSE)
    op.add_column(
        "jobs", sa.Column("rejection_due", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index("ix_jobs_rejection_due", "jobs", ["rejection_due"])
