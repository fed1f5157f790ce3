"""dermnode train"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from models import lesion, vessels
from models.errors import DermnodeError
from worker.cli.options import (
    ConfigOption,
    CoresOption,
    JsonOption,
    ManifestArgument,
    PixelOption,
    StepOption,
)
from worker.cli.output import create_app, print_json, print_line
from worker.cli.progress import Progress

if TYPE_CHECKING:
    from models.bundle import ModelBundle

app = create_app(
    "Train a model from a manifest.", "dermnode train strata manifest.csv --out my-model"
)
OutputOption = Annotated[
    Path, typer.Option("--out", metavar="BUNDLE", help="The new model's directory.")
]
NameOption = Annotated[str, typer.Option(help="Shown in every result.  [default: the directory's]")]
VersionOption = Annotated[str, typer.Option(help="Shown in every result.  [default: today's date]")]
BodySitesOption = Annotated[str, typer.Option(help="The body sites that the images show.")]
SkinOption = Annotated[str, typer.Option(help="Such as normal or lesional.")]
SeedOption = Annotated[int, typer.Option(min=0)]
InitialModelOption = Annotated[
    str | None,
    typer.Option("--from", metavar="MODEL", help="Fine-tune this model, keeping its architecture."),
]
StepsOption = Annotated[int | None, typer.Option(min=1, help="Number of training batches.")]
BatchSizeOption = Annotated[int | None, typer.Option(min=1)]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or another torch device.")]
_NOT_STATED = "not stated"


@app.command("strata", epilog="Example: dermnode train strata exports/manifest.csv --out my-model")
def train_strata_model(
    manifest: ManifestArgument,
    directory: OutputOption,
    name: NameOption = "",
    version: VersionOption = "",
    body_sites: BodySitesOption = _NOT_STATED,
    skin: SkinOption = _NOT_STATED,
    pixel_um: PixelOption = None,
    step_um: StepOption = None,
    grid_search: Annotated[
        bool,
        typer.Option("--grid-search", help="Cross-validate the hyperparameters. Much slower."),
    ] = False,
    seed: SeedOption = 0,
    cores: CoresOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train on annotated stacks, and test on held-out subjects.

    Beside the model it writes report.html, and depths.csv, in which each stack is measured by a
    model that was not trained on its subject.
    """
    from worker.cli.bootstrap import load_batch_settings

    settings = load_batch_settings(config, cores)

    from worker.batch.strata import train_strata
    from worker.batch.training import NewModel
    from worker.datasets.inputs import SpacingResolver

    new_model = NewModel(directory, name, version, body_sites, skin)
    resolver = SpacingResolver(settings, pixel_um, step_um)
    with Progress() as progress:
        bundle, report_paths = train_strata(
            manifest, new_model, resolver, grid_search, seed, progress, progress.print_line
        )
    _print_model(bundle, directory, as_json, report_paths)


@app.command("lesion", epilog="Example: dermnode train lesion lesions.csv --out my-lesion")
def train_lesion_model(
    manifest: ManifestArgument,
    directory: OutputOption,
    name: NameOption = "",
    version: VersionOption = "",
    body_sites: BodySitesOption = _NOT_STATED,
    skin: SkinOption = _NOT_STATED,
    initial_model: InitialModelOption = None,
    encoder_path: Annotated[
        Path | None,
        typer.Option(
            "--from-encoder",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="Start from model.safetensors of facebook/dinov2-small instead of a lesion model.",
        ),
    ] = None,
    steps: StepsOption = None,
    batch_size: BatchSizeOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune the active lesion model on photographs and masks, and test on held-out subjects.

    After an interruption, the same command resumes.
    """
    from models.lesion.training.config import TrainingConfig
    from worker.batch.lesion import train_lesion
    from worker.batch.training import NewModel

    if initial_model and encoder_path:
        raise DermnodeError("give --from or --from-encoder, not both")
    options = _drop_unset(step_count=steps, batch_size=batch_size)
    training_config = TrainingConfig(seed=seed, **options)
    new_model = NewModel(directory, name, version, body_sites, skin)
    weights = encoder_path or _load_initial_bundle(initial_model, lesion.ANALYSIS_NAME, config)
    with Progress() as progress:
        bundle = train_lesion(
            manifest, new_model, training_config, weights, device, progress, progress.print_line
        )
    _print_model(bundle, directory, as_json)


@app.command("vessels", epilog="Example: dermnode train vessels outlines.csv --out my-vessels")
def train_vessel_model(
    manifest: ManifestArgument,
    directory: OutputOption,
    name: NameOption = "",
    version: VersionOption = "",
    body_sites: BodySitesOption = _NOT_STATED,
    skin: SkinOption = _NOT_STATED,
    initial_model: InitialModelOption = None,
    architecture: Literal["compact", "paper"] = "compact",
    steps: StepsOption = None,
    batch_size: BatchSizeOption = None,
    remove_frame: Annotated[bool | None, typer.Option(help="Exclude the frame.")] = None,
    inpaint_hair: Annotated[bool | None, typer.Option(help="Inpaint hair.")] = None,
    inpaint_bubbles: Annotated[bool | None, typer.Option(help="Inpaint bubbles.")] = None,
    normalise: Annotated[bool | None, typer.Option(help="Normalise the colours.")] = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a U-Net on photographs and their masks, and test it on held-out subjects.

    After an interruption, the same command resumes.
    """
    from models.vessels.architecture import Architecture
    from models.vessels.preprocessing import PreprocessingConfig
    from models.vessels.training.config import TrainingConfig
    from worker.batch.training import NewModel
    from worker.batch.vessels import train_vessels

    preprocessing = _drop_unset(
        remove_frame=remove_frame,
        inpaint_hair=inpaint_hair,
        inpaint_bubbles=inpaint_bubbles,
        normalise=normalise,
    )
    if initial_model and (preprocessing or architecture != "compact"):
        raise DermnodeError("--from keeps that model's architecture and preprocessing")
    training_config = TrainingConfig(
        Architecture(architecture),
        PreprocessingConfig(**preprocessing),
        seed=seed,
        **_drop_unset(steps=steps, batch_size=batch_size),
    )
    new_model = NewModel(directory, name, version, body_sites, skin)
    initial_bundle = (
        _load_initial_bundle(initial_model, vessels.ANALYSIS_NAME, config)
        if initial_model
        else None
    )
    with Progress() as progress:
        bundle = train_vessels(
            manifest,
            new_model,
            training_config,
            initial_bundle,
            device,
            progress,
            progress.print_line,
        )
    _print_model(bundle, directory, as_json)


def _load_initial_bundle(name: str | None, kind: str, config: Path | None) -> ModelBundle:
    """Load the named model, or else the active one."""
    from worker.batch.model_lookup import load_model_bundle
    from worker.config.loader import load_settings
    from worker.storage.model_store import ModelStore

    store = ModelStore(load_settings(config).data_dir)
    return load_model_bundle(store, name, kind)


def _drop_unset[T](**options: T | None) -> dict[str, T]:
    return {name: value for name, value in options.items() if value is not None}


def _print_model(
    bundle: ModelBundle, directory: Path, as_json: bool, report_paths: Sequence[Path] = ()
) -> None:
    from worker.cli.model_output import print_card, serialise_card

    if as_json:
        print_json(serialise_card(bundle.card))
        return
    print_card(bundle.card)
    for path in report_paths:
        print_line(f"See {path}")
    print_line(f"To activate it: dermnode models add {directory} --activate")
