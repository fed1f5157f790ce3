"""The strata model's speed and memory, on simulated stacks of 1000 x 1000 pixels."""

import multiprocessing
import os
import secrets
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.report import Row, print_rows
from dicom_node.series.lazy_sections import LazySections
from models.bundle import ModelBundle
from models.errors import InputDeclinedError
from models.images import Stack
from models.strata.features.encoder import Encoder
from models.strata.model import StrataModel
from models.strata.preprocessing import preprocess_stack
from models.strata.simulator import simulate_stack
from models.strata.weights import StrataWeights
from tests.models.strata.reference import count_words


def measure() -> list[Row]:
    """Measure encoding speed, latency, start-up time and the cost of a long stack."""
    seed = _find_measurable_seed()
    with threadpool_limits(1):
        rows = [*_measure_encoder(seed), *_measure_latency(seed)]
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        patch.dict(os.environ, NUMBA_CACHE_DIR=cache_directory),
    ):
        cold_s, warm_s = run_in_subprocess(_time_start_up_s), run_in_subprocess(_time_start_up_s)
    ratio, memory_gb = run_in_subprocess(_measure_long_stack, seed)
    return [
        *rows,
        Row("Loading the strata model", f"{warm_s:.1f} s; {cold_s:.1f} s the first time ever"),
        Row("500 sections against 50", f"{ratio:.1f}x as long", "at most 11x", ratio <= 11),
        Row("Memory for 500 sections", f"{memory_gb:.2f} GB", "under 1.5 GB", memory_gb < 1.5),
    ]


def generate_seed() -> int:
    """Return a random even seed outside the shipped model's range."""
    return 10**9 + 2 * secrets.randbelow(10**8)


def _find_measurable_seed() -> int:
    """Return a seed whose stack is measured without notes, so that rendering is timed too."""
    model = StrataModel(ModelBundle.load_shipped("strata"))
    while True:
        with suppress(InputDeclinedError):
            if not model.analyse(simulate_stack(seed := generate_seed()).stack).notes:
                return seed


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new process, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def get_peak_memory_gb() -> float:
    """Return this process's peak RSS. That of getrusage can be inherited from the parent."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def _time_best_of_three_s(
    function: Callable[[], object], clock: Callable[[], float] = time.process_time
) -> float:
    times = []
    for _ in range(3):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def _measure_encoder(seed: int) -> list[Row]:
    vocabulary = StrataWeights.from_bundle(ModelBundle.load_shipped("strata")).vocabularies[0]
    encoder, images = Encoder(vocabulary), preprocess_stack(simulate_stack(seed).stack).parts
    encoder_s = _time_best_of_three_s(lambda: [encoder.count_words(image) for image in images])
    numpy_s = _time_best_of_three_s(lambda: [count_words(image, vocabulary) for image in images])
    counts = np.array([encoder.count_words(image).sum(axis=1) for image in images])
    expected = np.array([count_words(image, vocabulary) for image in images])
    differing_fraction = np.abs(counts - expected).sum() / 2 / expected.sum()
    return [
        Row(
            "Encoding 50 sections on one core, against float32 NumPy",
            f"{numpy_s / encoder_s:.1f}x ({encoder_s:.2f} s against {numpy_s:.2f} s)",
            "at least 10x",
            numpy_s / encoder_s >= 10,
        ),
        Row(
            "Counts that differ from NumPy's",
            f"{differing_fraction:.3%}",
            "only ties",
            bool(differing_fraction < 0.001),
        ),
    ]


def _measure_latency(seed: int) -> list[Row]:
    stack, rows = simulate_stack(seed).stack, []
    for threads in sorted({1, os.cpu_count() or 1}):
        model = StrataModel(ModelBundle.load_shipped("strata"), threads)
        seconds = _time_best_of_three_s(
            partial(_analyse_and_render, model, stack), time.perf_counter
        )
        rows.append(
            Row(f"Analysing and drawing 50 sections, threads: {threads}", f"{seconds:.2f} s")
        )
    return rows


def _analyse_and_render(model: StrataModel, stack: Stack) -> None:
    model.render_summary(stack, model.analyse(stack), [])


def _time_start_up_s() -> float:
    start = time.process_time()
    StrataModel(ModelBundle.load_shipped("strata")).warm_up()
    return time.process_time() - start


def _measure_long_stack(seed: int) -> tuple[float, float]:
    """The same skin in steps a tenth as long. Each section is a fresh array, as if decoded."""
    model, stack = StrataModel(ModelBundle.load_shipped("strata")), simulate_stack(seed).stack

    def time_stack_s(repeats: int) -> float:
        sections = LazySections(section.copy for section in stack.sections for _ in range(repeats))
        depths_um = tuple(n * 2 / repeats for n in range(len(sections)))
        longer = replace(stack, sections=sections, depths_um=depths_um)
        return _time_best_of_three_s(partial(_analyse_and_render, model, longer))

    with threadpool_limits(1):
        return time_stack_s(10) / time_stack_s(1), get_peak_memory_gb()


if __name__ == "__main__":
    print_rows(measure())
