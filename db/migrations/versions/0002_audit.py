"""The audit trail, its guards, and the views for administrators' own SQL."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
TIME = sa.DateTime(timezone=True)
REFUSAL = "'the audit trail is append-only'"

GUARDS = {
    "sqlite": [
        f"CREATE TRIGGER audit_records_no_{name} BEFORE {change}"
        f" BEGIN SELECT RAISE(ABORT, {REFUSAL}); END"
        for name, change in {
            "update": "UPDATE ON audit_records",
            "delete": "DELETE ON audit_records",
            # INSERT OR REPLACE deletes a row without firing the trigger on DELETE.
            "replace": "INSERT ON audit_records WHEN NEW.id IN (SELECT id FROM audit_records)",
        }.items()
    ],
    "postgresql": [
        "CREATE FUNCTION audit_records_refuse() RETURNS trigger LANGUAGE plpgsql"
        f" AS $$ BEGIN RAISE EXCEPTION {REFUSAL}; END $$",
        "CREATE TRIGGER audit_records_append_only BEFORE UPDATE OR DELETE OR TRUNCATE"
        " ON audit_records FOR EACH STATEMENT EXECUTE FUNCTION audit_records_refuse()",
        "ALTER TABLE audit_records ENABLE ALWAYS TRIGGER audit_records_append_only",
    ],
}
DAY = {
    "sqlite": "substr({}, 1, 10)",
    "postgresql": "to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD')",
}
SECONDS = {
    "sqlite": "round((julianday({1}) - julianday({0})) * 86400, 3)",
    "postgresql": "round(extract(epoch FROM {1} - {0})::numeric, 3)",
}


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    _create_tables()
    for statement in (*GUARDS[dialect], *_views(dialect)):
        op.execute(statement)


def _create_tables() -> None:
    op.create_table(
        "audit_records",
        sa.Column("id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("time", TIME, nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("peer", sa.Text(), nullable=False),
        sa.Column("peer_name", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("job_id", INTEGER),
        sa.Column("model_sha256", sa.Text(), nullable=False),
        sa.Column("input_sha256", sa.Text(), nullable=False),
        sa.Column("result_sha256", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("previous_mac", sa.Text(), nullable=False),
        sa.Column("mac", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_records"),
    )
    op.create_index("ix_audit_records_time", "audit_records", ["time"])
    for name in ("patient_id", "accession", "study_uid", "job_id"):
        op.create_index(f"ix_audit_records_{name}_time", "audit_records", [name, "time"])
    broad = ("model_sha256", "peer_name", "actor", "action", "outcome")
    for name in (*broad, "peer"):
        others = [other for other in broad if other != name]
        op.create_index(f"ix_audit_records_{name}_time", "audit_records", [name, "time", *others])
    op.create_table(
        "audit_forwarding",
        sa.Column("id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("sent_through", INTEGER, nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("lease_until", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_forwarding"),
    )


def _views(dialect: str) -> list[str]:
    day, seconds = DAY[dialect].format, SECONDS[dialect].format
    return [
        f"""
        CREATE VIEW view_events AS
        SELECT e.id AS event_id, e.time AS event_time, {day("e.time")} AS event_day,
               action, outcome, actor, peer, patient_id, issuer, patient_name, accession,
               study_uid, series_uid, job_id, model_sha256, input_sha256, result_sha256, detail
        FROM audit_records e
        """,
        f"""
        CREATE VIEW view_jobs AS
        SELECT j.id AS job_id, j.kind, j.state, j.reason, j.revision, j.newest, j.research,
               i.phantom, i.patient_id, i.issuer, i.patient_name, i.accession, i.study_uid,
               i.series_uid, i.sender, j.model_label, j.model_sha256,
               {day("j.created_at")} AS created_day, j.created_at, j.queued_at, j.finished_at,
               j.delivered_at, j.withdrawn_at, i.removed_at,
               {seconds("j.started_at", "j.finished_at")} AS analysis_s,
               {seconds("j.queued_at", "j.delivered_at")} AS turnaround_s,
               (SELECT count(*) FROM deliveries d WHERE d.job_id = j.id AND d.state = 'pending')
                   AS pending_objects,
               (SELECT count(*) FROM deliveries d WHERE d.job_id = j.id AND d.state = 'parked')
                   AS parked_objects
        FROM jobs j JOIN inputs i ON i.id = j.input_id
        """,
        """
        CREATE VIEW view_measurements AS
        SELECT j.id AS job_id, f.number AS finding, j.kind,
               m.key AS measurement, m.name, m.value, m.unit, m.low, m.high, m.remark, m.reported,
               (j.newest AND j.state = 'done' AND j.withdrawn_at IS NULL) AS is_current,
               j.revision, j.research, i.phantom, i.patient_id, i.issuer, i.accession,
               i.study_uid, i.series_uid, j.model_label, j.model_sha256, j.finished_at
        FROM measurements m JOIN findings f ON f.id = m.finding_id
             JOIN jobs j ON j.id = f.job_id JOIN inputs i ON i.id = j.input_id
        """,
    ]
