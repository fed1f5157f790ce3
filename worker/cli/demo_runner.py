"""The demonstration: simulated studies through a real node, over real sockets."""

import secrets
import signal
import socket
import time
import tomllib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from db.audit.verification import verify_chain
from db.job_queries import JobFilter, find_jobs
from db.tables import Job, JobState
from db.users import UserRole, add_user
from dicom_node.conversion.converter import write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.io.header import describe_original_file
from dicom_node.io.part10 import read_part10_file
from dicom_node.io.pixel_decoding import FrameDecoder
from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.net.peer import Peer
from dicom_node.net.store_scu import send_all_files
from models.errors import DermnodeError
from models.strata.findings import INTERFACE_STRATA, DepthOrigin, get_depth_key
from models.strata.simulator import SimulatedStack, simulate_stack
from models.vessels.simulator import SimulatedPhotograph, simulate_photograph
from worker.cli.job_output import (
    JsonObject,
    build_job_details,
    format_measurement_value,
    print_history,
)
from worker.cli.output import get_cli_actor, print_table
from worker.config.schema import Settings
from worker.node import Node
from worker.process_roles import ALL_ROLES, ProcessRole
from worker.service.supervisor import Supervisor

_SEED = 1
_TIMEOUT_S = 300


def run_demo(directory: Path, keep: bool) -> None:
    """Run the demo in the empty `directory`. With `keep`, the node then serves until Ctrl-C."""
    if directory.exists() and any(directory.iterdir()):
        raise DermnodeError(f"{directory} is not empty; the demo needs an empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting a node and a small PACS on loopback, and simulating two studies...")
    roles = [role for role in ALL_ROLES if keep or role is not ProcessRole.CONSOLE]
    with run_demo_pacs(directory / "pacs") as pacs, ThreadPoolExecutor(1) as executor:
        node = _open_demo_node(directory, pacs.peer)
        stack = executor.submit(simulate_stack, _SEED)
        photograph = executor.submit(simulate_photograph, _SEED)
        with Supervisor(node, roles, get_cli_actor()) as supervisor:
            demo = _Demo(node, supervisor, directory)
            history = demo.run_stack_study(stack.result())
            history += demo.run_photograph_study(photograph.result())
            print("\nThe audit trail of the two jobs")
            print_history(history)
            verification = verify_chain(node.database)
            status = "broken" if verification.violations else "chain intact"
            print(f"{verification.head.number} records, {status}")
            print(f"\nThe PACS has {len(pacs.files)} objects in {directory / 'pacs'}")
            print(f"The summary images are strata.png and vessels.png in {directory}")
            if keep:
                demo.serve_until_interrupted()


def _open_demo_node(directory: Path, pacs: Peer) -> Node:
    """DERMNODE_* variables describe a real node, which the demo must not touch."""
    with socket.socket() as dicom, socket.socket() as console:
        for probe in (dicom, console):
            probe.bind(("127.0.0.1", 0))
        text = f"""\
data_dir = "node"
port = {dicom.getsockname()[1]}
workers = 1
limits.free_disk_mb = 100
console.port = {console.getsockname()[1]}
destinations = [{{ address = "{pacs}" }}]
"""
    (directory / "dermnode.toml").write_text(text)
    return Node.open(
        Settings.model_validate(tomllib.loads(text), context={"base_directory": directory})
    )


