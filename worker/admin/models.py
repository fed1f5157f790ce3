"""Adding and activating models, with audit records."""

from pathlib import Path

from db.audit.events import Action
from models.bundle import ModelBundle, ModelCard
from worker.node import Node


def add_model(node: Node, directory: Path, actor: str) -> Path:
    """Copy a bundle into the model store, and return the copy. Raises InvalidBundleError."""
    bundle = ModelBundle.load(directory)
    fields = _build_audit_fields(bundle.card, actor)
    return node.models.add_bundle(
        bundle, before_commit=lambda: node.database.record_event(Action.ADD_MODEL, **fields)
    )


def activate_model(node: Node, directory: Path, actor: str) -> ModelCard:
    """Verify and activate a bundle of the model store. The sweeper then queues held jobs."""
    card = ModelBundle.load(directory).card
    # The pointer changes under the write lock, so that records are in the order of activations.
    with node.database.write() as transaction:
        node.models.activate_bundle(directory)
        transaction.record_event(Action.ACTIVATE_MODEL, None, **_build_audit_fields(card, actor))
    return card


def _build_audit_fields(card: ModelCard, actor: str) -> dict[str, str]:
    return {"actor": actor, "model_sha256": card.sha256, "detail": f"{card.kind}: {card.label}"}
