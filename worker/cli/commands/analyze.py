"""dermnode analyze"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from models.errors import DermnodeError
from worker.cli.options import (
    ConfigOption,
    CoresOption,
    EstimatorOption,
    JsonOption,
    ModalityOption,
    PathsArgument,
    PixelOption,
    StepOption,
)
from worker.cli.output import create_app, print_json, print_line, print_table
from worker.cli.progress import Progress

if TYPE_CHECKING:
    from worker.batch.analysis import BatchReport

app = create_app()
_MAX_PRINTED_RESULTS = 3


@app.command(
    "analyze", epilog="Example: dermnode analyze exports --pixel-um 0.5 --step-um 2 --out results"
)
def run_analysis(
    paths: PathsArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Directory for the results.")
    ],
    modality: ModalityOption = None,
    pixel_um: PixelOption = None,
    step_um: StepOption = None,
    model_names: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="BUNDLE",
            help="A bundle's directory, or a name from `dermnode models list`. May be repeated, "
            "once for each analysis.  [default: the active ones]",
        ),
    ] = None,
    research: Annotated[
        bool, typer.Option("--research", help="Use a model that lacks evidence, and say so.")
    ] = False,
    estimator: EstimatorOption = "ordered",
    replace: Annotated[
        bool, typer.Option("--replace", help="Remove results of other inputs from DIR.")
    ] = False,
    cores: CoresOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Analyse DICOM files, directories of sections, photographs or a manifest, with no service.

    Writes DICOM results and a summary image for each input, and one measurements.csv. Exits with 1
    if an input was declined, held or failed.
    """
    from worker.cli.bootstrap import load_batch_settings

    settings = load_batch_settings(config, cores)

    from worker.analyses.runner import AnalysisOptions
    from worker.batch.analysis import analyse_files
    from worker.batch.result_table import BatchState
    from worker.datasets.inputs import SpacingResolver

    with Progress() as progress:
        report = analyse_files(
            paths,
            output_directory,
            SpacingResolver(settings, pixel_um, step_um),
            AnalysisOptions(research=research, parameters={"estimator": estimator}),
            modality=modality,
            model_names=model_names or (),
            replace_results=replace,
            on_progress=progress,
            on_message=progress.print_line,
        )
    if as_json:
        print_json(report.table)
    else:
        _print_report(report)
    states = {result.state for _, result in report.results}
    if BatchState.DONE not in states:
        raise DermnodeError("nothing was analysed")
    if any(state.is_error for state in states):
        raise typer.Exit(1)


def _print_report(report: BatchReport) -> None:
    from models.strata.findings import DISORDER_NOTE_CODE
    from worker.batch.result_table import BatchState

    counts = Counter(result.state for _, result in report.results)
    for batch_input, result in report.results:
        if result.state is BatchState.DONE and counts[result.state] <= _MAX_PRINTED_RESULTS:
            print_line(batch_input.path)
            print_table(("Measurement", "Value"), result.format_lines())
            if cautions := result.details["cautions"]:
                print_line(cautions)
            print()
    summary = ", ".join(f"{counts[state]} {state}" for state in BatchState if counts[state])
    print_line(f"{summary}. See {report.table_path}")
    if len({row.get("depths_from") for row in report.table} - {None}) > 1:
        print("Some depths are from the skin surface and some are not: see depths_from.")
    note_codes = [note.code for _, result in report.results for note in result.notes]
    if disorder_count := note_codes.count(DISORDER_NOTE_CODE):
        print(f"In {disorder_count} of these the strata may be out of order: see cautions.")
    if trained_count := sum(bool(row.get("trained_on")) for row in report.table):
        print(f"The model was trained on {trained_count} of these (trained_on), which biases them.")
