"""The tables of inputs, jobs, findings, results and deliveries.

Paths are relative to the data directory.
"""

from collections.abc import Mapping
from datetime import date, datetime, time
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, Column, Double, ForeignKey, Index, Table, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from db.base import Base, get_utc_now
from db.job_key import JobKey, Purpose

LIVE_PRIORITY, FETCHED_PRIORITY = 0, 1
"""Priorities: the lower goes first."""
UNSUPPORTED_PART = "ignored"
"""Keeps the unsupported instances of a series apart from its sections in the unique key."""


class JobState(StrEnum):
    """The state of a job; `db.jobs.TRANSITIONS` lists the allowed changes."""

    COLLECTING = "collecting"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    DECLINED = "declined"
    HELD = "held"
    FAILED = "failed"
    SUPERSEDED = "superseded"


class HoldCause(StrEnum):
    """Why a job is held. Programs test this; `Job.reason` explains it to the administrator."""

    UNROUTED = "unrouted"
    MISSING_MODEL = "missing_model"
    UNVALIDATED_MODEL = "unvalidated_model"
    INVALID_BUNDLE = "invalid_bundle"
    SETTINGS = "settings"
    """The settings must supply a value that the headers lack, such as the pixel spacing."""


class DeliveryState(StrEnum):
    """The state of one object for one destination."""

    PENDING = "pending"
    SENT = "sent"
    PARKED = "parked"
    SUPERSEDED = "superseded"


