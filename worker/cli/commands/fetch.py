"""dermnode fetch"""

from typing import Annotated

import typer

from models.errors import DermnodeError
from models.modality import ImagingModality
from worker.cli.options import ConfigOption, JsonOption
from worker.cli.output import create_app, get_cli_actor, print_json, print_table
from worker.cli.progress import Progress

app = create_app()
_COLUMNS = ("series_uid", "modality", "instances", "state", "reason")


@app.command(
    "fetch", epilog='Example: dermnode fetch --from PACS@127.0.0.1:4242 --since "30 days ago"'
)
def fetch_studies(
    source: Annotated[
        str, typer.Option("--from", metavar="PEER", help="AET@HOST:PORT, or a destination's name.")
    ],
    accession: Annotated[str, typer.Option(help="An exact match.")] = "",
    patient_id: Annotated[str, typer.Option(help="An exact match.")] = "",
    issuer: Annotated[
        str | None, typer.Option(help="Of the patient ID, if several issuers use it; '' for none.")
    ] = None,
    since: Annotated[str, typer.Option(help="The first study date, or such as 'last week'.")] = "",
    until: Annotated[str, typer.Option(help="The last study date.")] = "",
    modality_codes: Annotated[
        list[str] | None,
        typer.Option("--modality", help="May be repeated.  [default: CFM and DMS]"),
    ] = None,
    modality: Annotated[
        ImagingModality | None,
        typer.Option("--as", case_sensitive=False, help="What series of that --modality show."),
    ] = None,
    use_c_get: Annotated[
        bool, typer.Option("--get", help="Use C-GET, for a PACS that cannot reach this node.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have the node analyse studies that are already in a PACS, behind its live work.

    The PACS sends them to the running node (C-MOVE). Series that the node has are skipped, so
    the same command resumes after an interruption.
    """
    accession, patient_id = accession.strip(), patient_id.strip()
    if not (accession or patient_id or since.strip()):
        raise typer.BadParameter("give --accession, --patient-id or --since")
    if modality and not modality_codes:
        raise typer.BadParameter("goes with --modality", param_hint="--as")

    from dicom_node.series.modality_detection import ANALYSED_MODALITIES
    from worker.admin.fetch import fetch_series, parse_study_dates, resolve_archive
    from worker.config.loader import load_settings
    from worker.node import Node
    from worker.pipeline.retrieval import RetrievalQuery

    dates = parse_study_dates(since, until)
    query = RetrievalQuery(accession, patient_id, *dates, issuer=issuer and issuer.strip())
    codes = {code.strip().upper() for code in modality_codes or ANALYSED_MODALITIES}
    node = Node.open_existing(config)
    peer = resolve_archive(node, load_settings(config), source)
    with Progress() as progress:
        report = fetch_series(
            node,
            peer,
            query,
            codes,
            modality=modality,
            use_c_get=use_c_get,
            actor=get_cli_actor(),
            on_progress=progress,
        )
    if as_json:
        print_json(report.rows)
    elif report.rows:
        headings = ("Series", "Modality", "Instances", "State", "Reason")
        print_table(headings, ([row[column] for column in _COLUMNS] for row in report.rows))
        print(f"{report.fetched_count} series fetched. `dermnode jobs list` shows their jobs.")
    else:
        print(f"No series of modality {' or '.join(sorted(codes))} matches.")
    if report.errors:
        raise DermnodeError(". Also, ".join(report.errors))
