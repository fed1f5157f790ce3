"""dermnode audit"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from db.audit import query
from db.audit.events import Action
from db.audit.tables import AuditRecord
from db.audit.verification import verify_chain
from models.errors import DermnodeError
from worker.audit import search
from worker.audit.serializers import ExportFormat, serialise_record
from worker.cli.options import ConfigOption, JsonOption
from worker.cli.output import (
    create_app,
    escape_control_characters,
    get_cli_actor,
    print_json,
    print_table,
)
from worker.cli.progress import show_progress_bar
from worker.node import Node
from worker.storage.atomic_write import write_atomically

app = create_app(
    "List, verify and export the audit trail.", "dermnode audit list --since yesterday"
)


def _check_not_empty(value: str | None) -> str | None:
    """An unset shell variable must not select every patient's records."""
    if value is not None and not value.strip():
        raise typer.BadParameter("the value is empty, and would match every record")
    return value


PatientOption = Annotated[
    str | None,
    typer.Option("--patient", "--patient-id", help="Patient ID.", callback=_check_not_empty),
]
IssuerOption = Annotated[
    str | None, typer.Option(help='Issuer of Patient ID, where several use the ID; "" for none.')
]
AccessionOption = Annotated[
    str | None, typer.Option(help="Accession number.", callback=_check_not_empty)
]
StudyOption = Annotated[
    str | None, typer.Option(help="Study Instance UID.", callback=_check_not_empty)
]
JobOption = Annotated[str | None, typer.Option(help="Job number.", callback=_check_not_empty)]
SenderOption = Annotated[
    str | None,
    typer.Option("--sender", "--peer", help="AE title, AET@ADDRESS, or a destination's name."),
]
ActorOption = Annotated[
    str | None, typer.Option("--actor", help="Who did it, as the list shows it.")
]
ModelOption = Annotated[
    str | None,
    typer.Option(help="A model's name (all its versions), name and version, or hash prefix."),
]
ActionOption = Annotated[str | None, typer.Option(help=", ".join(Action) + ".")]
OutcomeOption = Annotated[str | None, typer.Option(help="success or failure.")]
SinceOption = Annotated[
    str | None, typer.Option(help='In UTC: 2026-03-04, "4 March 2026 14:30", yesterday, 7d.')
]
UntilOption = Annotated[
    str | None, typer.Option(help="As --since. Includes the day or month named.")
]

_HEADINGS = "RECORD", "TIME (UTC)", "ACTION", "OUTCOME", "ACTOR", "PEER", "PATIENT", "ISSUER"