class AnalysisInput(Base):
    """What is analysed together: the sections of a series, or one instance that stands alone."""

    __tablename__ = "inputs"
    __table_args__ = (
        UniqueConstraint("series_uid", "part", "study_uid", "patient_id", "issuer"),
        Index(None, "removed_at", "received_at"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str]
    part: Mapped[str]
    """Distinguishes the inputs of a series: the UID of a photograph or a multi-frame stack,
    `UNSUPPORTED_PART`, or empty for single-frame sections."""
    is_unsupported: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Its instances are of a type that no routing can make analysable."""
    patient_name: Mapped[str] = mapped_column(index=True)
    patient_details: Mapped[str]
    """Name, birth date and sex of the latest instance in one string, to detect a correction."""
    accession: Mapped[str] = mapped_column(index=True)
    modality: Mapped[str]
    """The DICOM attribute Modality (0008,0060), not an ImagingModality."""
    manufacturer: Mapped[str]
    model_name: Mapped[str]
    description: Mapped[str]
    phantom: Mapped[bool]
    sender: Mapped[str]
    """AET@ADDRESS."""
    called_ae_title: Mapped[str]
    declared_modality: Mapped[str | None]
    """The ImagingModality that the images' own SOP class or Modality attribute declares."""
    ignore_reason: Mapped[str] = mapped_column("ignored", default="")
    """Why nothing is analysed, if that is so."""
    retain_for_training: Mapped[bool] = mapped_column("kept", default=False)
    """Exempts it from retention."""
    received_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    """Of the latest image."""
    removed_at: Mapped[datetime | None]

    # The clinical context; see `dicom_node.io.clinical_context.ClinicalContext`.
    study_date: Mapped[date | None]
    study_time: Mapped[time | None]
    patient_age_years: Mapped[int | None]
    patient_sex: Mapped[str] = mapped_column(server_default="", default="")
    tracking_id: Mapped[str] = mapped_column(server_default="", default="")
    tracking_uid: Mapped[str] = mapped_column(server_default="", default="")
    body_site: Mapped[str] = mapped_column(server_default="", default="")
    laterality: Mapped[str] = mapped_column(server_default="", default="")
    needs_backfill: Mapped[bool] = mapped_column(default=False, server_default=false(), index=True)
    """An earlier release received it, and its clinical context is yet to be read from its files."""

    instances: Mapped[list[Instance]] = relationship(order_by="Instance.id", viewonly=True)
    jobs: Mapped[list[Job]] = relationship(order_by="Job.id", viewonly=True)
    delivery_batches: Mapped[list[DeliveryBatch]] = relationship(
        order_by="DeliveryBatch.id", viewonly=True
    )

    @property
    def images(self) -> list[Instance]:
        """The instances that have not been replaced, oldest first."""
        return [instance for instance in self.instances if not instance.replaced]

    def set_context(self, values: Mapping[str, object]) -> None:
        """Set the columns of the clinical context from `values`, by name."""
        for name, value in values.items():
            if getattr(self, name) != value:  # setting the same value would still cost time
                setattr(self, name, value)


class Association(Base):
    """A DICOM association on which instances arrived."""

    __tablename__ = "associations"

    id: Mapped[str] = mapped_column(primary_key=True)
    open_until: Mapped[datetime]
    """When it ended. While it is open, its receiver keeps this in the future."""
    released: Mapped[bool] = mapped_column(default=False)
    """False after an abort, a lost connection, or an instance refused for lack of resources."""


class Instance(Base):
    """A received DICOM instance."""

    __tablename__ = "instances"

    id: Mapped[int] = mapped_column(primary_key=True)
    input_id: Mapped[int] = mapped_column(ForeignKey("inputs.id"), index=True)
    association_id: Mapped[str] = mapped_column(ForeignKey("associations.id"))
    sop_uid: Mapped[str] = mapped_column(index=True)
    sop_class_uid: Mapped[str]
    transfer_syntax: Mapped[str]
    patient_details: Mapped[str]
    acquisition: Mapped[str]
    """Acquisition UID or Number, which distinguishes the stacks of one series."""
    declared_count: Mapped[int | None]
    """Images in Acquisition (0020,1002)."""
    path: Mapped[str | None] = mapped_column(index=True)
    """None once the file has been removed."""
    sha256: Mapped[str]
    size: Mapped[int]
    replaced: Mapped[bool] = mapped_column(default=False)
    """By a later copy with corrected patient details."""
    received_at: Mapped[datetime] = mapped_column(default=get_utc_now)

    input: Mapped[AnalysisInput] = relationship()


_JOB_INPUTS = Table(
    "job_inputs",
    Base.metadata,
    Column("job_id", ForeignKey("jobs.id"), primary_key=True),
    Column("input_id", ForeignKey("inputs.id"), primary_key=True, index=True),
)


class Job(Base):
    """One revision of one analysis of an input, for one purpose."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("ix_jobs_queue", "state", "kind", "priority", "id"),
        Index(None, "state", "due_at"),
        Index(None, "state", "tried_under"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    input_id: Mapped[int] = mapped_column(ForeignKey("inputs.id"), index=True)
    research: Mapped[bool]
    revision: Mapped[int]
    newest: Mapped[bool] = mapped_column(default=True)
    """Whether it is the latest revision with its `key`."""
    kind: Mapped[str | None]
    """The name of its analysis, or None while the modality of the input is unknown."""
    state: Mapped[str] = mapped_column(default=JobState.COLLECTING)
    reason: Mapped[str] = mapped_column(default="")
    hold_cause: Mapped[str | None]
    """A HoldCause while it is held."""
    incomplete_reason: Mapped[str] = mapped_column("shortfall", default="")
    """Why the input is incomplete and must be declined, or empty."""
    was_interrupted: Mapped[bool] = mapped_column(default=False, server_default=false())
    """The input counts as incomplete because an association ended abnormally."""
    priority: Mapped[int] = mapped_column(default=LIVE_PRIORITY)
    config_digest: Mapped[str] = mapped_column("tried_under")
    """A digest of rules and models. A held job runs again when that changes."""
    attempts: Mapped[int] = mapped_column(default=0)
    """The number of failed attempts."""
    due_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    """The next completion check if collecting, the earliest start if queued, or the lease's end."""
    published_at: Mapped[datetime | None] = mapped_column("rung_at", index=True)
    """When the outstanding message for it was published."""
    owner: Mapped[str | None]
    """HOSTNAME:PID of the process that has the lease."""
    directory: Mapped[str | None] = mapped_column("folder", index=True)
    """The output directory of the current attempt, which also identifies that attempt."""
    model_sha256: Mapped[str | None] = mapped_column(index=True)
    model_label: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now, index=True)
    queued_at: Mapped[datetime | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    delivered_at: Mapped[datetime | None]
    """When the last of its objects reached the last of its destinations."""
    withdrawn_at: Mapped[datetime | None]
    rejection_due: Mapped[bool] = mapped_column(default=False, server_default=false(), index=True)
    """It was withdrawn or replaced, and rejection notes may remain to be written."""

    input: Mapped[AnalysisInput] = relationship()
    extra_inputs: Mapped[list[AnalysisInput]] = relationship(
        secondary=_JOB_INPUTS, order_by=AnalysisInput.id
    )
    """Inputs that it reads besides `input`, such as an earlier visit. Results belong to `input`."""
    required_models: Mapped[list[RequiredModel]] = relationship(order_by="RequiredModel.analysis")
    findings: Mapped[list[FindingRow]] = relationship(order_by="FindingRow.number")
    results: Mapped[list[ResultInstance]] = relationship(order_by="ResultInstance.id")
    deliveries: Mapped[list[Delivery]] = relationship(order_by="Delivery.id", viewonly=True)

    @property
    def purpose(self) -> Purpose:
        """Whom its results are for."""
        return Purpose.from_flag(self.research)

    @property
    def key(self) -> JobKey:
        """What it shares with the other revisions of its input."""
        return JobKey(self.kind, self.purpose)

    @property
    def model_labels(self) -> list[str]:
        """The labels of all models that ran, that of its own analysis first."""
        labels = [self.model_label, *(model.label for model in self.required_models)]
        return [label for label in labels if label]

    @property
    def status(self) -> str:
        """The state as shown to users. A withdrawn job is stored as superseded."""
        return "withdrawn" if self.withdrawn_at else self.state

    @property
    def is_current(self) -> bool:
        """Whether it is neither withdrawn nor replaced."""
        return self.newest and self.state != JobState.SUPERSEDED


class RequiredModel(Base):
    """The model of a required analysis that ran in a job, besides `Job.model_sha256`."""

    __tablename__ = "required_models"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    analysis: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(index=True)
    label: Mapped[str]


class FindingRow(Base):
    """The findings for one stack or photograph of a job."""

    __tablename__ = "findings"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    number: Mapped[int]
    """Counts the stacks or photographs of the job from 1."""
    notes: Mapped[list[str]] = mapped_column(JSON)
    note_codes: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The code of each of `notes`, or None if an earlier release wrote them."""
    sections: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """Of a stack: the depths' `origin`, and lists of `depths_um`, `labels` and `probabilities`."""

    measurements: Mapped[list[MeasurementRow]] = relationship(order_by="MeasurementRow.id")
    classifications: Mapped[list[ClassificationRow]] = relationship(order_by="ClassificationRow.id")
    height_maps: Mapped[list[HeightMapRow]] = relationship(order_by="HeightMapRow.id")


class MeasurementRow(Base):
    """A stored `models.measurement.Measurement`."""

    __tablename__ = "measurements"

    id: Mapped[int] = mapped_column(primary_key=True)
    finding_id: Mapped[int] = mapped_column(ForeignKey("findings.id"), index=True)
    key: Mapped[str]
    name: Mapped[str]
    value: Mapped[float | None] = mapped_column(Double)
    unit: Mapped[str]
    low: Mapped[float | None] = mapped_column(Double)
    high: Mapped[float | None] = mapped_column(Double)
    remark: Mapped[str]
    reported: Mapped[bool]


class ClassificationRow(Base):
    """A stored `models.findings.Classification`."""

    __tablename__ = "classifications"

    id: Mapped[int] = mapped_column(primary_key=True)
    finding_id: Mapped[int] = mapped_column(ForeignKey("findings.id"), index=True)
    key: Mapped[str]
    name: Mapped[str]
    value: Mapped[str]
    reported: Mapped[bool]


class HeightMapRow(Base):
    """A stored `models.findings.HeightMap`."""

    __tablename__ = "height_maps"

    id: Mapped[int] = mapped_column(primary_key=True)
    finding_id: Mapped[int] = mapped_column(ForeignKey("findings.id"), index=True)
    key: Mapped[str]
    name: Mapped[str]
    rows: Mapped[int]
    columns: Mapped[int]
    depths_um: Mapped[bytes] = mapped_column(deferred=True)
    """Little-endian float32 in row-major order, NaN where not measured."""


class ResultInstance(Base):
    """A DICOM object that a job wrote."""

    __tablename__ = "results"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    number: Mapped[int]
    """That of its finding, or 0 for a decline notice or a rejection note."""
    role: Mapped[str]
    """Its ObjectType, such as "seg"."""
    reference: Mapped[str | None]
    """Its ReferenceTarget: which images it references, if that depends on the destination."""
    sop_uid: Mapped[str]
    sop_class_uid: Mapped[str]
    series_uid: Mapped[str]
    transfer_syntax: Mapped[str]
    path: Mapped[str | None] = mapped_column(index=True)
    """None once the file has been removed."""
    sha256: Mapped[str]


class DeliveryBatch(Base):
    """The deliveries of one input to one destination, which one task at a time sends in order."""

    __tablename__ = "shipments"
    __table_args__ = (
        UniqueConstraint("input_id", "destination"),
        Index(None, "destination", "priority", "due_at"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    input_id: Mapped[int] = mapped_column(ForeignKey("inputs.id"))
    destination: Mapped[str]
    priority: Mapped[int] = mapped_column(default=LIVE_PRIORITY)
    due_at: Mapped[datetime | None]
    """None while nothing is pending."""
    published_at: Mapped[datetime | None] = mapped_column("rung_at", index=True)
    owner: Mapped[str | None]
    """HOSTNAME:PID of the process that has the lease."""
    attempt: Mapped[str | None]
    """A random token that identifies the running delivery attempt."""
    lease_until: Mapped[datetime | None] = mapped_column(index=True)
    failures: Mapped[int] = mapped_column(default=0)
    failing_since: Mapped[datetime | None] = mapped_column(index=True)

    input: Mapped[AnalysisInput] = relationship()
    deliveries: Mapped[list[Delivery]] = relationship(order_by="Delivery.id", viewonly=True)


class Delivery(Base):
    """One object for one destination: a result, or a device's original."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    batch_id: Mapped[int] = mapped_column("shipment_id", ForeignKey("shipments.id"), index=True)
    job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"))
    instance_id: Mapped[int | None] = mapped_column(ForeignKey("instances.id"))
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING, index=True)
    reason: Mapped[str] = mapped_column(default="")
    possibly_delivered: Mapped[bool] = mapped_column("exposed", default=False)
    """The destination has it, or may have it."""
    research: Mapped[bool | None]
    """Of an original: the purpose that its destination had when it was queued, if recorded."""
    commitment_uid: Mapped[str | None] = mapped_column(index=True)
    """The storage commitment that it waits for."""
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    sent_at: Mapped[datetime | None]

    batch: Mapped[DeliveryBatch] = relationship()
    job: Mapped[Job | None] = relationship()
    result: Mapped[ResultInstance | None] = relationship()
    instance: Mapped[Instance | None] = relationship()

    @property
    def file(self) -> ResultInstance | Instance:
        """The row of the file to send."""
        file = self.result or self.instance
        assert file is not None
        return file

    @property
    def role(self) -> str:
        """The object type, such as "seg" or "original"."""
        return self.result.role if self.result else "original"

    @property
    def purpose(self) -> Purpose | None:
        """The purpose that its destination must have, or None if that was not recorded."""
        if self.job:
            return self.job.purpose
        return None if self.research is None else Purpose.from_flag(self.research)


class Retrieval(Base):
    """A series requested from a PACS. Its jobs have a lower priority than live work."""

    __tablename__ = "fetches"

    series_uid: Mapped[str] = mapped_column(primary_key=True)
    requested_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    completed_at: Mapped[datetime | None]
