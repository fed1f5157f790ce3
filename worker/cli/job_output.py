"""Converts jobs to the data that `--json` prints, and prints that data as text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, astuple
from typing import Any

from db.database import IDENTITY_FIELDS
from db.job_history import HistoryEntry, collapse_history, list_history
from db.job_queries import get_delivery_state
from db.session import Session
from db.tables import Job, MeasurementRow
from models.measurement import format_measurement
from worker.admin.job_details import build_measurement, list_warnings
from worker.cli.output import escape_control_characters, print_table
from worker.node import Node

JsonObject = dict[str, Any]


def build_job_summary(job: Job) -> JsonObject:
    """Return the JSON object of a job in `jobs list`."""
    return {
        **_get_fields(job, "id", "created_at", "kind", "state", "reason", "revision", "research"),
        **_get_fields(job.input, *IDENTITY_FIELDS),
        "delivery": get_delivery_state(job),
        "status": job.status,
    }


def build_job_details(node: Node, session: Session, job: Job) -> JsonObject:
    """Return the JSON object of `jobs show`."""
    measurement_keys = "key", "name", "value", "unit", "low", "high", "remark", "reported"
    return {
        **build_job_summary(job),
        **_get_fields(
            job, "attempts", "model_label", "model_sha256", "delivered_at", "withdrawn_at"
        ),
        "required_models": [
            _get_fields(model, "analysis", "label", "sha256") for model in job.required_models
        ],
        "hold_cause": job.hold_cause,
        "warnings": list_warnings(job),
        "sender": job.input.sender,
        "images": len(job.input.images),
        "folder": job.directory and node.data_directory / job.directory,
        "findings": [
            {
                **_get_fields(finding, "number", "notes", "note_codes"),
                "origin": finding.sections and finding.sections["origin"],
                "measurements": [
                    _get_fields(row, *measurement_keys) for row in finding.measurements
                ],
                "classifications": [
                    _get_fields(row, "key", "name", "value", "reported")
                    for row in finding.classifications
                ],
                "height_maps": [
                    _get_fields(row, "key", "name", "rows", "columns")
                    for row in finding.height_maps
                ],
            }
            for finding in job.findings
        ],
        "deliveries": [
            {
                **_get_fields(delivery, "role", "state", "reason", "sent_at"),
                "destination": batch.destination,
                "sop_uid": delivery.file.sop_uid,
            }
            for batch in job.input.delivery_batches
            for delivery in batch.deliveries
            if delivery.job_id in (job.id, None)
        ],
        "history": [asdict(entry) for entry in list_history(session, job.id)],
    }


def print_jobs(jobs: list[JsonObject]) -> None:
    """Print a table of job summaries."""
    if not jobs:
        print("No jobs.")
        return
    columns = {
        "id": "Job",
        "created_at": "Received (UTC)",
        "kind": "Kind",
        "revision": "Rev",
        "status": "State",
        "delivery": "Delivery",
        "patient_id": "Patient ID",
        "issuer": "Issuer",
        "reason": "Reason",
    }
    rows = (
        job | {"kind": f"{job['kind'] or 'unrouted'}, research"} if job["research"] else job
        for job in jobs
    )
    print_table(tuple(columns.values()), ([job[key] for key in columns] for job in rows))


def print_job(job: JsonObject) -> None:
    """Print the details of one job."""
    purpose = ", for research" if job["research"] else ""
    print(f"Job {job['id']}: {job['kind'] or 'unrouted'}, revision {job['revision']}{purpose}")
    fields = {
        "State": job["status"],
        "Reason": job["reason"],
        "Patient": f"{job['patient_id']}  {job['patient_name']}".strip(),
        "Issuer": job["issuer"],
        "Accession": job["accession"],
        "Study": job["study_uid"],
        "Series": job["series_uid"],
        "Images": f"{job['images']} from {job['sender']}",
        "Model": job["model_label"],
        "Requires": "; ".join(model["label"] for model in job["required_models"]),
        "Files": job["folder"],
    }
    for label, value in fields.items():
        if value:
            print(f"  {label:<11}{escape_control_characters(value)}")
    if job["warnings"]:
        print("", *map(escape_control_characters, job["warnings"]), sep="\n")
    for finding in job["findings"]:
        print()
        print_table(("Measurement", "Value"), _list_reported_values(finding))
        print(*map(escape_control_characters, finding["notes"]), sep="\n")
    keys = "destination", "role", "state", "reason"
    if counts := Counter(tuple(delivery[key] for key in keys) for delivery in job["deliveries"]):
        print()
        rows = ((name, f"{count} {role}", *rest) for (name, role, *rest), count in counts.items())
        print_table(("Destination", "Objects", "State", "Reason"), rows)
    print()
    print_history(job["history"])


def _list_reported_values(finding: JsonObject) -> Iterator[tuple[str, str]]:
    for measurement in finding["measurements"]:
        if measurement["reported"]:
            yield measurement["name"], format_measurement_value(measurement)
    for classification in finding["classifications"]:
        if classification["reported"]:
            yield classification["name"], classification["value"]
    for height_map in finding["height_maps"]:
        yield height_map["name"], f"map of {height_map['rows']} x {height_map['columns']} depths"


def print_history(records: list[JsonObject]) -> None:
    """Print the `history` of a job's details, with one line for delivery run of received images."""
    entries = collapse_history(HistoryEntry(**record) for record in records)
    headings = "Time (UTC)", "Action", "Outcome", "Actor", "Peer", "Detail"
    print_table(headings, map(astuple, entries))


def format_measurement_value(measurement: JsonObject) -> str:
    """Format one measurement of a job's details, with its unit and interval."""
    return format_measurement(build_measurement(MeasurementRow(**measurement)))


def _get_fields(row: object, *names: str) -> JsonObject:
    return {name: getattr(row, name) for name in names}
