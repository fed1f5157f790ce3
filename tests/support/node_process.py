"""A real `dermnode serve` for system tests.

with NodeProcess(tmp_path, destinations=[{"address": str(pacs.peer)}]) as node:
    node.send(files)
    (job,) = node.wait_until_settled(job_count=1)
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from sqlalchemy import func, select

from db.audit.tables import AuditRecord
from db.tables import Delivery, Job
from dicom_node.io.header import describe_original_file
from dicom_node.net.peer import Peer
from dicom_node.net.store_scu import send_files
from tests.support.requirements import find_free_port
from tests.support.servers import wait_until
from worker.cli.job_output import build_job_details
from worker.config.loader import load_settings
from worker.node import Node

DERMNODE = [sys.executable, "-m", "worker"]
ROOT = Path(__file__).parents[2]
SHORT_TIMEOUTS = {"quiet_s": 0.5, "long_wait_s": 3, "longest_retry_s": 1, "lease_s": 10}
HEADLESS_ROLES = ("receiver", "worker", "delivery", "sweeper")
# A worker for one analysis loads one model, so it starts sooner.
STRATA_ROLES = ("receiver", "strata", "delivery", "sweeper")
VESSELS_ROLES = ("receiver", "vessels", "delivery", "sweeper")
# Kernels are compiled once for all the nodes of all tests.
ENVIRONMENT = {"NUMBA_CACHE_DIR": str(ROOT / ".cache" / "numba"), **os.environ}


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(value, default=str)


class NodeProcess:
    """Keywords are settings. Empty `roles` runs all; `name` names the settings file and log."""

    def __init__(self, directory, roles=(), name="dermnode", **settings):
        self.directory, self.roles, self.process = Path(directory), roles, None
        self.directory.mkdir(parents=True, exist_ok=True)
        self.config, self.log_file = self.directory / f"{name}.toml", self.directory / f"{name}.log"
        self.values = {
            "port": find_free_port(),
            "workers": 1,
            "threads": 1,
            "console": {"port": find_free_port()},
            "timing": SHORT_TIMEOUTS,
            "limits": {"free_disk_mb": 10},
        }
        self.configure(**settings)

    def configure(self, **settings):
        """Write the settings for the next start. Tables are merged, and None removes a key."""
        for key, value in settings.items():
            is_table = isinstance(value, dict)
            self.values[key] = self.values.get(key, {}) | value if is_table else value
        lines = [
            f"{key} = {format_toml(value)}\n"
            for key, value in self.values.items()
            if value is not None
        ]
        self.config.write_text("".join(lines))
        self.settings = load_settings(self.config)
        self.state = Node.open(self.settings)
        self.peer = Peer(self.settings.ae_title, "127.0.0.1", self.settings.port)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, exception_type, *_):
        self.stop()
        self.state.database.close()
        if exception_type:
            print(self.log)

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def start(self, wait=True, options=(), **popen):
        start_count = self.log.count("ready, with")
        command = [
            *DERMNODE,
            "serve",
            "--config",
            self.config,
            *(f"--role={r}" for r in self.roles),
            *options,
        ]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=ROOT, env=ENVIRONMENT, **popen
            )
        if wait:
            wait_until(
                lambda: (
                    self.log.count("ready, with") > start_count or self.process.poll() is not None
                )
            )
            assert self.process.poll() is None, self.log

    def stop(self):
        if self.process:
            self.process.terminate()
            return self.process.wait(60)
        return None

    def restart(self, **settings):
        self.stop()
        self.configure(**settings)
        self.start()

    def run(self, *arguments, check=True):
        """Run a dermnode command with this node's settings, and return the completed process."""
        completed = subprocess.run(
            [*DERMNODE, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=ROOT,
            env=ENVIRONMENT | {"DERMNODE_CONFIG": str(self.config)},
        )
        assert not check or completed.returncode == 0, completed.stdout + completed.stderr
        return completed

    def send(self, paths, calling="SCANNER", called=None, check=True):
        """Send the files on one association, and return a StoreResult for each."""
        peer = Peer(called or self.peer.ae_title, self.peer.host, self.peer.port)
        results = list(
            send_files([describe_original_file(path) for path in paths], peer, calling, 60)
        )
        assert not check or all(result.disposition == "sent" for result in results), results
        return results

    def list_jobs(self, patient_id=None):
        """Return the jobs in the format of `jobs show --json`, oldest first."""
        with self.state.database.read() as session:
            rows = session.scalars(select(Job).order_by(Job.id))
            jobs = [job for job in rows if patient_id in (None, job.input.patient_id)]
            return [build_job_details(self.state, session, job) for job in jobs]

    def wait_for_job(self, patient_id, condition, index=0):
        """Return the patient's job at `index` (-1 is the latest) once `condition(job)` is true."""

        def get_matching_job():
            return next(filter(condition, self.list_jobs(patient_id)[index:][:1]), None)

        return wait_until(get_matching_job, description=f"job {index} of {patient_id}")

    def list_records(self, action=None):
        with self.state.database.read() as session:
            rows = session.scalars(select(AuditRecord).order_by(AuditRecord.id))
            return [row for row in rows if action in (None, row.action)]

    def count_rows(self, table, *conditions):
        with self.state.database.read() as session:
            return session.scalar(select(func.count()).select_from(table).where(*conditions))

    def wait_until_settled(self, job_count=1, allow_pending=False, timeout_s=120):
        """Return all jobs once there are `job_count`, none is active and nothing is unsent."""

        def is_settled():
            return (
                self.count_rows(Job) >= job_count
                and not self.count_rows(Job, Job.state.in_(["collecting", "queued", "running"]))
                and (allow_pending or not self.count_rows(Delivery, Delivery.state == "pending"))
            )

        wait_until(is_settled, timeout_s, f"{job_count} settled jobs")
        return self.list_jobs()
