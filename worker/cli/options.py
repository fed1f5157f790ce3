"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from models.modality import ImagingModality

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config", envvar="DERMNODE_CONFIG", help="Settings file.  [default: ./dermnode.toml]"
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH", help="Files, directories or CSV manifests.")
]
ManifestArgument = Annotated[Path, typer.Argument(metavar="MANIFEST", help="A CSV file.")]
ModalityOption = Annotated[
    ImagingModality | None,
    typer.Option(
        "--as",
        case_sensitive=False,
        help="The modality of images that do not declare one. By default, grey image files are "
        "confocal sections and colour ones are dermoscopy.",
    ),
]
PixelOption = Annotated[
    float | None,
    typer.Option("--pixel-um", min=0.01, help="Pixel size, for images that state none."),
]
StepOption = Annotated[
    float | None,
    typer.Option("--step-um", min=0.01, help="Depth step, for stacks that state none."),
]
EstimatorOption = Annotated[
    Literal["ordered", "paper"],
    typer.Option(help="Decode strata in anatomical order, or count sections as the paper does."),
]
CoresOption = Annotated[
    int | None, typer.Option("--cores", min=1, help="Cores to use.  [default: up to 4]")
]
