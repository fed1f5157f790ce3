"""Prints a model's card."""

from models.bundle import Evaluation, ModelCard
from worker.analyses.registry import find_unmet_criterion
from worker.cli.output import escape_control_characters, print_line, print_table
from worker.text.number_formatting import format_count, format_metric


def serialise_card(card: ModelCard) -> dict[str, object]:
    """Return the content of card.json, with the unmet acceptance criterion if there is one."""
    return card.model_dump(mode="json", by_alias=True) | {
        "lacking_evidence": find_unmet_criterion(card)
    }


def print_card(card: ModelCard) -> None:
    """Print the training data, limits, evaluation and permitted use of a model."""
    training = card.training
    lines = [
        f"{card.label}, a {card.kind} model",
        card.scope,
        f"Training: {training.samples} samples of {training.subjects} subjects. "
        f"{training.description}",
        *(f"Limit: {limit}" for limit in card.limits),
    ]
    print(*map(escape_control_characters, lines), sep="\n")
    if card.evaluation:
        print_evaluation(card.evaluation)
    print(describe_permitted_use(card))


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the size of the test set, and a table of the metrics."""
    samples = format_count(evaluation.samples, f"{evaluation.images} sample")
    subjects = format_count(evaluation.subjects, "unseen subject")
    print_line(f"Evaluation: {samples} of {subjects}. {evaluation.description}")
    print()
    rows = ((name, format_metric(name, value)) for name, value in evaluation.figures.items())
    print_table(("Metric", "Value"), rows)
    print()


def describe_permitted_use(card: ModelCard) -> str:
    """Return a sentence that says whether the model may measure patients, and why not."""
    if criterion := find_unmet_criterion(card):
        return f"It measures only phantoms, or with --research: {criterion}."
    return "It may measure patients."
