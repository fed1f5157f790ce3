"""Durable receipt: DCMTK's dcmsend sends to a real `dermnode serve` and to Orthanc, in turns.

Both return Success only once the file and its row are on disk. Orthanc has TCP_NODELAY=1, like the
sender, and its longest PDU. The node runs no analysis, which would slow Orthanc's next turn.
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import dcmread

from benchmarks.report import Row, print_rows
from db.tables import Instance
from dicom_node.conversion.converter import write_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.library_configuration import configure_dicom_libraries
from dicom_node.net.peer import Peer
from models.images import Stack
from tests.support.node_process import NodeProcess
from tests.support.orthanc import Orthanc
from tests.support.requirements import require_executable

ROUND_COUNT = 9
SECTION_COUNT, SIDE = 50, 1000
Receiver = Callable[[Sequence[Path]], object]


def measure() -> list[Row]:
    configure_dicom_libraries()
    with (
        tempfile.TemporaryDirectory() as directory,
        Orthanc(SyncStorageArea=True, MaximumPduLength=131072) as orthanc,
    ):
        node = NodeProcess(Path(directory) / "node", roles=("receiver", "sweeper"))
        # Orthanc has a network namespace of its own. The sender goes there, not through a relay.
        nsenter = f"nsenter -t {orthanc.namespace.pid} --user --net --preserve-credentials".split()
        receivers: list[Receiver] = [
            partial(_run_dcmsend, ["env"], node.peer),
            partial(_run_dcmsend, nsenter, orthanc.peer),
            _copy_durably,
        ]
        node.start()
        try:
            rows = [
                *_compare_receivers("50 x 1 MB", _write_sections, receivers, max_ratio=1.5),
                *_compare_receivers("1 x 50 MB", _write_multi_frame, receivers, max_ratio=1),
            ]
        finally:
            node.stop()
        stored = node.count_rows(Instance), orthanc.get("/statistics")["CountInstances"]
        assert set(stored) == {(ROUND_COUNT + 1) * (SECTION_COUNT + 1)}, stored
    return rows


def _compare_receivers(
    description: str,
    write: Callable[[Path], list[Path]],
    receivers: Sequence[Receiver],
    max_ratio: float,
) -> list[Row]:
    """Compare median times, after one warm-up round. Every round has new pixels and UIDs."""
    seconds: list[list[float]] = [[] for _ in receivers]
    for number in range(ROUND_COUNT + 1):
        with tempfile.TemporaryDirectory() as directory:
            paths = write(Path(directory))
            for index in np.roll(range(len(receivers)), number):
                os.sync()
                start = time.perf_counter()
                receivers[index](paths)
                seconds[index].append(time.perf_counter() - start)
    node_s, orthanc, disk = (statistics.median(times[1:]) for times in seconds)
    return [
        Row(
            f"Durable receipt of {description}, against Orthanc",
            f"{node_s / orthanc:.2f}x the time ({node_s:.3f} s against {orthanc:.3f} s)",
            f"at most {max_ratio:g}x",
            node_s <= max_ratio * orthanc,
        ),
        Row(
            "The same, against copying the files with an fsync each",
            f"{node_s / disk:.1f}x the time ({node_s:.3f} s against {disk:.3f} s)",
        ),
    ]


def _generate_noise() -> np.ndarray:
    return np.random.default_rng().integers(0, 256, (SECTION_COUNT, SIDE, SIDE), np.uint8)


def _write_sections(directory: Path, count: int = SECTION_COUNT) -> list[Path]:
    stack = Stack(list(_generate_noise()[:count]), tuple(range(0, 2 * count, 2)), 0.5)
    return write_stack(stack, Identity("benchmark", phantom=True), directory)


def _write_multi_frame(directory: Path) -> list[Path]:
    (path,) = _write_sections(directory, 1)
    dataset = dcmread(path)
    dataset.NumberOfFrames, dataset.PixelData = SECTION_COUNT, _generate_noise().tobytes()
    dataset.save_as(path)
    return [path]


def _run_dcmsend(prefix: Sequence[str], peer: Peer, paths: Sequence[Path]) -> None:
    command = [require_executable("dcmsend"), "-aec", peer.ae_title, peer.host, str(peer.port)]
    subprocess.run([*prefix, *command, *paths], check=True, env=os.environ | {"TCP_NODELAY": "1"})


def _copy_durably(paths: Sequence[Path]) -> None:
    for path in paths:
        with path.with_suffix(".copy").open("wb", buffering=0) as copy:
            copy.write(path.read_bytes())
            os.fsync(copy.fileno())


if __name__ == "__main__":
    print_rows(measure())
