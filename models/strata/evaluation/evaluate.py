"""Evaluation of a model on annotated stacks that it was not trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from models.bundle import DataOrigin, Evaluation
from models.errors import DermnodeError, InputDeclinedError
from models.strata.evaluation import metrics
from models.strata.evaluation.metrics import Comparison
from models.strata.findings import Estimator, StrataFinding
from models.strata.model import StrataModel
from models.strata.training.dataset import AnnotatedStack


@dataclass(frozen=True)
class Prediction:
    """The finding for one example, or the reason why it was declined."""

    example: AnnotatedStack
    finding: StrataFinding | None = None
    decline_reason: str = ""
    """Why there is no finding."""
    depths_um: tuple[float, ...] = ()


@dataclass(frozen=True)
class EvaluationResult:
    """The predictions for a test set, and their metrics."""

    predictions: tuple[Prediction, ...]
    comparisons: tuple[Comparison, ...]
    """Of the stacks that were measured."""
    evaluation: Evaluation

    @classmethod
    def from_predictions(
        cls, predictions: Sequence[Prediction], images: DataOrigin, estimator: Estimator
    ) -> Self:
        """Compute the metrics. A declined stack counts only in `declined_share`."""
        if not predictions:
            raise DermnodeError("there are no stacks to evaluate on")
        comparisons = tuple(
            Comparison.from_finding(prediction.example, prediction.finding, prediction.depths_um)
            for prediction in predictions
            if prediction.finding
        )
        declined_count = len(predictions) - len(comparisons)
        evaluation = Evaluation(
            description=f"The {estimator} estimator against annotations."
            + (f" Not counted, because declined: {declined_count} more." if declined_count else ""),
            images=images,
            subjects=len({comparison.example.subject for comparison in comparisons}),
            samples=len(comparisons),
            figures=metrics.compute_metrics(comparisons)
            | {"declined_share": round(declined_count / len(predictions), 4)},
        )
        return cls(tuple(predictions), comparisons, evaluation)


def evaluate_model(
    model: StrataModel,
    examples: Iterable[AnnotatedStack],
    images: DataOrigin,
    estimator: Estimator = Estimator.ORDERED,
) -> EvaluationResult:
    """Analyse `examples` and compute the metrics. Raises DermnodeError if there are none."""
    return EvaluationResult.from_predictions(
        [_predict_stack(model, example, estimator) for example in examples], images, estimator
    )


def _predict_stack(model: StrataModel, example: AnnotatedStack, estimator: Estimator) -> Prediction:
    try:
        stack = example.load_stack()
        finding = model.analyse(stack, estimator=estimator)
    except InputDeclinedError as error:
        return Prediction(example, decline_reason=str(error))
    return Prediction(example, replace(finding, images={}), depths_um=stack.depths_um)