@app.command("list", epilog="Example: dermnode audit list --patient 4711 --since 2026-03")
def list_records(
    context: typer.Context,
    patient: PatientOption = None,
    issuer: IssuerOption = None,
    accession: AccessionOption = None,
    study: StudyOption = None,
    job: JobOption = None,
    sender: SenderOption = None,
    actor: ActorOption = None,
    model: ModelOption = None,
    action: ActionOption = None,
    outcome: OutcomeOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to show.")] = 100,
    before: Annotated[
        int | None, typer.Option(min=1, max=2**63 - 1, help="Show those before this record.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the newest matching records, oldest first."""
    node = Node.open_existing(config)
    audit_filter = search.parse_audit_filter(node, context.params)
    page = search.search_records(node, audit_filter, get_cli_actor(), before=before, size=limit)
    records = page.records[::-1]
    if as_json:
        print_json([serialise_record(record) for record in records])
    elif records:
        print_table((*_HEADINGS, "ACCESSION", "JOB", "MODEL", "DETAIL"), map(_build_row, records))
    else:
        typer.echo(f"No record matches: {escape_control_characters(audit_filter)}.", err=True)
    if page.next_before:
        typer.echo(f"There are older records: add --before {page.next_before}.", err=True)


@app.command("verify", epilog="Example: dermnode audit verify")
def verify_records(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check every record against the key and the checkpoint. Exits with 1 if any is wrong."""
    node = Node.open_existing(config)
    with show_progress_bar("Verifying") as on_progress:
        verification = verify_chain(node.database, on_progress)
    notable_records = sorted(
        (
            record
            for action in (Action.RESTORE, Action.NEW_KEY, Action.ALARM)
            for record in query.stream_records(node.database, query.AuditFilter(action=action))
        ),
        key=lambda record: record.id,
    )
    notes = [
        escape_control_characters(
            f"record {record.id}, {record.time:%Y-%m-%d %H:%M:%S}: {record.detail}"
        )
        for record in notable_records
    ]
    number, mac = verification.head
    if as_json:
        violations = [
            {
                "damage": violation.violation_type,
                "record": violation.record_number,
                "following": violation.following_count,
                "message": str(violation),
            }
            for violation in verification.violations
        ]
        summary = {
            "intact": not violations,
            "first": verification.first_number,
            "last": number,
            "mac": mac,
        }
        print_json(summary | {"faults": violations, "notes": notes})
    else:
        if verification.violations:
            print("The audit trail is NOT intact:", *verification.violations, sep="\n  ")
        elif number:
            print(
                f"The audit trail is intact: records {verification.first_number} to {number},"
                f" seal {mac}"
            )
        else:
            print("The audit trail is empty.")
        for note in notes:
            print(f"Note: {note}")
    raise typer.Exit(1 if verification.violations else 0)


@app.command("export", epilog='Example: dermnode audit export --since "last month" --out audit.csv')
def export_records(
    context: typer.Context,
    output_path: Annotated[
        Path | None, typer.Option("--out", help="A new file.  [default: print]")
    ] = None,
    export_format: Annotated[
        ExportFormat | None,
        typer.Option(
            "--format", case_sensitive=False, help="[default: the file's extension, else csv]"
        ),
    ] = None,
    patient: PatientOption = None,
    issuer: IssuerOption = None,
    accession: AccessionOption = None,
    study: StudyOption = None,
    job: JobOption = None,
    sender: SenderOption = None,
    actor: ActorOption = None,
    model: ModelOption = None,
    action: ActionOption = None,
    outcome: OutcomeOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    config: ConfigOption = None,
) -> None:
    """Write all matching records as CSV, JSON Lines or DICOM audit messages."""
    node = Node.open_existing(config)
    audit_filter = search.parse_audit_filter(node, context.params)
    if output_path and output_path.exists():
        raise DermnodeError(f"{output_path} exists; name a new file")
    chunks = search.export_records(
        node, audit_filter, export_format or _infer_format(output_path), get_cli_actor()
    )
    if output_path is None:
        sys.stdout.buffer.writelines(chunk.encode() for chunk in chunks)
        return
    with (
        write_atomically(output_path) as temporary_path,
        temporary_path.open("wb") as file,
        show_progress_bar("Exporting"),
    ):
        file.writelines(chunk.encode() for chunk in chunks)
    typer.echo(f"Wrote {output_path}: {escape_control_characters(audit_filter)}.", err=True)


@app.command("new-key", epilog="Example: dermnode audit new-key")
def replace_key(config: ConfigOption = None) -> None:
    """Replace a permanently lost key. Earlier records can then no longer be verified."""
    database = Node.open_existing(config).database
    with database.write() as transaction:
        transaction.events.append(database.chain.replace_lost_key(transaction, get_cli_actor()))
    print(
        f"There is a new key in {database.chain.key_store.path}. Restart the node and back it up."
    )


def _build_row(record: AuditRecord) -> tuple[object, ...]:
    return (
        *(record.id, record.time, record.action, record.outcome, record.actor, record.peer),
        *(record.patient_id, record.issuer, record.accession, record.job_id),
        *(record.model_sha256[:12], record.detail),
    )


def _infer_format(output_path: Path | None) -> ExportFormat:
    extension = output_path.suffix.lower()[1:] if output_path else ""
    format_by_extension = {"json": ExportFormat.JSONL, "ndjson": ExportFormat.JSONL} | {
        member.value: member for member in ExportFormat
    }
    return format_by_extension.get(extension, ExportFormat.CSV)
