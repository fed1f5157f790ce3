"""dermnode simulate"""

from pathlib import Path
from typing import Annotated

import typer

from models.modality import ImagingModality
from worker.cli.options import ConfigOption, CoresOption
from worker.cli.output import create_app, print_line
from worker.cli.progress import Progress

app = create_app()


@app.command("simulate", epilog="Example: dermnode simulate rcm --count 30 --out phantoms")
def write_studies(
    modality: Annotated[
        ImagingModality, typer.Argument(case_sensitive=False, metavar="rcm|dermoscopy")
    ],
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Directory for the studies.")
    ],
    count: Annotated[int, typer.Option(min=1, max=100_000, help="Number of studies.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other subjects.")] = 0,
    per_subject: Annotated[int, typer.Option(min=1, help="Studies of each subject.")] = 1,
    sections: Annotated[int, typer.Option(min=1, max=1000, help="Sections in a stack.")] = 50,
    size_px: Annotated[
        int | None,
        typer.Option(min=128, max=8000, help="Image width.  [default: 1000, photographs 1024]"),
    ] = None,
    cores: CoresOption = None,
    config: ConfigOption = None,
) -> None:
    """Write simulated DICOM studies, and a manifest.csv of ground truth that `train` takes.

    They are marked as phantoms (Quality Control Subject).
    """
    from worker.cli.bootstrap import load_batch_settings

    settings = load_batch_settings(config, cores)

    from worker.batch.simulation import Simulation, simulate_studies

    simulation = Simulation(modality, output_directory, seed, per_subject, sections, size_px)
    with Progress() as progress:
        manifest_path = simulate_studies(simulation, count, settings, progress)
    print_line(f"{count} simulated. The ground truth is in {manifest_path}")
