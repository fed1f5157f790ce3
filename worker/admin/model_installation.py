"""The workflow of `models add` and `models activate`."""

from pathlib import Path

from models.bundle import ModelBundle, ModelCard
from worker.admin.models import activate_model, add_model
from worker.config.schema import Settings
from worker.node import Node


def install_model(settings: Settings, directory: Path, actor: str, *, activate: bool) -> ModelCard:
    """Copy a bundle into the data directory unless it is there, and optionally activate it.

    Raises InvalidBundleError before the data directory is created.
    """
    card = ModelBundle.load(directory).card
    node = Node.open(settings)
    if directory not in node.models.list_models():
        directory = add_model(node, directory, actor)
    if activate:
        activate_model(node, directory, actor)
    return card
