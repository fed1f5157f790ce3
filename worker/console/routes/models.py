"""The models of each analysis: comparison, cards and activation."""

from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from db.audit import query
from db.audit.events import Action
from models.bundle import ModelCard
from worker.admin.models import activate_model
from worker.analyses.registry import ANALYSES, find_unmet_criterion, get_analysis
from worker.console.auth import Admin, Viewer
from worker.console.middleware import redirect_to
from worker.console.routes.annotations import ANNOTATED_ANALYSIS
from worker.console.templating import render_page
from worker.node import Node
from worker.text.number_formatting import format_metric

router = APIRouter(prefix="/models")

_MAX_ACTIVATION_RECORDS = 100


@dataclass(frozen=True)
class InstalledModel:
    """A shipped or added model of a registered analysis."""

    card: ModelCard
    directory: Path
    is_active: bool
    is_previous: bool
    """It was active before the active one."""

    @property
    def is_shipped(self) -> bool:
        return self.directory == get_analysis(self.card.kind).shipped_directory

    @property
    def unmet_criterion(self) -> str | None:
        return find_unmet_criterion(self.card)

    @property
    def metrics(self) -> dict[str, str]:
        """The formatted evaluation metrics. KEY_min and KEY_max are merged into KEY."""
        values = self.card.evaluation.figures if self.card.evaluation else {}
        metrics = {key: format_metric(key, value) for key, value in values.items()}
        for key in values:
            if {f"{key}_min", f"{key}_max"} <= metrics.keys():
                minimum, maximum = metrics.pop(f"{key}_min"), metrics.pop(f"{key}_max")
                metrics[key] += f" (range {minimum} to {maximum})"
        return metrics


@router.get("")
def show_comparison(request: Request, context: Viewer) -> Response:
    """Show the models of each registered analysis side by side."""
    models = _list_models(context.node)
    analyses = [
        (analysis, [model for model in models if model.card.kind == name])
        for name, analysis in ANALYSES.items()
    ]
    return render_page(
        request, "models.html", analyses=analyses, annotated_analysis=ANNOTATED_ANALYSIS
    )


@router.get("/{sha256}")
def show_card(request: Request, context: Viewer, sha256: str) -> Response:
    """Show one model's card."""
    model = _get_model_or_404(context.node, sha256)
    return render_page(request, "model.html", model=model, analysis=get_analysis(model.card.kind))


@router.post("/{sha256}/activate")
def set_active_model(context: Admin, sha256: str) -> Response:
    """Use this model from the next job on."""
    model = _get_model_or_404(context.node, sha256)
    activate_model(context.node, model.directory, context.user_name)
    return redirect_to("/models")


def _get_model_or_404(node: Node, sha256: str) -> InstalledModel:
    for model in _list_models(node):
        if model.card.sha256 == sha256:
            return model
    raise HTTPException(HTTPStatus.NOT_FOUND, "This node has no model with that hash.")


def _list_models(node: Node) -> list[InstalledModel]:
    """Return the active models, then the others from newest to oldest."""
    with node.database.read() as session:
        audit_filter = query.AuditFilter(action=Action.ACTIVATE_MODEL)
        activations = query.get_page(session, audit_filter, size=_MAX_ACTIVATION_RECORDS).records
    cards = node.models.list_models()
    directories = {card.sha256: directory for directory, card in cards.items()}
    active = node.models.list_active_directories().values()
    # Oldest first. The shipped models were active before any activation.
    history = [
        *(analysis.shipped_directory for analysis in ANALYSES.values()),
        *(directories.get(record.model_sha256 or "") for record in reversed(activations)),
    ]
    previous = {cards[path].kind: path for path in history if path and path not in active}.values()
    models = (
        InstalledModel(card, directory, directory in active, directory in previous)
        for directory, card in reversed(cards.items())
    )
    return sorted(models, key=lambda model: not model.is_active)
