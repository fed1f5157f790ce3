"""The evaluation report, as report.html and report.json."""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from models.strata.evaluation import metrics, plots
from models.strata.evaluation.evaluate import EvaluationResult
from models.strata.evaluation.metrics import Comparison
from models.strata.stratum import Stratum
from models.strata.training.grid_search import Trial

_TEMPLATES = Environment(
    loader=PackageLoader("models.strata.evaluation", "."),
    autoescape=True,
    undefined=StrictUndefined,
)


def write_report(
    evaluation_result: EvaluationResult, title: str, directory: Path, search: Sequence[Trial] = ()
) -> Path:
    """Write report.json and report.html into `directory`, and return the path of report.html."""
    comparisons = evaluation_result.comparisons
    report = {
        "model": title,
        **evaluation_result.evaluation.model_dump(mode="json"),
        "confusion": metrics.sum_confusion_matrices(comparisons).tolist() if comparisons else [],
        "subgroups": [
            {
                "column": column,
                "value": value,
                "stacks": len(members),
                **metrics.compute_metrics(members),
            }
            for (column, value), members in metrics.group_by_subgroup(comparisons).items()
        ],
        "stacks": [_describe_stack(comparison) for comparison in comparisons],
        "declined": [
            {
                "stack": prediction.example.name,
                "subject": prediction.example.subject,
                "reason": prediction.decline_reason,
            }
            for prediction in evaluation_result.predictions
            if not prediction.finding
        ],
        "search": [
            asdict(trial.hyperparameters) | {"accuracy": trial.accuracy} for trial in search
        ],
    }
    plot_images = []
    if comparisons:
        measured = [
            prediction for prediction in evaluation_result.predictions if prediction.finding
        ]
        pairs = list(zip(measured, comparisons, strict=True))
        plot_images = [plots.plot_agreement(comparisons), plots.plot_profiles(pairs)]
    page = _TEMPLATES.get_template("report.html").render(
        report,
        strata=list(Stratum),
        plot_images=[base64.b64encode(png).decode() for png in plot_images],
    )
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "report.json").write_text(json.dumps(report, indent=1) + "\n", "utf-8")
    (directory / "report.html").write_text(page, "utf-8")
    return directory / "report.html"


def _describe_stack(comparison: Comparison) -> dict[str, Any]:
    annotated, predicted = (
        [None if math.isnan(depth_um) else round(depth_um, 2) for depth_um in depths.tolist()]
        for depths in (comparison.annotated_um, comparison.predicted_um)
    )
    return {
        "stack": comparison.example.name,
        "subject": comparison.example.subject,
        "accuracy": round(metrics.compute_accuracy(comparison.confusion), 4),
        "marked_um": annotated,
        "found_um": predicted,
    }
