"""Training on simulated stacks. Each of the two takes about ten minutes.

python -m benchmarks.strata_training                 time and memory for a set of the paper's size
python -m benchmarks.strata_training curve [SEED]    accuracy from 5 to 200 stacks
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.report import Row, print_rows
from benchmarks.strata import generate_seed, get_peak_memory_gb, run_in_subprocess
from models.holdout import Split
from models.images import Stack
from models.strata.rebuild import TRAINING_DATA, build_annotated_stack, simulate_annotated_stacks
from models.strata.simulator import simulate_stack
from models.strata.training.train import train_model

_PAPER_STACKS, _PAPER_SUBJECTS, _PAPER_SECTIONS = 308, 54, 52
_CURVE_SIZES = (5, 10, 20, 50, 200)
_TEST_STACK_COUNT = 60


def measure() -> list[Row]:
    """Measure the time and memory of training on a dataset of the paper's size."""
    minutes, memory_gb = run_in_subprocess(_time_paper_sized_training, generate_seed())
    title = f"Training on {_PAPER_STACKS} simulated stacks, none held out, on two cores"
    return [
        Row(title, f"{minutes:.1f} min", "under 20 min", minutes < 20),
        Row("Its memory", f"{memory_gb:.1f} GB", "under 4 GB", memory_gb < 4),
    ]


def measure_learning_curve(first_seed: int, sizes: Sequence[int] = _CURVE_SIZES) -> Iterator[Row]:
    """Seed 1000 gives the shipped model's own training and test stacks."""
    threads, first_test_seed = os.cpu_count() or 1, first_seed + max(_CURVE_SIZES)
    training = simulate_annotated_stacks(
        range(first_seed, first_seed + max(sizes)), Split.TRAIN, threads
    )
    test = simulate_annotated_stacks(
        range(first_test_seed, first_test_seed + _TEST_STACK_COUNT), Split.TEST, threads
    )
    for size in sizes:
        evaluation = train_model(
            training[:size] + test, TRAINING_DATA, threads=threads
        ).bundle.card.evaluation
        assert evaluation is not None
        accuracy, error_um = (
            evaluation.figures[key] for key in ("accuracy", "mean_interface_error_um")
        )
        declined = f"{_TEST_STACK_COUNT - evaluation.samples} of {_TEST_STACK_COUNT} declined"
        yield Row(f"{size} stacks", f"accuracy {accuracy:.1%}, error {error_um:.1f} µm, {declined}")


def _time_paper_sized_training(first_seed: int) -> tuple[float, float]:
    """Simulated at 2 µm per pixel, which is quicker, and enlarged to 1000 x 1000 on loading."""

    def load_stack(path: Path, stack: Stack) -> Stack:
        sections = np.load(path).repeat(4, axis=1).repeat(4, axis=2)
        return replace(stack, sections=list(sections), pixel_um=0.5)

    with tempfile.TemporaryDirectory() as directory:
        examples = []
        for seed in range(first_seed, first_seed + _PAPER_STACKS):
            subject = first_seed + seed % _PAPER_SUBJECTS
            simulated = simulate_stack(
                seed, subject=subject, sections=_PAPER_SECTIONS, size_px=250, pixel_um=2.0
            )
            np.save(path := Path(directory, f"{seed}.npy"), simulated.stack.sections)
            from_disk = partial(load_stack, path, replace(simulated.stack, sections=()))
            examples.append(
                replace(build_annotated_stack(simulated, "", Split.TRAIN), load=from_disk)
            )
        start = time.perf_counter()
        train_model(examples, TRAINING_DATA, threads=2)
        return (time.perf_counter() - start) / 60, get_peak_memory_gb()


if __name__ == "__main__":
    if sys.argv[1:2] == ["curve"]:
        print_rows(measure_learning_curve(int(sys.argv[2]) if sys.argv[2:] else generate_seed()))
    else:
        print_rows(measure())
