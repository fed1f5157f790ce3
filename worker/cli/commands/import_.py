"""dermnode import"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from models.errors import DermnodeError
from worker.cli.options import (
    ConfigOption,
    CoresOption,
    JsonOption,
    ModalityOption,
    PathsArgument,
    PixelOption,
    StepOption,
)
from worker.cli.output import create_app, print_json, print_table
from worker.cli.progress import Progress

app = create_app()


@app.command(
    "import",
    epilog='Example: dermnode import "VivaStack #1" --patient-id 1042 --pixel-um 0.5 --step-um 2 '
    "--send-to PACS@localhost:4242",
)
def import_files(
    paths: PathsArgument,
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Save the files here.")
    ] = None,
    send_to: Annotated[
        str | None,
        typer.Option(metavar="PEER", help="AET@HOST:PORT, a DICOMweb URL or a destination's name."),
    ] = None,
    modality: ModalityOption = None,
    pixel_um: PixelOption = None,
    step_um: StepOption = None,
    patient_id: str = "",
    patient_name: Annotated[str, typer.Option(help="FAMILY^GIVEN")] = "",
    birth_date: Annotated[str, typer.Option(help="YYYY-MM-DD")] = "",
    sex: Annotated[str, typer.Option(help="M, F or O")] = "",
    issuer: Annotated[str, typer.Option(help="Who issued the patient ID.")] = "",
    accession: Annotated[str, typer.Option(help="The order's number.")] = "",
    study_uid: Annotated[str, typer.Option(help="Join a study that exists.")] = "",
    study_date: Annotated[str, typer.Option(help="YYYY-MM-DD")] = "",
    description: Annotated[str, typer.Option(help="Of the series.")] = "",
    body_site: str = "",
    lesion: Annotated[str, typer.Option(help="A name that the lesion keeps between visits.")] = "",
    cores: CoresOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn directories of sections, TIFF stacks and photographs into standard DICOM.

    A manifest gives each image its own identity, in columns named as the options (patient_id, ...).
    The same import again has the same UIDs, so an archive keeps one copy.
    """
    from worker.batch.dicom_import import import_images
    from worker.batch.result_table import BatchState
    from worker.config.loader import load_settings
    from worker.datasets.inputs import SpacingResolver

    if not (output_directory or send_to):
        raise DermnodeError("give --out, --send-to or both")
    identity = {
        "patient_id": patient_id,
        "patient_name": patient_name,
        "birth_date": birth_date,
        "sex": sex,
        "issuer": issuer,
        "accession": accession,
        "study_uid": study_uid,
        "study_date": study_date,
        "description": description,
        "body_site": body_site,
        "lesion": lesion,
    }
    options = {name: value.strip() for name, value in identity.items() if value.strip()}
    resolver = SpacingResolver(load_settings(config, threads=cores), pixel_um, step_um)
    with Progress() as progress:
        rows = import_images(
            paths, output_directory, send_to, resolver, modality, options, progress
        )
    if as_json:
        print_json(rows)
    else:
        columns = ("input", "state", "instances", "reason")
        print_table([name.title() for name in columns], ([*map(row.get, columns)] for row in rows))
    counts = Counter(row["state"] for row in rows)
    if not counts[BatchState.DONE] or counts.keys() - {BatchState.DONE, BatchState.IGNORED}:
        raise DermnodeError(f"{counts[BatchState.DONE]} of {len(rows)} imported")
