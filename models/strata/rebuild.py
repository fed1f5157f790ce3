"""Train the shipped strata model again: python -m models.strata.rebuild [DIRECTORY]"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from models.bundle import NPZ_WEIGHTS_FILE, SHIPPED_DIRECTORY, DataOrigin, ModelBundle, TrainingData
from models.holdout import Split
from models.progress import ProgressCallback
from models.strata import ANALYSIS_NAME
from models.strata.preprocessing import WORKING_PIXEL_UM, map_in_threads
from models.strata.simulator import SimulatedStack, simulate_stack
from models.strata.training.dataset import AnnotatedStack
from models.strata.training.train import train_model

TRAINING_SEEDS = range(1000, 1200)
TEST_SEEDS = range(1200, 1260)
TRAINING_DATA = TrainingData(
    description="Stacks from dermnode's simulator, two for each subject.",
    images=DataOrigin.SIMULATED,
    body_sites="none",
    skin="simulated normal",
)
_LIMITS = ("It has seen no real skin, and its figures say nothing about patients.",)


def build_annotated_stack(
    simulated: SimulatedStack, name: str, split: Split | None = None
) -> AnnotatedStack:
    """Pair a simulated stack with its ground truth."""
    return AnnotatedStack(
        lambda: simulated.stack,
        simulated.annotation,
        simulated.subject,
        name,
        simulated.groups,
        split,
    )


def simulate_annotated_stacks(
    seeds: Iterable[int], split: Split, threads: int
) -> list[AnnotatedStack]:
    """Simulate two stacks for each subject, at the working resolution to save memory."""

    def simulate_example(seed: int) -> AnnotatedStack:
        simulated = simulate_stack(seed, subject=seed // 2, size_px=250, pixel_um=WORKING_PIXEL_UM)
        return build_annotated_stack(simulated, f"seed {seed}", split)

    return map_in_threads(simulate_example, seeds, threads)


def rebuild_bundle(threads: int, progress: ProgressCallback) -> ModelBundle:
    """Simulate the training and test stacks, and train the shipped model on them."""
    progress("Simulating", 0, 1)
    examples = simulate_annotated_stacks(TRAINING_SEEDS, Split.TRAIN, threads)
    examples += simulate_annotated_stacks(TEST_SEEDS, Split.TEST, threads)
    result = train_model(
        examples,
        TRAINING_DATA,
        name="simulated-skin",
        version="1.1",
        threads=threads,
        progress=progress,
    )
    card = result.bundle.card
    card = card.model_copy(update={"limits": (*_LIMITS, *card.limits)})
    return ModelBundle.create(card, result.bundle.weights, NPZ_WEIGHTS_FILE)


def _print_stage(stage: str, completed: int, _total: int) -> None:
    if completed == 0:
        print(stage, flush=True)


if __name__ == "__main__":
    directory = Path(sys.argv[1]) if len(sys.argv) > 1 else SHIPPED_DIRECTORY / ANALYSIS_NAME
    bundle = rebuild_bundle(os.cpu_count() or 1, _print_stage)
    bundle.save(directory)
    print(f"Wrote {bundle.card.label} to {directory}: {bundle.card.evaluation}")
