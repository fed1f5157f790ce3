"""More workers, many studies and a long queue."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
from sqlalchemy import select

from benchmarks.inputs import StudyWriter
from benchmarks.processes import get_memory_mb
from benchmarks.report import Row, print_rows
from db.tables import Job
from dicom_node.conversion.converter import write_photograph
from tests.support.deployment import Deployment, pause_process
from tests.support.servers import wait_until
from tests.support.study_factories import (
    make_phantom_identity,
    write_photograph_study,
    write_stack_study,
)

BACKLOG = 10_000


def wait_for_job_times(deployment: Deployment, count: int) -> list[tuple[float, float]]:
    """Wait for `count` jobs to finish, and return their start and end timestamps."""
    node, is_finished = deployment.node, Job.finished_at.is_not(None)
    wait_until(
        lambda: time.sleep(0.5) or node.count_rows(Job, is_finished) >= count, 900, "the jobs"
    )
    with node.state.database.read() as session:
        times = select(Job.started_at, Job.finished_at).where(is_finished).order_by(Job.started_at)
        return [
            (start.timestamp(), end.timestamp())
            for start, end in session.execute(times.limit(count))
        ]


def measure_second_worker(directory: Path) -> Iterator[Row]:
    inputs, rates = StudyWriter(directory / "sent"), []
    for workers in (1, 2):
        paused_destinations = [{"address": "PACS@127.0.0.1:104", "paused": True}]
        with Deployment(
            directory / str(workers), workers=workers, destinations=paused_destinations
        ) as deployment:
            with ExitStack() as stopped:
                for pid in deployment.list_pids("worker"):
                    stopped.enter_context(pause_process(pid))
                for study in (load := inputs.write_mixed_studies(16)):
                    deployment.node.send(study)
                    for path in study:
                        path.unlink()
            times = wait_for_job_times(deployment, len(load))
            rates.append(3600 * len(load) / (max(end for _, end in times) - times[0][0]))
    ratio = rates[1] / rates[0]
    figure = f"{ratio:.2f}x ({rates[1]:,.0f} studies an hour against {rates[0]:,.0f})"
    yield Row("Two single-thread workers beside one", figure, "1.8x", ratio >= 1.8)


def measure_memory_growth(directory: Path) -> Iterator[Row]:
    memory = {}
    with Deployment(directory, workers=2) as deployment:
        for count in range(1, 1001):
            write_study = write_photograph_study if count % 4 else write_stack_study
            deployment.node.send(
                study := write_study(deployment.input_directory, f"P{count}", 1 + count % 3)
            )
            for path in study:
                path.unlink()
            if count in (200, 1000):
                deployment.node.wait_until_settled(count, timeout_s=900)
                memory[count] = get_memory_mb(deployment.node.process.pid)
    growth = memory[1000] / memory[200] - 1
    figure = f"{growth:+.1%} ({memory[1000]:,.0f} MB against {memory[200]:,.0f} MB)"
    yield Row("Memory after 1,000 small studies, beside 200", figure, "flat", growth < 0.05)


def measure_backlog(directory: Path) -> Iterator[Row]:
    """Measure the queue's own cost, with tiny photographs that are declined at once."""
    tiny = np.zeros((8, 8, 3), np.uint8)
    with Deployment(directory, destinations=[]) as deployment:

        def time_receipt_ms(count: int) -> float:
            identity, input_directory = make_phantom_identity("TINY"), deployment.input_directory
            files = [write_photograph(tiny, None, identity, input_directory) for _ in range(count)]
            start_time = time.perf_counter()
            deployment.node.send(files)
            return (time.perf_counter() - start_time) * 1000 / count

        receiving, claiming = [], []
        for finished_count, queued in ((0, 0), (300, BACKLOG)):
            with pause_process(*deployment.list_pids("worker")):
                if queued:
                    time_receipt_ms(queued)
                receiving.append(median(time_receipt_ms(100) for _ in range(3)))
            starts = [
                start
                for start, _ in wait_for_job_times(deployment, finished_count + 300)[
                    finished_count:
                ]
            ]
            claiming.append(median(later - start for start, later in pairwise(starts)) * 1000)
    for description, (short, long) in {"Receiving": receiving, "Claim to claim": claiming}.items():
        figure = f"{long / short:.2f}x ({long:.1f} ms against {short:.1f} ms)"
        yield Row(
            f"{description}, with {BACKLOG:,} jobs queued", figure, "no slower", long < 1.15 * short
        )


def measure() -> Iterator[Row]:
    for benchmark in (measure_second_worker, measure_memory_growth, measure_backlog):
        directory = Path(tempfile.mkdtemp(prefix="dermnode-benchmark-"))
        yield from benchmark(directory)
        shutil.rmtree(directory)


if __name__ == "__main__":
    print_rows(measure())
