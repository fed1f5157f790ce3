"""`dermnode analyze` on a directory of 100 inputs, from the command's start to its end."""

import csv
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from benchmarks.report import Row, print_rows
from dicom_node.conversion.converter import write_stack
from dicom_node.conversion.iod_builder import Identity
from models.strata.simulator import simulate_stack
from models.vessels.simulator import simulate_photograph

PHOTOGRAPH_COUNT, STACK_COUNT = 95, 4
DISTINCT_PHOTOGRAPH_COUNT = 10
"""The others are copies, which cost as much: nothing is cached between inputs."""


@dataclass(frozen=True)
class RunResult:
    wall_s: float
    cpu_s: float
    states: Counter[str]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _write_inputs(directory / "inputs", seed=random.randrange(10**9))
        _run_analyze(
            directory, "inputs/stack-0", cores=1
        )  # compiles the kernels, once per installation
        photograph = _run_analyze(directory, "inputs/photograph-0.jpg", cores=2)
        stack = _run_analyze(directory, "inputs/stack-0", cores=2)
        one_core, two_cores = (_run_analyze(directory, "inputs", cores) for cores in (1, 2))
    busy_cores = two_cores.cpu_s / two_cores.wall_s
    return [
        Row(
            f"`analyze` on {PHOTOGRAPH_COUNT} simulated 1024x768 photographs, "
            f"{STACK_COUNT} simulated 50-section stacks and a truncated file",
            f"{two_cores.wall_s:.1f} s with {busy_cores:.2f} cores busy; "
            f"{one_core.wall_s / two_cores.wall_s:.2f}x as fast as on one core "
            f"({one_core.wall_s:.1f} s)",
            "uses both cores",
            busy_cores >= 1.7,
        ),
        Row(
            "The truncated file among them",
            ", ".join(f"{count} {state}" for state, count in two_cores.states.items()),
            "does not stop the rest",
            two_cores.states == Counter(done=PHOTOGRAPH_COUNT + STACK_COUNT, declined=1),
        ),
        Row(
            "`analyze` on one input, start-up included",
            f"{photograph.wall_s:.1f} s for a photograph, {stack.wall_s:.1f} s for a stack",
        ),
    ]


def _write_inputs(directory: Path, seed: int) -> None:
    for number in range(STACK_COUNT):
        stack = simulate_stack(seed + number).stack
        write_stack(stack, Identity(f"S{number}", phantom=True), directory / f"stack-{number}")
    paths = [directory / f"photograph-{number}.jpg" for number in range(PHOTOGRAPH_COUNT)]
    for number, path in enumerate(paths):
        if number < DISTINCT_PHOTOGRAPH_COUNT:
            Image.fromarray(simulate_photograph(seed + number).rgb).save(path, quality=90)
        else:
            shutil.copy(paths[number % DISTINCT_PHOTOGRAPH_COUNT], path)
    (directory / "a-truncated-file.jpg").write_bytes(paths[0].read_bytes()[:5000])


def _run_analyze(directory: Path, inputs: str, cores: int) -> RunResult:
    command = [sys.executable, "-m", "worker", "analyze", inputs, "--out=out", f"--cores={cores}"]
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, cwd=directory, capture_output=True, check=False)
    wall_s, after = time.perf_counter() - start, os.times()
    with (directory / "out" / "measurements.csv").open(encoding="utf-8-sig", newline="") as table:
        states = Counter(row["state"] for row in csv.DictReader(table))
    shutil.rmtree(directory / "out")
    user_s = after.children_user - before.children_user
    return RunResult(wall_s, user_s + after.children_system - before.children_system, states)


if __name__ == "__main__":
    print_rows(measure())
