"""dermnode purge"""

from typing import Annotated

import typer

from worker.admin.retention import purge_patient, summarise_patient_data
from worker.cli.options import ConfigOption
from worker.cli.output import create_app, escape_control_characters, get_cli_actor
from worker.node import Node

app = create_app()


@app.command("purge", epilog="Example: dermnode purge --patient-id 4711")
def purge_data(
    patient_id: Annotated[str, typer.Option(help="Exactly as in the images.")],
    issuer: Annotated[
        str | None, typer.Option(help='Where several use the same ID; "" for none.')
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Delete one patient's images, results and annotations, and cancel unfinished work.

    Measurements and the audit trail stay, and so does whatever the PACS has.
    """
    node = Node.open_existing(config)
    patient = summarise_patient_data(node, patient_id.strip(), issuer and issuer.strip())
    names = " and ".join(filter(None, patient.names)) or patient.patient_id
    description = f"{patient.series_count} series of {escape_control_characters(names)}"
    if patient.issuer:
        description += f" (issuer {escape_control_characters(patient.issuer)})"
    if patient.unclaimed_headers:
        print(f"Unclaimed files, left by a restore: {len(patient.unclaimed_headers)}")
    if patient.unsent_count:
        print(f"Objects not delivered yet, which then never will be: {patient.unsent_count}")
    if patient.retained_count:
        print(f"Series marked for training: {patient.retained_count}")
    if not yes:
        typer.confirm(f"Delete {description}?", abort=True)
    purge_patient(node, patient, get_cli_actor())
    print(f"Deleted {description}.")
