"""The hyperparameters of a training run. Importing this module does not import torch."""

from dataclasses import dataclass

from models.errors import DermnodeError

MAX_BLOCK_COUNT = 12


@dataclass(frozen=True)
class TrainingConfig:
    """The defaults are those of `models.lesion.rebuild`."""

    step_count: int = 1200
    batch_size: int = 8
    block_count: int = 8
    """The number of transformer blocks kept. Fine-tuning uses that of the initial bundle."""
    encoder_learning_rate: float = 6e-5
    """Of the last block."""
    layer_decay: float = 0.8
    """The ratio of each block's learning rate to that of the next."""
    decoder_learning_rate: float = 1e-3
    drop_path_rate: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in (("step_count", self.step_count), ("batch_size", self.batch_size)):
            if value < 1:
                raise DermnodeError(f"{name} must be at least 1, not {value}")
        if not 1 <= self.block_count <= MAX_BLOCK_COUNT:
            raise DermnodeError(
                f"block_count must be from 1 to {MAX_BLOCK_COUNT}, not {self.block_count}"
            )
