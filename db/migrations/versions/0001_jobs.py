"""Inputs, jobs, results and deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "associations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("open_until", TIME, nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_associations"),
    )
    op.create_table(
        "fetches",
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("requested_at", TIME, nullable=False),
        sa.Column("completed_at", TIME),
        sa.PrimaryKeyConstraint("series_uid", name="pk_fetches"),
    )
    op.create_table(
        "inputs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("patient_details", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("modality", sa.Text(), nullable=False),
        sa.Column("manufacturer", sa.Text(), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("phantom", sa.Boolean(), nullable=False),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("called_ae_title", sa.Text(), nullable=False),
        sa.Column("declared_kind", sa.Text()),
        sa.Column("ignored", sa.Text(), nullable=False),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.Column("removed_at", TIME),
        sa.PrimaryKeyConstraint("id", name="pk_inputs"),
        sa.UniqueConstraint(
            "series_uid",
            "part",
            "study_uid",
            "patient_id",
            "issuer",
            name="uq_inputs_series_uid_part_study_uid_patient_id_issuer",
        ),
    )
    op.create_index("ix_inputs_accession", "inputs", ["accession"])
    op.create_index("ix_inputs_patient_id", "inputs", ["patient_id"])
    op.create_index("ix_inputs_patient_name", "inputs", ["patient_name"])
    op.create_index("ix_inputs_removed_at_received_at", "inputs", ["removed_at", "received_at"])
    op.create_index("ix_inputs_study_uid", "inputs", ["study_uid"])
    op.create_table(
        "instances",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("input_id", INTEGER, nullable=False),
        sa.Column("association_id", sa.Text(), nullable=False),
        sa.Column("sop_uid", sa.Text(), nullable=False),
        sa.Column("sop_class_uid", sa.Text(), nullable=False),
        sa.Column("transfer_syntax", sa.Text(), nullable=False),
        sa.Column("patient_details", sa.Text(), nullable=False),
        sa.Column("acquisition", sa.Text(), nullable=False),
        sa.Column("declared_count", INTEGER),
        sa.Column("path", sa.Text()),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("replaced", sa.Boolean(), nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["association_id"], ["associations.id"], name="fk_instances_association_id"
        ),
        sa.ForeignKeyConstraint(["input_id"], ["inputs.id"], name="fk_instances_input_id"),
        sa.PrimaryKeyConstraint("id", name="pk_instances"),
    )
    op.create_index("ix_instances_input_id", "instances", ["input_id"])
    op.create_index("ix_instances_path", "instances", ["path"])
    op.create_index("ix_instances_sop_uid", "instances", ["sop_uid"])
    op.create_table(
        "jobs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("input_id", INTEGER, nullable=False),
        sa.Column("research", sa.Boolean(), nullable=False),
        sa.Column("revision", INTEGER, nullable=False),
        sa.Column("newest", sa.Boolean(), nullable=False),
        sa.Column("kind", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("shortfall", sa.Text(), nullable=False),
        sa.Column("priority", INTEGER, nullable=False),
        sa.Column("tried_under", sa.Text(), nullable=False),
        sa.Column("attempts", INTEGER, nullable=False),
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("rung_at", TIME),
        sa.Column("owner", sa.Text()),
        sa.Column("folder", sa.Text()),
        sa.Column("model_sha256", sa.Text()),
        sa.Column("model_label", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("queued_at", TIME),
        sa.Column("started_at", TIME),
        sa.Column("finished_at", TIME),
        sa.Column("delivered_at", TIME),
        sa.Column("withdrawn_at", TIME),
        sa.ForeignKeyConstraint(["input_id"], ["inputs.id"], name="fk_jobs_input_id"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("ix_jobs_created_at", "jobs", ["created_at"])
    op.create_index("ix_jobs_folder", "jobs", ["folder"])
    op.create_index("ix_jobs_input_id", "jobs", ["input_id"])
    op.create_index("ix_jobs_model_sha256", "jobs", ["model_sha256"])
    op.create_index("ix_jobs_queue", "jobs", ["state", "kind", "priority", "id"])
    op.create_index("ix_jobs_rung_at", "jobs", ["rung_at"])
    op.create_index("ix_jobs_state_due_at", "jobs", ["state", "due_at"])
    op.create_index("ix_jobs_state_tried_under", "jobs", ["state", "tried_under"])
    op.create_table(
        "shipments",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("input_id", INTEGER, nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("priority", INTEGER, nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("rung_at", TIME),
        sa.Column("owner", sa.Text()),
        sa.Column("attempt", sa.Text()),
        sa.Column("lease_until", TIME),
        sa.Column("failures", INTEGER, nullable=False),
        sa.Column("failing_since", TIME),
        sa.ForeignKeyConstraint(["input_id"], ["inputs.id"], name="fk_shipments_input_id"),
        sa.PrimaryKeyConstraint("id", name="pk_shipments"),
        sa.UniqueConstraint("input_id", "destination", name="uq_shipments_input_id_destination"),
    )
    op.create_index(
        "ix_shipments_destination_priority_due_at",
        "shipments",
        ["destination", "priority", "due_at"],
    )
    op.create_index("ix_shipments_failing_since", "shipments", ["failing_since"])
    op.create_index("ix_shipments_lease_until", "shipments", ["lease_until"])
    op.create_index("ix_shipments_rung_at", "shipments", ["rung_at"])
    op.create_table(
        "findings",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("notes", sa.JSON(), nullable=False),
        sa.Column("sections", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_findings_job_id"),
        sa.PrimaryKeyConstraint("id", name="pk_findings"),
    )
    op.create_index("ix_findings_job_id", "findings", ["job_id"])
    op.create_table(
        "results",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text()),
        sa.Column("sop_uid", sa.Text(), nullable=False),
        sa.Column("sop_class_uid", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("transfer_syntax", sa.Text(), nullable=False),
        sa.Column("path", sa.Text()),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_results_job_id"),
        sa.PrimaryKeyConstraint("id", name="pk_results"),
    )
    op.create_index("ix_results_job_id", "results", ["job_id"])
    op.create_table(
        "deliveries",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("shipment_id", INTEGER, nullable=False),
        sa.Column("job_id", INTEGER),
        sa.Column("result_id", INTEGER),
        sa.Column("instance_id", INTEGER),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("exposed", sa.Boolean(), nullable=False),
        sa.Column("commitment_uid", sa.Text()),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("sent_at", TIME),
        sa.ForeignKeyConstraint(
            ["instance_id"], ["instances.id"], name="fk_deliveries_instance_id"
        ),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_deliveries_job_id"),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name="fk_deliveries_result_id"),
        sa.ForeignKeyConstraint(
            ["shipment_id"], ["shipments.id"], name="fk_deliveries_shipment_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("ix_deliveries_commitment_uid", "deliveries", ["commitment_uid"])
    op.create_index("ix_deliveries_job_id", "deliveries", ["job_id"])
    op.create_index("ix_deliveries_shipment_id", "deliveries", ["shipment_id"])
    op.create_index("ix_deliveries_state", "deliveries", ["state"])
    op.create_table(
        "measurements",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("finding_id", INTEGER, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("low", sa.Double()),
        sa.Column("high", sa.Double()),
        sa.Column("remark", sa.Text(), nullable=False),
        sa.Column("reported", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["finding_id"], ["findings.id"], name="fk_measurements_finding_id"),
        sa.PrimaryKeyConstraint("id", name="pk_measurements"),
    )
    op.create_index("ix_measurements_finding_id", "measurements", ["finding_id"])
