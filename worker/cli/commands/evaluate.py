"""dermnode evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from models import lesion, strata, vessels
from models.errors import DermnodeError
from worker.cli.options import (
    ConfigOption,
    CoresOption,
    EstimatorOption,
    JsonOption,
    ManifestArgument,
    PixelOption,
    StepOption,
)
from worker.cli.output import create_app, print_json, print_line
from worker.cli.progress import Progress

if TYPE_CHECKING:
    from models.bundle import ModelBundle
    from worker.batch.training import ModelEvaluation
    from worker.config.schema import Settings

app = create_app("Measure a model against a manifest.", "dermnode evaluate strata manifest.csv")
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="BUNDLE",
        help="A bundle's directory, or a name from `dermnode models list`.  "
        "[default: the active one]",
    ),
]
SaveOption = Annotated[
    Path | None,
    typer.Option(metavar="BUNDLE", help="Copy the model here, with these metrics on its card."),
]


@app.command(
    "strata", epilog="Example: dermnode evaluate strata exports/manifest.csv --model my-model"
)
def evaluate_strata_model(
    manifest: ManifestArgument,
    model: ModelOption = None,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Directory for the report.")
    ] = Path("evaluation"),
    estimator: EstimatorOption = "ordered",
    pixel_um: PixelOption = None,
    step_um: StepOption = None,
    save_as: SaveOption = None,
    cores: CoresOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Accuracy and interface errors against annotations, on subjects new to the model.

    Writes report.html, report.json and depths.csv.
    """
    if save_as and estimator != "ordered":
        raise DermnodeError("--save-as needs --estimator ordered, which is what the node uses")
    settings, bundle = _load_model(strata.ANALYSIS_NAME, model, save_as, config, cores)

    from worker.batch.strata import evaluate_strata
    from worker.datasets.inputs import SpacingResolver

    resolver = SpacingResolver(settings, pixel_um, step_um)
    with Progress() as progress:
        result = evaluate_strata(
            manifest, bundle, output_directory, resolver, estimator, progress, progress.print_line
        )
    _save_and_print(result, save_as, as_json)


@app.command("lesion", epilog="Example: dermnode evaluate lesion lesions.csv --model my-lesion")
def evaluate_lesion_model(
    manifest: ManifestArgument,
    model: ModelOption = None,
    save_as: SaveOption = None,
    cores: CoresOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Jaccard index and Dice against lesion masks, on subjects new to the model."""
    settings, bundle = _load_model(lesion.ANALYSIS_NAME, model, save_as, config, cores)

    from worker.batch.lesion import evaluate_lesion

    with Progress() as progress:
        result = evaluate_lesion(manifest, bundle, settings.threads, progress, progress.print_line)
    _save_and_print(result, save_as, as_json)


@app.command("vessels", epilog="Example: dermnode evaluate vessels outlines.csv --model my-vessels")
def evaluate_vessel_model(
    manifest: ManifestArgument,
    model: ModelOption = None,
    patterns: Annotated[
        bool,
        typer.Option(
            "--patterns", help="Compare with the manifest's pattern column instead of its masks."
        ),
    ] = False,
    save_as: SaveOption = None,
    cores: CoresOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Dice, sensitivity and specificity against masks, on subjects new to the model."""
    settings, bundle = _load_model(vessels.ANALYSIS_NAME, model, save_as, config, cores)

    from worker.batch.model_lookup import load_model_bundle
    from worker.batch.vessels import evaluate_vessel_patterns, evaluate_vessels
    from worker.datasets.inputs import SpacingResolver
    from worker.storage.model_store import ModelStore

    with Progress() as progress:
        callbacks = progress, progress.print_line
        if patterns:
            store, resolver = ModelStore(settings.data_dir), SpacingResolver(settings)
            lesion_bundle = load_model_bundle(store, None, lesion.ANALYSIS_NAME)
            result = evaluate_vessel_patterns(manifest, bundle, lesion_bundle, resolver, *callbacks)
        else:
            result = evaluate_vessels(manifest, bundle, settings.threads, *callbacks)
    _save_and_print(result, save_as, as_json)


def _load_model(
    kind: str, model: str | None, save_as: Path | None, config: Path | None, cores: int | None
) -> tuple[Settings, ModelBundle]:
    """Also checks `save_as`, so that an existing bundle is reported before the evaluation."""
    from worker.batch.model_lookup import check_new_bundle, load_model_bundle
    from worker.cli.bootstrap import load_batch_settings
    from worker.storage.model_store import ModelStore

    if save_as:
        check_new_bundle(save_as)
    settings = load_batch_settings(config, cores)
    return settings, load_model_bundle(ModelStore(settings.data_dir), model, kind)


def _save_and_print(result: ModelEvaluation, save_as: Path | None, as_json: bool) -> None:
    from worker.cli.model_output import describe_permitted_use, print_evaluation

    copy = result.save_copy(save_as) if save_as else None
    if as_json:
        print_json(
            {"model": result.bundle.card.label}
            | result.evaluation.model_dump(mode="json", by_alias=True)
        )
        return
    print_line(result.bundle.card.label)
    print_evaluation(result.evaluation)
    for path in result.report_paths:
        print_line(f"See {path}")
    if copy:
        print_line(f"Saved as {save_as}. {describe_permitted_use(copy.card)}")
