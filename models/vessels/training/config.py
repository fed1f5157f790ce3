"""Training options. This module does not import torch, so that the CLI can import it."""

from dataclasses import dataclass, field

from models.vessels.architecture import Architecture
from models.vessels.preprocessing import PreprocessingConfig


@dataclass(frozen=True)
class TrainingConfig:
    """The options of `train_model`. `batch_size` counts patches."""

    architecture: Architecture = Architecture.COMPACT
    preprocessing: PreprocessingConfig = field(default_factory=PreprocessingConfig)
    steps: int = 1500
    batch_size: int = 16
    seed: int = 0
