"""Typed findings, the clinical context of inputs, and jobs with several models or inputs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# Earlier releases recorded these facts only as text.
_UPDATES = (
    "UPDATE inputs SET needs_backfill = TRUE, is_unsupported = (part = 'ignored')",
    "UPDATE jobs SET was_interrupted = TRUE WHERE shortfall LIKE 'The transfer was interrupted%'",
    """
    UPDATE jobs SET hold_cause = CASE
        WHEN kind IS NULL THEN 'unrouted'
        WHEN reason LIKE '% may not measure patients%' THEN 'unvalidated_model'
        ELSE 'settings' END
    WHERE state = 'held'
    """,
)
_VIEWS = (
    """
    CREATE VIEW view_classifications AS
    SELECT j.id AS job_id, f.number AS finding, j.kind,
           c.key AS classification, c.name, c.value, c.reported,
           (j.newest AND j.state = 'done' AND j.withdrawn_at IS NULL) AS is_current,
           j.revision, j.research, i.phantom, i.patient_id, i.issuer, i.accession,
           i.study_uid, i.series_uid, j.model_label, j.model_sha256, j.finished_at
    FROM classifications c JOIN findings f ON f.id = c.finding_id
         JOIN jobs j ON j.id = f.job_id JOIN inputs i ON i.id = j.input_id
    """,
    """
    CREATE VIEW view_job_models AS
    SELECT id AS job_id, kind, model_label, model_sha256 FROM jobs WHERE model_sha256 IS NOT NULL
    UNION ALL SELECT job_id, analysis, label, sha256 FROM required_models
    """,
    """
    CREATE VIEW view_job_context AS
    SELECT j.id AS job_id, i.study_date, i.study_time, i.patient_age_years, i.patient_sex,
           i.tracking_id, i.tracking_uid, i.body_site, i.laterality
    FROM jobs j JOIN inputs i ON i.id = j.input_id
    """,
)


def upgrade() -> None:
    _add_columns()
    _create_tables()
    for table, column in (
        ("inputs", "needs_backfill"),
        ("results", "path"),
        ("job_inputs", "input_id"),
        ("required_models", "sha256"),
        ("classifications", "finding_id"),
        ("height_maps", "finding_id"),
    ):
        op.create_index(f"ix_{table}_{column}", table, [column])
    for statement in (*_UPDATES, *_VIEWS):
        op.execute(statement)


def _add_columns() -> None:
    op.add_column("inputs", sa.Column("study_date", sa.Date()))
    op.add_column("inputs", sa.Column("study_time", sa.Time()))
    op.add_column("inputs", sa.Column("patient_age_years", INTEGER))
    for name in ("patient_sex", "tracking_id", "tracking_uid", "body_site", "laterality"):
        op.add_column("inputs", sa.Column(name, sa.Text(), nullable=False, server_default=""))
    for table, name in (
        ("inputs", "is_unsupported"),
        ("inputs", "needs_backfill"),
        ("jobs", "was_interrupted"),
    ):
        op.add_column(
            table, sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    op.add_column("jobs", sa.Column("hold_cause", sa.Text()))
    op.add_column("findings", sa.Column("note_codes", sa.JSON(none_as_null=True)))


def _create_tables() -> None:
    op.create_table(
        "job_inputs",
        _build_foreign_key("job_inputs", "job"),
        _build_foreign_key("job_inputs", "input"),
        sa.PrimaryKeyConstraint("job_id", "input_id", name="pk_job_inputs"),
    )
    op.create_table(
        "required_models",
        _build_foreign_key("required_models", "job"),
        *_build_text_columns("analysis", "sha256", "label"),
        sa.PrimaryKeyConstraint("job_id", "analysis", name="pk_required_models"),
    )
    op.create_table(
        "classifications",
        sa.Column("id", INTEGER, nullable=False),
        _build_foreign_key("classifications", "finding"),
        *_build_text_columns("key", "name", "value"),
        sa.Column("reported", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_classifications"),
    )
    op.create_table(
        "height_maps",
        sa.Column("id", INTEGER, nullable=False),
        _build_foreign_key("height_maps", "finding"),
        *_build_text_columns("key", "name"),
        sa.Column("rows", INTEGER, nullable=False),
        sa.Column("columns", INTEGER, nullable=False),
        sa.Column("depths_um", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_height_maps"),
    )


def _build_foreign_key(table: str, entity: str) -> sa.Column[int]:
    target = sa.ForeignKey(f"{entity}s.id", name=f"fk_{table}_{entity}_id")
    return sa.Column(f"{entity}_id", INTEGER, target, nullable=False)


def _build_text_columns(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]
