"""From files to the models' inputs and from findings to files, in CPU time, with no disk wait."""

import io
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pydicom
from PIL import Image

from benchmarks.report import Row, print_rows
from dicom_node.conversion.converter import import_photograph, write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.io.header import read_header
from dicom_node.library_configuration import configure_dicom_libraries
from dicom_node.results.description import DescribedFinding
from dicom_node.results.writer import write_results
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing, StackSource
from models.bundle import ModelBundle
from models.images import Stack
from models.modality import ImagingModality
from models.strata.simulator import simulate_stack
from models.vessels.simulator import simulate_photograph
from worker.analyses.registry import get_analysis, list_with_requirements, select_analyses
from worker.analyses.runner import AnalysisOptions, AnalysisRunner

PHANTOM = Identity("benchmark", phantom=True)
MOSAIC_SIDE = 24_500


def measure() -> list[Row]:
    configure_dicom_libraries()
    cv2.setNumThreads(1)
    rng = np.random.default_rng()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        reading = [
            *_measure_stack(directory, rng),
            _measure_photograph(directory, rng),
            _measure_mosaic(directory),
        ]
        return [*reading, *_measure_results(directory, rng)]


def _measure_stack(directory: Path, rng: np.random.Generator) -> Iterator[Row]:
    sections = list(rng.integers(0, 256, (50, 1000, 1000), np.uint8))
    paths = write_stack(Stack(sections, tuple(range(0, 100, 2)), 0.5), PHANTOM, directory)
    header = _time_cpu_ms(lambda: [read_header(path) for path in paths]) / len(paths)
    yield Row("Checking a received file's header", f"{header:.2f} ms")

    def read_with_pydicom() -> int:
        return sum(len(pydicom.dcmread(path).pixel_array) for path in paths)

    stack = _read_stack(paths)
    pixels = _time_cpu_ms(lambda: sum(map(len, stack.sections)))
    io_ms = _time_cpu_ms(lambda: sum(len(path.read_bytes()) for path in paths))
    yield Row(
        "The pixels of 50 sections of 1000x1000, against reading the files' bytes",
        f"{pixels / io_ms:.1f}x the time ({pixels:.1f} ms against {io_ms:.1f} ms)",
    )
    total_ms = _time_cpu_ms(lambda: sum(map(len, _read_stack(paths).sections)))
    yield Row(
        "The same with headers and geometry, against pydicom's pixels alone",
        _format_speedup(total_ms, _time_cpu_ms(read_with_pydicom)),
    )


def _measure_photograph(directory: Path, rng: np.random.Generator) -> Row:
    texture = Image.fromarray(rng.integers(120, 220, (500, 750, 3), np.uint8))
    jpeg = io.BytesIO()
    texture.resize((6000, 4000), Image.Resampling.BICUBIC).save(jpeg, "JPEG", quality=90)
    (directory / "large.jpg").write_bytes(jpeg.getvalue())
    path = import_photograph(directory / "large.jpg", PHANTOM, FallbackSpacing(), directory)
    node_ms = _time_cpu_ms(
        lambda: read_sources([path], ImagingModality.DERMOSCOPY, FallbackSpacing())
    )
    reference_ms = _time_cpu_ms(lambda: pydicom.dcmread(path).pixel_array, repeats=1)
    return Row(
        f"A 6000x4000 JPEG of {jpeg.tell() / 1e6:.1f} MB, reduced while decoding, "
        "against pydicom at full size",
        _format_speedup(node_ms, reference_ms),
    )


def _measure_mosaic(directory: Path) -> Row:
    mosaic = np.broadcast_to(np.arange(MOSAIC_SIDE).astype(np.uint8), (MOSAIC_SIDE,) * 2)
    paths = write_stack(Stack([mosaic], (0.0,), 0.5), PHANTOM, directory)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        added_mb = pool.submit(_measure_scan_memory_mb, paths).result()
    return Row(
        f"Memory added by reading every pixel of a {mosaic.size / 1e6:.0f} MB mosaic",
        f"{added_mb:.0f} MB, besides the page cache",
    )


def _measure_results(directory: Path, rng: np.random.Generator) -> Iterator[Row]:
    seed = int(rng.integers(2**31))
    simulated, stack = simulate_photograph(seed), simulate_stack(seed).stack
    inputs = {
        ImagingModality.RCM: ("50 sections of 1000x1000", write_stack(stack, PHANTOM, directory)),
        ImagingModality.DERMOSCOPY: (
            "a 1024x768 photograph",
            [write_photograph(simulated.rgb, simulated.pixel_um, PHANTOM, directory)],
        ),
    }
    for modality, (description, paths) in inputs.items():
        yield _measure_writing(modality, description, paths, directory / modality)


def _measure_writing(
    modality: ImagingModality, description: str, paths: list[Path], output_directory: Path
) -> Row:
    (source,) = read_sources(paths, modality, FallbackSpacing())
    (name,) = select_analyses(modality)
    bundles = {
        step.name: ModelBundle.load_shipped(step.name) for step in list_with_requirements(name)
    }
    runner, options = AnalysisRunner(name, bundles), AnalysisOptions(research=True)
    output = runner.analyse(source, options, output_directory)
    findings = [
        DescribedFinding(finding, get_analysis(step).results, bundles[step].card)
        for step, finding in output.findings.items()
    ]
    arguments = findings, output.summary_image, options.build_provenance(name, runner.cards)
    node_ms = _time_cpu_ms(
        lambda: write_results(
            source,
            *arguments,
            output_directory,
            object_types=options.object_types,
            references=options.references,
        )
    )
    io_ms = _time_cpu_ms(
        lambda: [file.path.write_bytes(file.path.read_bytes()) for file in output.files]
    )
    return Row(
        f"Copy, SEG, SR and summary for {description}, against copying the finished files",
        f"{node_ms / io_ms:.1f}x the time ({node_ms:.0f} ms against {io_ms:.1f} ms)",
    )


def _measure_scan_memory_mb(paths: list[Path]) -> float:
    def get_anonymous_kb() -> int:
        return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    configure_dicom_libraries()
    before = get_anonymous_kb()
    mosaic = _read_stack(paths).sections[0]
    mosaic.max()
    return (get_anonymous_kb() - before) / 1000


def _read_stack(paths: list[Path]) -> Stack:
    (source,) = read_sources(paths, ImagingModality.RCM, FallbackSpacing())
    assert isinstance(source, StackSource)
    return source.stack


def _time_cpu_ms(function: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def _format_speedup(node_ms: float, reference_ms: float) -> str:
    return f"{reference_ms / node_ms:.1f}x as fast ({node_ms:.0f} ms against {reference_ms:.0f} ms)"


if __name__ == "__main__":
    print_rows(measure())
