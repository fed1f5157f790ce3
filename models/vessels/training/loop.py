"""The training loop. An interrupted run resumes to the same weights."""

import math
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from models.errors import DermnodeError
from models.vessels.training.batch import TrainingBatch
from models.vessels.training.losses import compute_loss, compute_paper_loss
from models.vessels.training.muon import Muon
from models.vessels.training.networks import CompactNet
from models.vessels.training.weight_tying import WeightTying

Progress = Callable[[int, int, float], None]
"""Called after each step with the completed steps, the total steps and the loss."""

_CHECKPOINT_INTERVAL_S = 30


@dataclass(frozen=True)
class Checkpoint:
    """The file in which a run saves its state."""

    path: Path
    run_digest: str
    """Identifies the data and options, so that a run never resumes from another's state."""


@dataclass(frozen=True)
class Schedule:
    """The length, random seed and learning rate of one run."""

    steps: int
    seed: int
    lr_scale: float = 1
    """Multiplies the optimisers' base learning rates."""
    decay_fraction: float = 0.7
    """The fraction of `steps`, at the end, in which the learning rate falls to 0."""

    def get_lr_factor(self, step: int) -> float:
        """Return the factor at `step`: linear warm-up, plateau, then linear decay to 0."""
        remaining_fraction = 1 - step / self.steps
        return self.lr_scale * min((step + 1) / 20, 1, remaining_fraction / self.decay_fraction)


def fit_network(
    network: nn.Module,
    sample_batch: Callable[[Generator], TrainingBatch],
    schedule: Schedule,
    device: torch.device,
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> None:
    """Train `network` in place on `device`, and leave it on the CPU in evaluation mode."""
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    weight_tying, optimisers = WeightTying(network), _build_optimisers(network)
    weight_tying.tie_weights()
    completed_steps = _load_checkpoint(checkpoint, network, optimisers) if checkpoint else 0
    loss_function = compute_loss if isinstance(network, CompactNet) else compute_paper_loss
    saved_at = time.monotonic()
    for step in range(completed_steps, schedule.steps):
        batch = sample_batch(np.random.default_rng([schedule.seed, step]))
        loss = loss_function(predict_outputs(network, batch.features), batch)
        network.zero_grad()
        loss.backward()
        weight_tying.tie_gradients()
        nn.utils.clip_grad_norm_(network.parameters(), 2)
        lr_factor = schedule.get_lr_factor(step)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * lr_factor
            with _autocast(device):
                optimiser.step()
        weight_tying.tie_weights()
        # Reading the loss waits for the device, so it is done once, after all work is queued.
        if not math.isfinite(loss_value := loss.item()):
            raise DermnodeError(f"training diverged at step {step + 1}; try another seed")
        is_last = step + 1 == schedule.steps
        if checkpoint and (is_last or time.monotonic() - saved_at >= _CHECKPOINT_INTERVAL_S):
            _save_checkpoint(checkpoint, network, optimisers, step + 1)
            saved_at = time.monotonic()
        progress(step + 1, schedule.steps, loss_value)
    network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`; "auto" prefers CUDA. Raises DermnodeError if unusable."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, RuntimeError) as error:
        raise DermnodeError(f"torch cannot use the device {name!r} here; try cpu") from error


def _build_optimisers(network: nn.Module) -> list[torch.optim.Optimizer]:
    if not isinstance(network, CompactNet):
        return [torch.optim.Adam(network.parameters(), 1e-4)]
    trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
    kernels = [p for name, p in trained.items() if p.ndim == 4 and "head" not in name]
    others = [p for p in trained.values() if all(p is not kernel for kernel in kernels)]
    return [Muon(kernels, 0.02), torch.optim.Adam(others, 0.006)]


def predict_outputs(network: nn.Module, features: Tensor) -> list[Tensor]:
    """Run `network` in bfloat16 where the device supports it, and return float32 logits."""
    with _autocast(features.device):
        outputs = network(features.contiguous(memory_format=torch.channels_last))
    return [output.float() for output in outputs]


def _autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, _has_native_bfloat16(device))


@cache
def _has_native_bfloat16(device: torch.device) -> bool:
    """Native bfloat16 halves the step time; emulated bfloat16 is several times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _save_checkpoint(
    checkpoint: Checkpoint,
    network: nn.Module,
    optimisers: list[torch.optim.Optimizer],
    completed_steps: int,
) -> None:
    state = {
        "run": checkpoint.run_digest,
        "done": completed_steps,
        "network": network.state_dict(),
        "optimisers": [optimiser.state_dict() for optimiser in optimisers],
    }
    checkpoint.path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = checkpoint.path.with_name(checkpoint.path.name + ".partial")
    torch.save(state, temporary_path)
    temporary_path.replace(checkpoint.path)


def _load_checkpoint(
    checkpoint: Checkpoint, network: nn.Module, optimisers: list[torch.optim.Optimizer]
) -> int:
    if not checkpoint.path.exists():
        return 0
    try:
        state = torch.load(checkpoint.path, "cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise DermnodeError(
            f"{checkpoint.path} is not a readable checkpoint; delete it to start again"
        ) from error
    if state.get("run") != checkpoint.run_digest:
        raise DermnodeError(
            f"{checkpoint.path} is from a run with other images or options; "
            "repeat that run, or delete the file to start again"
        )
    network.load_state_dict(state["network"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    return int(state["done"])
