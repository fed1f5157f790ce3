"""The workflow of `analyze`: many inputs into one output directory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from PIL import Image

from dicom_node.series.sources import Source
from models.bundle import ModelBundle
from models.errors import DermnodeError
from models.modality import ImagingModality
from models.progress import ProgressCallback, track_progress
from worker.analyses.registry import list_with_requirements
from worker.analyses.runner import AnalysisOptions, AnalysisRunner
from worker.batch import MessageCallback, process_pool
from worker.batch.model_lookup import load_model_bundle, load_named_bundles
from worker.batch.result_table import BatchResult, BatchState, build_table
from worker.config.schema import Settings
from worker.datasets.discovery import InputDiscovery
from worker.datasets.inputs import (
    BatchInput,
    InputIgnoredError,
    SpacingResolver,
    build_labels,
    compute_fingerprint,
    route_file,
)
from worker.datasets.manifests.manifest import write_manifest
from worker.datasets.output_directory import OutputDirectory
from worker.storage.model_store import ModelStore


@dataclass(frozen=True)
class BatchReport:
    """The outcome of a run. `results` and `table` have one item for each row of `table_path`."""

    results: list[tuple[BatchInput, BatchResult]]
    table: list[dict[str, object]]
    table_path: Path


def analyse_files(
    paths: Sequence[Path],
    output_directory: Path,
    spacing_resolver: SpacingResolver,
    options: AnalysisOptions,
    *,
    modality: ImagingModality | None,
    model_names: Sequence[str],
    replace_results: bool,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> BatchReport:
    """Run the analyses that the rules select for each input below `paths`, and write the results.

    `model_names` replace the active models of their analyses. The table is written even if the run
    is interrupted. Raises DermnodeError, before anything is written, for an invalid manifest, model
    or output directory.
    """
    settings = spacing_resolver.settings
    inputs = InputDiscovery(modality, settings).find_inputs(paths)
    for batch_input in inputs:
        if not (batch_input.error or batch_input.header):
            batch_input.resolve_identity({})
    bundles = _load_bundles(inputs, settings, model_names)
    output = OutputDirectory(output_directory)
    output.prepare_run(inputs, replace_results)
    labels = build_labels(inputs)
    results_by_input = [
        [BatchResult(label, BatchState.FAILED, "The run was interrupted.")] for label in labels
    ]
    threads = settings.threads // max(sum(not batch_input.error for batch_input in inputs), 1)
    task = _AnalysisTask(bundles, options, spacing_resolver, output, max(threads, 1))
    try:
        for index, input_results in track_progress(
            "Analysing", _run_tasks(task, inputs, settings), on_progress, len(inputs)
        ):
            results_by_input[index] = input_results
            for result in input_results:
                if result.state.is_error:
                    on_message(f"{inputs[index].path}: {result.state}. {result.reason}")
    finally:
        results = [
            (batch_input, result)
            for batch_input, input_results in zip(inputs, results_by_input, strict=True)
            for result in input_results
        ]
        table = build_table(results)
        write_manifest(output.table_path, table)
        output.record_results(labels)
    return BatchReport(results, table, output.table_path)


def _select_analyses(batch_input: BatchInput, settings: Settings) -> Sequence[str]:
    return route_file(settings, batch_input.header, batch_input.modality).analyses


def _load_bundles(
    inputs: Sequence[BatchInput], settings: Settings, model_names: Sequence[str]
) -> dict[str, ModelBundle]:
    """Load the named or else the active model of each analysis that runs and has one."""
    store = ModelStore(settings.data_dir)
    required_kinds = {
        step.name
        for batch_input in inputs
        if batch_input.modality
        for name in _select_analyses(batch_input, settings)
        for step in list_with_requirements(name)
    }
    bundles = load_named_bundles(store, model_names)
    if required_kinds and (unused_kinds := bundles.keys() - required_kinds):
        card = bundles[min(unused_kinds)].card
        raise DermnodeError(
            f"--model {card.name} is a {card.kind} model, but the analyses of these inputs are: "
            f"{', '.join(sorted(required_kinds))}"
        )
    for kind, directory in store.list_active_directories().items():
        if kind in required_kinds - bundles.keys():
            bundles[kind] = ModelBundle.load(directory)
    return bundles


def _run_tasks(
    task: _AnalysisTask, inputs: Sequence[BatchInput], settings: Settings
) -> Iterator[tuple[int, list[BatchResult]]]:
    """Yield each input's index and results in order of completion, unreadable inputs first."""
    labels = build_labels(inputs)
    indices = []
    for index, batch_input in enumerate(inputs):
        if batch_input.error:
            yield index, [BatchResult.from_error(labels[index], batch_input.error)]
        else:
            indices.append(index)
    items = [(labels[index], inputs[index]) for index in indices]
    unfinished_labels = {labels[index] for index in indices}
    try:
        for item_index, results in process_pool.imap_unordered(
            task, items, settings.threads, settings.limits.task_s
        ):
            index = indices[item_index]
            if isinstance(results, DermnodeError):
                yield index, [BatchResult.from_error(labels[index], results)]
            else:
                unfinished_labels.remove(labels[index])
                yield index, results
    finally:
        task.output.discard_inputs(unfinished_labels)


