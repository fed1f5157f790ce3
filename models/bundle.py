"""A model bundle: a directory with weights and a model card.

The bundle's hash covers the card's keys. To rename a field, keep its stored key as an alias.
"""

import hashlib
import json
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from models.errors import InvalidBundleError

SHIPPED_DIRECTORY = Path(__file__).with_name("shipped")
CARD_FILE = "card.json"
ONNX_WEIGHTS_FILE, NPZ_WEIGHTS_FILE = WEIGHTS_FILES = ("weights.onnx", "weights.npz")


class DataOrigin(StrEnum):
    """Whether a dataset has real or simulated images."""

    REAL = "real"
    SIMULATED = "simulated"


class _CardSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TrainingData(_CardSection):
    """The dataset that a model was trained on."""

    description: str
    images: DataOrigin
    body_sites: str = "not stated"
    skin: str = "not stated"
    """Normal or lesional."""
    subjects: int = 0
    samples: int = 0
    fingerprints: tuple[str, ...] = ()
    """Short hashes of the images trained on, so that they are never used to evaluate."""


class Evaluation(_CardSection):
    """Metrics on subjects that were not in the training data."""

    description: str
    images: DataOrigin
    subjects: int
    samples: int
    figures: dict[str, float]


class ModelCard(_CardSection):
    """A model's identity, training data, evaluation and parameters: the content of card.json."""

    format: Literal[1] = 1
    kind: str = Field(pattern=r"^[a-z][a-z0-9_]*$")
    """The name of the analysis."""
    name: str = Field(min_length=1, max_length=40)
    version: str = Field(min_length=1, max_length=20)
    sha256: str = ""
    """Hash of the weights and all other fields of this card. Set by `ModelBundle.create`."""
    training: TrainingData
    evaluation: Evaluation | None
    limits: tuple[str, ...] = ()
    """Known limitations, one sentence each."""
    parameters: dict[str, JsonValue] = {}

    @property
    def label(self) -> str:
        """The name, version and abbreviated hash."""
        return f"{self.name} {self.version} ({self.sha256[:12]})"

    @property
    def scope(self) -> str:
        """One sentence that goes with every result."""
        data = self.training
        evaluation_text = (
            f"evaluated on {self.evaluation.images} images" if self.evaluation else "not evaluated"
        )
        return (
            f"Trained on {data.images} images (body sites: {data.body_sites}; skin: {data.skin}); "
            f"{evaluation_text}."
        )


@dataclass(frozen=True)
class ModelBundle:
    """A model card and the content of its weights file."""

    card: ModelCard
    weights: bytes
    weights_file: str

    @classmethod
    def create(cls, card: ModelCard, weights: bytes, weights_file: str = ONNX_WEIGHTS_FILE) -> Self:
        """Return a bundle whose card has its `sha256` computed."""
        return cls(
            card.model_copy(update={"sha256": _compute_digest(card, weights)}),
            weights,
            weights_file,
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read a bundle and verify its hash. Raises InvalidBundleError."""
        card = read_card(directory)
        names = [name for name in WEIGHTS_FILES if (directory / name).exists()] or WEIGHTS_FILES
        try:
            weights = (directory / names[0]).read_bytes()
        except OSError as error:
            raise InvalidBundleError(f"{directory} has no readable {' or '.join(names)}") from error
        if _compute_digest(card, weights) != card.sha256:
            raise InvalidBundleError(
                f"the weights or the card in {directory} are damaged or were edited"
            )
        return cls(card, weights, names[0])

    @classmethod
    def load_shipped(cls, kind: str) -> Self:
        """Read the bundle that is in the package for the analysis named `kind`."""
        return cls.load(SHIPPED_DIRECTORY / kind)

    def save(self, directory: Path) -> None:
        """Write the weights and the card into `directory`, which is created if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / self.weights_file).write_bytes(self.weights)
        (directory / CARD_FILE).write_text(self.card.model_dump_json(indent=2) + "\n", "utf-8")


def read_card(directory: Path) -> ModelCard:
    """Read a bundle's card without verifying its hash. Raises InvalidBundleError."""
    try:
        return ModelCard.model_validate_json((directory / CARD_FILE).read_bytes())
    except OSError as error:
        raise InvalidBundleError(
            f"{directory} is not a model bundle: no readable {CARD_FILE}"
        ) from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise InvalidBundleError(
            f"{directory / CARD_FILE} is not valid: {location}: {first_error['msg']}"
        ) from error


def _compute_digest(card: ModelCard, weights: bytes) -> str:
    # Without defaults, so that a field added later leaves the hashes of older bundles as they are.
    fields = card.model_dump(mode="json", exclude={"sha256"}, exclude_defaults=True)
    return hashlib.sha256(weights + json.dumps(fields, sort_keys=True).encode()).hexdigest()
