"""The duration of short commands, including process start-up."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.report import Row, print_rows
from tests.support.deployment import Deployment
from tests.support.study_factories import write_photograph_study

TARGETS_S = {"--help": 0.3, "jobs list": 1, "jobs show 1": 1, "audit list": 1, "models list": 1}


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        for number in range(60):
            deployment.node.send(write_photograph_study(deployment.input_directory, f"P{number}"))
        deployment.node.wait_until_settled(60)

        def time_command_s(command: str) -> float:
            start_time = time.perf_counter()
            deployment.node.run(*command.split())
            return time.perf_counter() - start_time

        for command, target in TARGETS_S.items():
            duration_s = median(time_command_s(command) for _ in range(5))
            yield Row(
                f"`dermnode {command}`",
                f"{duration_s:.2f} s",
                f"under {target} s",
                duration_s < target,
            )


if __name__ == "__main__":
    print_rows(measure())