@dataclass(frozen=True)
class _AnalysisTask:
    """Analyses one input. Each worker process has a copy, which loads a model on first use."""

    bundles: Mapping[str, ModelBundle]
    options: AnalysisOptions
    spacing_resolver: SpacingResolver
    output: OutputDirectory
    threads: int
    runners: dict[str, AnalysisRunner] = field(default_factory=dict)

    def __call__(self, item: tuple[str, BatchInput]) -> list[BatchResult]:
        input_label, batch_input = item
        if not (names := _select_analyses(batch_input, self.spacing_resolver.settings)):
            raise InputIgnoredError("The rules in the settings select no analysis for it.")
        identity = None if batch_input.header else batch_input.resolve_identity({})
        spacing = self.spacing_resolver.resolve_spacing(batch_input)
        first_number = batch_input.part or 1
        sources = enumerate(batch_input.read_sources(spacing, identity), first_number)
        runs = list(product(sources, names))
        results = []
        for suffix, ((number, source), name) in enumerate(runs, first_number):
            label = f"{input_label}-{suffix}" if len(runs) > 1 else input_label
            try:
                result = self._analyse_source(self._load_runner(name), source, label, number)
            except DermnodeError as error:
                self.output.discard_result(label)
                result = BatchResult.from_error(label, error)
            if len(names) > 1:
                result = replace(result, details={"analysis": name} | result.details)
            results.append(result)
        return results

    def _load_runner(self, name: str) -> AnalysisRunner:
        """Raises JobHeldError if the analysis, or one that it requires, has no model."""
        if name not in self.runners:
            store = ModelStore(self.spacing_resolver.settings.data_dir)
            bundles = {
                step.name: self.bundles.get(step.name) or load_model_bundle(store, None, step.name)
                for step in list_with_requirements(name)
            }
            self.runners[name] = AnalysisRunner(name, bundles, self.threads)
        return self.runners[name]

    def _analyse_source(
        self, runner: AnalysisRunner, source: Source, label: str, number: int
    ) -> BatchResult:
        dicom_directory = self.output.get_dicom_directory(label)
        dicom_directory.mkdir(parents=True, exist_ok=True)
        analysis = runner.analyse(source, self.options, dicom_directory, number)
        summary_path = self.output.get_summary_path(label)
        summary_path.parent.mkdir(exist_ok=True)
        Image.fromarray(analysis.summary_image).save(summary_path, compress_level=1)
        fingerprints = {digest for card in runner.cards for digest in card.training.fingerprints}
        details = {
            column: cell
            for finding in reversed(list(analysis.findings.values()))
            for column, cell in finding.get_csv_cells().items()
        } | {
            "scale": source.scale_note,
            "cautions": " ".join(note.text for note in analysis.notes),
            "model": "; ".join(card.label for card in reversed(runner.cards)),
            "trained_on": "yes"
            if fingerprints and compute_fingerprint(source) in fingerprints
            else "",
            "use": "research only" if self.options.research else "not for diagnosis",
            "picture": summary_path.relative_to(self.output.path).as_posix(),
            "dicom": dicom_directory.relative_to(self.output.path).as_posix(),
        }
        return BatchResult(
            label,
            BatchState.DONE,
            measurements=analysis.measurements,
            classifications=analysis.classifications,
            notes=analysis.notes,
            details=details,
        )
