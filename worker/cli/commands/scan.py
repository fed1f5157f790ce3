"""dermnode scan"""

from pathlib import Path
from typing import Annotated

import typer

from models.errors import DermnodeError
from models.modality import ImagingModality
from worker.cli.options import ConfigOption, JsonOption, ModalityOption, PixelOption, StepOption
from worker.cli.output import create_app, print_json, print_line
from worker.cli.progress import Progress
from worker.text.number_formatting import format_count

app = create_app()


@app.command("scan", epilog="Example: dermnode scan exports --pixel-um 0.5 --step-um 2")
def scan_files(
    root: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False)],
    manifest: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="[default: DIR/manifest.csv]")
    ] = None,
    modality: ModalityOption = None,
    pixel_um: PixelOption = None,
    step_um: StepOption = None,
    subject_level: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Which directory level below DIR is named after the subject.  "
            "[default: the DICOM patient ID, else the first]",
        ),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a tree of exported stacks into a manifest to fill in.

    With --as dermoscopy it lists photographs. A manifest that exists keeps its rows, and
    gains the new images. Exits with 1 if an image could not be read.
    """
    from worker.batch.manifest_scan import scan_directory
    from worker.config.loader import load_settings
    from worker.datasets.inputs import SpacingResolver

    manifest = manifest or root / "manifest.csv"
    resolver = SpacingResolver(load_settings(config), pixel_um, step_um)
    with Progress() as progress:
        summary = scan_directory(
            root, manifest, resolver, modality, subject_level, progress, progress.print_line
        )
    if as_json:
        print_json(summary.added_rows)
    else:
        subjects = {row["subject"] for row in summary.added_rows} - {""}
        row_count = format_count(len(summary.added_rows), summary.path_column)
        print_line(f"Added {row_count} of {format_count(len(subjects), 'subject')} to {manifest}")
        print("Check that `subject` is filled in, and is the same for all images of one person.")
        if summary.lacks_spacing:
            print("Fill in pixel_um and step_um where they are empty and the files state none.")
        if modality is not ImagingModality.DERMOSCOPY:
            print_line(f"Then annotate the strata: dermnode label {manifest}")
    if summary.unreadable_count:
        raise DermnodeError(f"{format_count(summary.unreadable_count, 'input')} could not be read")
