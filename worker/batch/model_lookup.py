"""Resolves the models that a command line names."""

from collections.abc import Iterable
from pathlib import Path

from models.bundle import CARD_FILE, WEIGHTS_FILES, ModelBundle
from models.errors import DermnodeError
from worker.datasets.ledger import check_paths_absent
from worker.storage.model_store import ModelStore


def resolve_model_directory(store: ModelStore, name: str) -> Path:
    """Resolve `name`: a bundle's directory, or the name or hash prefix of a model in `store`."""
    path = Path(name)
    if (path / CARD_FILE).exists() or path.name != name:
        return path
    return store.find_directory(name)


def check_new_bundle(directory: Path, extra_names: Iterable[str] = ()) -> None:
    """Raise DermnodeError if a bundle, with files of `extra_names`, would overwrite a file."""
    if (directory / CARD_FILE).exists() or directory.is_file():
        raise DermnodeError(f"{directory} already exists; choose another directory")
    names = (CARD_FILE, *WEIGHTS_FILES, *extra_names)
    check_paths_absent((directory / name for name in names), "directory")


def load_model_bundle(store: ModelStore, name: str | None, kind: str) -> ModelBundle:
    """Load the named model, or else the active one. Raises DermnodeError if not of `kind`."""
    bundle = ModelBundle.load(
        resolve_model_directory(store, name) if name else store.get_active_directory(kind)
    )
    if bundle.card.kind != kind:
        raise DermnodeError(f"{name} is a {bundle.card.kind} model, but a {kind} model is required")
    return bundle


def load_named_bundles(store: ModelStore, names: Iterable[str]) -> dict[str, ModelBundle]:
    """Load the named models, by analysis. Raises DermnodeError if one analysis has two."""
    bundles: dict[str, ModelBundle] = {}
    for name in names:
        bundle = ModelBundle.load(resolve_model_directory(store, name))
        first_card = bundles.setdefault(bundle.card.kind, bundle).card
        if first_card.sha256 != bundle.card.sha256:
            raise DermnodeError(
                f"--model names two {first_card.kind} models, {first_card.label} and "
                f"{bundle.card.label}; give one for each analysis"
            )
    return bundles
