"""Whole studies, from a sender to DCMTK's storescp, through the default node and the baseline."""

import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.baseline.node import run_baseline
from benchmarks.inputs import StudyWriter
from benchmarks.processes import get_cpu_time_s, get_memory_mb
from benchmarks.report import Row, print_rows
from benchmarks.vessels_speed import export_paper_network
from dicom_node.io.header import describe_original_file
from dicom_node.library_configuration import configure_dicom_libraries
from dicom_node.net.peer import Peer
from dicom_node.net.store_result import StoreDisposition
from dicom_node.net.store_scu import send_files
from tests.support.dicom_peers import run_dcmtk, run_storescp
from tests.support.node_process import NodeProcess
from tests.support.servers import wait_until

RESULTS_PER_STUDY = 3
"""A SEG, an SR and a summary image come with the display copy of each study's images."""
IDLE_S = 20


@dataclass(frozen=True)
class Pipeline:
    node: Peer
    pacs: Path

    def measure_latency_s(self, study: list[Path]) -> float:
        """From the start of the last image's C-STORE until the PACS has written the last result."""
        results = send_files(
            [describe_original_file(path) for path in study], self.node, "BENCH", 600
        )
        for _ in study:
            start_time = time.time()
            assert next(results).disposition is StoreDisposition.SENT
        assert not list(results)
        return self._wait_until_stored([study]) - start_time

    def measure_studies_per_hour(self, studies: list[list[Path]], sample=lambda: None) -> float:
        def send_study(study: list[Path]) -> None:
            assert run_dcmtk("dcmsend", self.node, *study).returncode == 0
            sample()

        start_time = time.time()
        with ThreadPoolExecutor(2) as senders:
            list(senders.map(send_study, studies))
        return 3600 * len(studies) / (self._wait_until_stored(studies, sample) - start_time)

    def _wait_until_stored(self, studies: list[list[Path]], sample=lambda: None) -> float:
        expected = sum(len(study) + RESULTS_PER_STUDY for study in studies)
        wait_until(
            lambda: sample() or len(list(self.pacs.iterdir())) == expected, 900, "the results"
        )
        time.sleep(0.3)
        files = list(self.pacs.iterdir())
        last = max(path.stat().st_mtime for path in files)
        for path in files + [path for study in studies for path in study]:
            path.unlink()
        os.sync()
        return last


class PeakMemory:
    """The peak memory of a process tree. Each call samples it, at most twice a second."""

    def __init__(self, pid: int) -> None:
        self.mb, self._pid, self._sampled_at = 0.0, pid, 0.0

    def __call__(self) -> None:
        if time.monotonic() - self._sampled_at > 0.5:
            self._sampled_at = time.monotonic()
            self.mb = max(self.mb, get_memory_mb(self._pid))


def measure() -> list[Row]:
    configure_dicom_libraries()
    os.environ["TCP_NODELAY"] = "1"
    directory = Path(tempfile.mkdtemp(prefix="dermnode-benchmark-"))
    inputs = StudyWriter(directory / "sent")
    writers = {
        "a 50-section stack": inputs.write_stack_study,
        "a 1024x768 photograph": inputs.write_photograph_study,
    }
    defaults = dict.fromkeys(("workers", "threads", "timing", "limits"))
    with run_storescp(directory / "pacs", "+xa", nodelay=True) as pacs:
        with NodeProcess(directory, destinations=[{"address": str(pacs)}], **defaults) as node:
            node_pipeline = Pipeline(node.peer, directory / "pacs")
            first, later = {}, {}
            for name, write_study in writers.items():
                first[name] = median(
                    node.restart() or node_pipeline.measure_latency_s(write_study())
                    for _ in range(3)
                )
                later[name] = median(
                    node_pipeline.measure_latency_s(write_study()) for _ in range(7)
                )
            pid = node.process.pid
            rate = node_pipeline.measure_studies_per_hour(
                inputs.write_mixed_studies(15), peak := PeakMemory(pid)
            )
            before = get_cpu_time_s(pid)
            time.sleep(IDLE_S)
            idle = (get_cpu_time_s(pid) - before) / IDLE_S
        (network := directory / "paper.onnx").write_bytes(export_paper_network())
        with run_baseline(network, pacs) as peer:
            baseline_pipeline = Pipeline(peer, directory / "pacs")
            baseline = {
                n: min(baseline_pipeline.measure_latency_s(write_study()) for _ in range(3))
                for n, write_study in writers.items()
            }
            baseline_rate = baseline_pipeline.measure_studies_per_hour(
                inputs.write_mixed_studies(3)
            )
    shutil.rmtree(directory)

    rows = []
    for name, target in zip(writers, (5, 8), strict=True):
        ratio = baseline[name] / later[name]
        figure = f"{ratio:.1f}x ({later[name]:.2f} s against {baseline[name]:.2f} s)"
        rows.append(
            Row(f"Last image to results stored, {name}", figure, f"{target}x", ratio >= target)
        )
    ratio = rate / baseline_rate
    figure = f"{ratio:.1f}x ({rate:,.0f} against {baseline_rate:,.0f})"
    rows.append(Row("Studies an hour, mixed load", figure, "6x", ratio >= 6))
    for name in writers:
        ratio = first[name] / later[name]
        figure = f"{ratio:.2f}x a later one ({first[name]:.2f} s)"
        rows.append(
            Row(f"First study after start-up, {name}", figure, "at most 1.5x", ratio <= 1.5)
        )
    rows.append(Row("The whole node, idle", f"{idle:.1%} of a core", "under 2%", idle < 0.02))
    rows.append(
        Row("The whole node, mixed load", f"{peak.mb:,.0f} MB", "under 1,500 MB", peak.mb < 1500)
    )
    return rows


if __name__ == "__main__":
    print_rows(measure())
