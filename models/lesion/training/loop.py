"""The optimisation loop, with weight averaging and checkpoints."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Module, functional
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from models.errors import DermnodeError
from models.lesion.training.config import TrainingConfig
from models.lesion.training.network import LesionNetwork
from models.lesion.training.sampler import BatchSampler
from models.progress import ProgressCallback

_WARM_UP_FRACTION = 0.05
_AVERAGING_FRACTION = 0.15
"""The time constant of the weights' moving average, as a fraction of the step count."""
_REPORT_INTERVAL_STEPS = 10
_CHECKPOINT_INTERVAL_STEPS = {"cpu": 100}
_DEFAULT_CHECKPOINT_INTERVAL_STEPS = 1000


@dataclass(frozen=True)
class Checkpoint:
    """Where a run saves its state, and a digest of everything that defines the run."""

    path: Path
    run_digest: str


def fit_network(
    network: LesionNetwork,
    sampler: BatchSampler,
    config: TrainingConfig,
    device: torch.device,
    checkpoint: Checkpoint | None,
    report_progress: ProgressCallback,
) -> None:
    """Train `network` in place, and leave it on the CPU with the averaged weights.

    Resumes from `checkpoint` if its file exists. Raises DermnodeError if another run wrote that
    file, or if the loss is not finite.
    """
    network.to(device).train()
    optimiser = torch.optim.AdamW(_group_parameters(network, config), fused=True)
    scheduler = LambdaLR(
        optimiser, lambda step: _compute_rate_factor(step / config.step_count, config.step_count)
    )
    decay = max(1 - 1 / (_AVERAGING_FRACTION * config.step_count), 0)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=False)
    parts: dict[str, Module | Optimizer | LRScheduler] = {
        "network": network,
        "average": average,
        "optimiser": optimiser,
        "scheduler": scheduler,
    }
    if checkpoint is not None and checkpoint.path.exists():
        state = torch.load(checkpoint.path, map_location=device)
        if state["run_digest"] != checkpoint.run_digest:
            raise DermnodeError(
                f"the checkpoint {checkpoint.path} is from a run with other images or settings; "
                "delete it to start again"
            )
        for name, part in parts.items():
            part.load_state_dict(state[name])

    interval = _CHECKPOINT_INTERVAL_STEPS.get(device.type, _DEFAULT_CHECKPOINT_INTERVAL_STEPS)
    use_bfloat16 = _supports_bfloat16(device)
    for step in range(scheduler.last_epoch + 1, config.step_count + 1):
        # Seeding each step makes a resumed run draw the same batches as an uninterrupted one.
        torch.manual_seed(config.seed * config.step_count + step)
        images, masks = sampler.sample_batch(config.batch_size)
        with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
            logits = network(images)
        loss = compute_loss(logits, functional.avg_pool2d(masks, 2))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        scheduler.step()
        average.update_parameters(network)
        is_last = step == config.step_count
        if is_last or step % _REPORT_INTERVAL_STEPS == 0:
            if not loss.isfinite():
                raise DermnodeError(f"training diverged: the loss at step {step} is {loss.item()}")
            if checkpoint is not None and (is_last or step % interval == 0):
                state = {name: part.state_dict() for name, part in parts.items()}
                _save_checkpoint(checkpoint, state)
            report_progress("Training", step, config.step_count)
    network.load_state_dict(average.module.state_dict())
    network.cpu().eval()


def compute_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return cross-entropy plus the mean soft Jaccard loss of the images that have a lesion."""
    probabilities = logits.sigmoid()
    intersection = (probabilities * masks).sum((1, 2, 3))
    union = (probabilities + masks).sum((1, 2, 3)) - intersection
    has_lesion = masks.amax((1, 2, 3)) > 0
    jaccard_loss = (1 - intersection / (union + 1)) * has_lesion
    return functional.binary_cross_entropy_with_logits(logits, masks) + jaccard_loss.mean()


def _supports_bfloat16(device: torch.device) -> bool:
    """Whether `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _compute_rate_factor(progress: float, step_count: int) -> float:
    warm_up = min((progress + 1 / step_count) / _WARM_UP_FRACTION, 1)
    return warm_up * (0.55 + 0.45 * math.cos(math.pi * progress))


def _group_parameters(network: LesionNetwork, config: TrainingConfig) -> list[dict[str, object]]:
    """Return AdamW parameter groups with layer-wise learning rate decay."""
    block_count = len(network.encoder.blocks)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        rate = config.decoder_learning_rate
        if name.startswith("encoder."):
            depth = int(name.split(".")[2]) + 1 if name.startswith("encoder.blocks.") else 0
            rate = config.encoder_learning_rate * config.layer_decay ** (block_count - depth)
        weight_decay = 0.05 if name.endswith("weight") and parameter.ndim > 1 else 0
        groups.setdefault((rate, weight_decay), []).append(parameter)
    return [
        {"params": parameters, "lr": rate, "weight_decay": weight_decay}
        for (rate, weight_decay), parameters in groups.items()
    ]


def _save_checkpoint(checkpoint: Checkpoint, state: dict[str, object]) -> None:
    checkpoint.path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = checkpoint.path.with_name(f"{checkpoint.path.name}.partial")
    torch.save(state | {"run_digest": checkpoint.run_digest}, partial_path)
    partial_path.replace(checkpoint.path)