class _Demo:
    def __init__(self, node: Node, supervisor: Supervisor, directory: Path) -> None:
        self._node, self._supervisor, self._directory = node, supervisor, directory

    def run_stack_study(self, simulated: SimulatedStack) -> list[JsonObject]:
        print("\nA simulated confocal stack, 50 sections of 1000 x 1000")
        identity = Identity("PHANTOM-1", "Phantom^Stack", accession="DEMO-1", phantom=True)
        job = self._send_and_wait(
            write_stack(simulated.stack, identity, self._directory / "sent"), identity
        )
        origin = DepthOrigin(job["findings"][0]["origin"])
        depths_um = simulated.get_true_depths_um(origin)
        keys = [get_depth_key(stratum, origin) for stratum in INTERFACE_STRATA]
        formatted = ["outside the stack" if um is None else f"{um:g} µm" for um in depths_um]
        return self._print_measurements(job, dict(zip(keys, formatted, strict=True)))

    def run_photograph_study(self, simulated: SimulatedPhotograph) -> list[JsonObject]:
        rgb, pixel_um = simulated.rgb, simulated.pixel_um
        print(f"\nA simulated dermoscopy photograph, {rgb.shape[1]} x {rgb.shape[0]}")
        identity = Identity("PHANTOM-2", "Phantom^Photograph", accession="DEMO-2", phantom=True)
        job = self._send_and_wait(
            [write_photograph(rgb, pixel_um, identity, self._directory / "sent")], identity
        )
        pixel_mm2, vessels, lesion = (pixel_um / 1000) ** 2, simulated.mask, simulated.lesion_mask
        ground_truth = {
            "lesion_vessel_share_percent": f"{100 * vessels[lesion].mean():.2f} %",
            "surrounding_vessel_share_percent": f"{100 * vessels[~lesion].mean():.2f} %",
            "vessel_area_mm2": f"{vessels.sum() * pixel_mm2:.2f} mm²",
            "lesion_area_mm2": f"{lesion.sum() * pixel_mm2:.1f} mm²",
        }
        return self._print_measurements(job, ground_truth)

    def serve_until_interrupted(self) -> None:
        """First sends a stack that is held and a photograph that is declined, for the console."""
        patient_stack = simulate_stack(_SEED + 1, size_px=500, pixel_um=1.0).stack
        sent_directory = self._directory / "sent"
        self._send_files(
            write_stack(patient_stack, Identity("DEMO-3", "Simulated^Patient"), sent_directory)
        )
        blank = np.full((768, 1024, 3), 128, np.uint8)
        self._send_files(
            [write_photograph(blank, None, Identity("DEMO-4", "Blank^Photograph"), sent_directory)]
        )
        password, settings = secrets.token_urlsafe(12), self._node.settings
        add_user(self._node.database, "demo", password, UserRole.ADMIN, get_cli_actor())
        print(f"\nConsole:  {settings.console.url}  user demo, password {password}")
        print(f"DICOM:    {settings.ae_title}@{settings.host}:{settings.port}")
        print(f"Commands: run them in {self._directory}, such as dermnode jobs list")
        print("Ctrl-C stops it.", flush=True)
        with suppress(KeyboardInterrupt):
            while True:
                self._supervisor.restart_exited_processes()

    def _send_files(self, paths: Sequence[Path]) -> None:
        settings, files = self._node.settings, [describe_original_file(path) for path in paths]
        send_all_files(
            files, Peer(settings.ae_title, settings.host, settings.port), "DEMO", _TIMEOUT_S
        )

    def _send_and_wait(self, paths: Sequence[Path], identity: Identity) -> JsonObject:
        started = time.monotonic()
        self._send_files(paths)
        job_filter = JobFilter(text=identity.accession)
        while (elapsed_s := time.monotonic() - started) < _TIMEOUT_S:
            with self._node.database.read() as session:
                job = find_jobs(session, job_filter, 1)[0]
                if job.state in (JobState.DECLINED, JobState.HELD, JobState.FAILED):
                    raise DermnodeError(f"the job is {job.state}: {job.reason}")
                if job.delivered_at:
                    print(
                        f"Sent, analysed, and its results stored in the PACS in {elapsed_s:.1f} s"
                    )
                    self._save_summary(job)
                    return build_job_details(self._node, session, job)
            self._supervisor.restart_exited_processes(timeout_s=0.05)
        raise DermnodeError(f"no results came within {_TIMEOUT_S} s")

    def _save_summary(self, job: Job) -> None:
        (name,) = (str(result.path) for result in job.results if result.role == "summary")
        image = FrameDecoder(read_part10_file(self._node.data_directory / name)).decode_image(0)
        Image.fromarray(image).save(self._directory / f"{job.kind}.png")

    @staticmethod
    def _print_measurements(job: JsonObject, ground_truth: dict[str, str]) -> list[JsonObject]:
        (finding,) = job["findings"]
        reported = [item for item in finding["measurements"] if item["reported"]]
        rows = [
            (
                measurement["name"],
                format_measurement_value(measurement),
                ground_truth.get(measurement["key"]),
            )
            for measurement in reported
        ]
        classifications = (item for item in finding["classifications"] if item["reported"])
        rows += [(item["name"], item["value"], None) for item in classifications]
        print_table(("Measurement", "Measured", "Simulator's truth"), rows)
        return list(job["history"])
