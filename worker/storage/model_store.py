"""The model bundles in the data directory, and the active one of each analysis.

Every process that shares the directory uses a newly activated model from its next job on.
"""

from collections.abc import Callable
from pathlib import Path

from models.bundle import ModelBundle, ModelCard, read_card
from models.errors import DermnodeError, JobHeldError
from worker.analyses.registry import ANALYSES, get_analysis, list_with_requirements
from worker.storage.atomic_write import write_atomically

_MIN_HASH_PREFIX_LENGTH = 6
"""A shorter prefix could be a mistyped name, and select a model by chance."""


class ModelStore:
    """Added bundles are in `models/SHA256/`; `models/active-ANALYSIS` names the active one."""

    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / "models"

    def get_active_directory(self, analysis_name: str) -> Path:
        """Return the bundle directory that an analysis uses. Raises JobHeldError if it has none."""
        if directory := self._find_active_directory(analysis_name):
            return directory
        raise JobHeldError(
            f"There is no {analysis_name} model."
            " Add one with `dermnode models add`, and activate it."
        )

    def get_active_card(self, analysis_name: str) -> ModelCard:
        """Read the card of an analysis's active bundle. Raises JobHeldError if it has none."""
        return read_card(self.get_active_directory(analysis_name))

    def list_active_directories(self) -> dict[str, Path]:
        """Return the active bundle directory of each analysis that has one."""
        return {name: path for name in ANALYSES if (path := self._find_active_directory(name))}

    def load_active_bundles(self, analysis_name: str) -> dict[str, ModelBundle]:
        """Load the active bundles of an analysis and of those that it requires, by name."""
        steps = list_with_requirements(analysis_name)
        return {step.name: ModelBundle.load(self.get_active_directory(step.name)) for step in steps}

    def list_models(self) -> dict[Path, ModelCard]:
        """Return every card by its directory: shipped bundles, then added ones, oldest first."""
        added = sorted(self._root.glob("[0-9a-f]" * 64), key=lambda path: path.stat().st_mtime)
        shipped = filter(None, (analysis.shipped_directory for analysis in ANALYSES.values()))
        return {path: read_card(path) for path in (*shipped, *added)}

    def find_directory(self, name: str) -> Path:
        """Return the one bundle with this name or hash prefix. Raises DermnodeError otherwise."""
        matches = [
            path
            for path, card in self.list_models().items()
            if name in (card.name, f"{card.name} {card.version}")
            or (len(name) >= _MIN_HASH_PREFIX_LENGTH and card.sha256.startswith(name))
        ]
        if len(matches) != 1:
            message = "several models match" if matches else "no model matches"
            raise DermnodeError(f"{message} {name!r}; give a hash from `dermnode models list`")
        return matches[0]

    def add_bundle(
        self, bundle: ModelBundle, before_commit: Callable[[], object] = lambda: None
    ) -> Path:
        """Store `bundle` unless it is present, and return its directory.

        `before_commit` runs once the files are written. If it raises, nothing is added.
        """
        get_analysis(bundle.card.kind)  # raises UnknownAnalysisError
        for directory, card in self.list_models().items():
            if card.sha256 == bundle.card.sha256:
                before_commit()
                return directory
        directory = self._root / bundle.card.sha256
        with write_atomically(directory) as temporary_path:
            bundle.save(temporary_path)
            before_commit()
        return directory

    def activate_bundle(self, directory: Path) -> ModelCard:
        """Make a bundle from `list_models` active, without checking its weights."""
        card = read_card(directory)
        pointer = self._get_pointer_path(card.kind)
        if directory == get_analysis(card.kind).shipped_directory:
            pointer.unlink(missing_ok=True)
        else:
            with write_atomically(pointer) as temporary_path:
                temporary_path.write_text(directory.name)
        return card

    def _find_active_directory(self, analysis_name: str) -> Path | None:
        try:
            return self._root / self._get_pointer_path(analysis_name).read_text()
        except FileNotFoundError:
            return get_analysis(analysis_name).shipped_directory

    def _get_pointer_path(self, analysis_name: str) -> Path:
        return self._root / f"active-{analysis_name}"
