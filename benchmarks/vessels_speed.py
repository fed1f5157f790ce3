"""The shipped vessel model beside the paper's network, in CPU time on one thread.

Needs the `train` extra, to build the paper's network. Its weights are random, which costs the same.
"""

import multiprocessing
import re
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.report import Row, print_rows
from dicom_node.conversion.converter import import_photograph
from dicom_node.conversion.iod_builder import Identity
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing, PhotographSource
from models.bundle import ModelBundle
from models.dermoscopy.features import compute_features
from models.dermoscopy.image_ops import Rgb
from models.dermoscopy.onnx_session import open_session
from models.modality import ImagingModality
from models.vessels.model import VesselModel
from models.vessels.segmenter import INPUT_NAME
from models.vessels.simulator import simulate_photograph


def measure() -> list[Row]:
    bundle, seed = ModelBundle.load_shipped("vessels"), int(np.random.default_rng().integers(2**31))
    model, rgb = VesselModel(bundle), simulate_photograph(seed).rgb
    with tempfile.TemporaryDirectory() as name:
        small = _write_dicom(rgb, Path(name))
        large = _write_dicom(simulate_photograph(seed, (4000, 6000)).rgb, Path(name))
        small_s = _time_minimum(lambda: _analyse_file(model, small))
        large_s = _time_minimum(lambda: _analyse_file(model, large))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            peak_mb = executor.submit(_measure_peak_mb, large).result()
    compact_s = _time_network(bundle.weights, compute_features(rgb, normalise=True), repeats=7)
    paper_s = _time_network(
        export_paper_network(), compute_features(rgb, normalise=False), repeats=2
    )
    return [
        _report_speedup("Vessel network, 1024x768, against the paper's", compact_s, paper_s, 30),
        _report_speedup(
            "File to mask and figures, against the paper's network alone", small_s, paper_s, 15
        ),
        Row(
            "File to mask and figures, a simulated 6000x4000 JPEG against 1024x768",
            f"{large_s / small_s:.1f}x the time ({large_s:.2f} s against {small_s:.2f} s)",
            "at most 4x",
            large_s <= 4 * small_s,
        ),
        Row("The process's peak memory for it", f"{peak_mb:.0f} MB", "under 1 GB", peak_mb < 1000),
    ]


def _write_dicom(rgb: Rgb, directory: Path) -> Path:
    Image.fromarray(rgb).save(jpeg := directory / "photograph.jpg", quality=92)
    return import_photograph(
        jpeg, Identity("benchmark", phantom=True), FallbackSpacing(), directory
    )


def _analyse_file(model: VesselModel, path: Path) -> None:
    (source,) = read_sources([path], ImagingModality.DERMOSCOPY, FallbackSpacing())
    assert isinstance(source, PhotographSource)
    model.analyse(source.photograph)


def _measure_peak_mb(path: Path) -> float:
    _analyse_file(VesselModel(ModelBundle.load_shipped("vessels")), path)
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def export_paper_network() -> bytes:
    # Imported here, so that torch does not count towards the fresh process's memory.
    from models.vessels.training.networks import PaperNet
    from models.vessels.training.onnx_io import export_onnx

    return export_onnx(PaperNet(3), np.zeros((3, 64, 64), np.float32))


def _time_network(weights: bytes, inputs: np.ndarray, repeats: int) -> float:
    session = open_session(weights, threads=1)
    return _time_minimum(lambda: session.run(None, {INPUT_NAME: inputs[None]}), repeats)


def _time_minimum(function: Callable[[], object], repeats: int = 5) -> float:
    return min(timeit.repeat(function, timer=time.process_time, repeat=repeats, number=1))


def _report_speedup(description: str, compact_s: float, baseline_s: float, target: int) -> Row:
    measured = f"{baseline_s / compact_s:.1f}x ({compact_s:.3f} s against {baseline_s:.2f} s)"
    return Row(description, measured, f"at least {target}x", baseline_s >= target * compact_s)


if __name__ == "__main__":
    print_rows(measure())
