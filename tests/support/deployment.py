"""A node with its PACS and, unless it is embedded, its own Redis and PostgreSQL."""

import fcntl
import os
import re
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sqlalchemy import select

from db.audit.verification import verify_chain
from db.tables import Instance, Job, ResultInstance
from tests.support.node_process import HEADLESS_ROLES, NodeProcess
from tests.support.pacs_process import PacsProcess
from tests.support.servers import Postgres, Redis, wait_until

BACKENDS = ("embedded", "servers")


class Deployment(ExitStack):
    """A NodeProcess and its servers. Keywords are node settings."""

    def __init__(self, directory, backend="embedded", roles=HEADLESS_ROLES, **settings):
        super().__init__()
        self._roles = roles
        self.directory, self.backend, self._settings = directory, backend, settings
        self.input_directory = directory / "sent"

    def __enter__(self):
        with ExitStack() as stack:
            self.pacs = stack.enter_context(PacsProcess())
            self.shared_settings = {"destinations": [{"address": str(self.pacs.peer)}]}
            if self.backend == "servers":
                self.redis = stack.enter_context(Redis())
                self.postgres = stack.enter_context(Postgres())
                self.shared_settings["broker_url"] = self.redis.url
                self.shared_settings["database_url"] = self.postgres.create_database()
            self.node = NodeProcess(
                self.directory, self._roles, **self.shared_settings | self._settings
            )
            stack.enter_context(self.node)
            self.push(stack.pop_all())
        return self

    def list_pids(self, role):
        """Return the process IDs of the running processes in `role`."""
        pids = re.findall(rf"started the {role} as process (\d+)", self.node.log)
        return [int(pid) for pid in pids if Path("/proc", pid).exists()]

    def list_jobs(self, patient_id):
        return self.node.list_jobs(patient_id)

    def wait_for_job(self, patient_id, condition, number=1):
        return self.node.wait_for_job(patient_id, condition, number - 1)

    def wait_until_delivered(self, patient_id, number=1):
        job = self.wait_for_job(
            patient_id,
            lambda job: job["delivered_at"] or job["state"] in ("held", "failed"),
            number,
        )
        assert job["delivered_at"], job["reason"]
        return job

    def assert_pacs_has(self, *jobs):
        """Assert that the patient's instances in the PACS are exactly these jobs' results."""
        headers = self.pacs.read_headers(jobs[0]["patient_id"])
        expected = {delivery["sop_uid"] for job in jobs for delivery in job["deliveries"]}
        assert {header.SOPInstanceUID for header in headers} == expected
        assert {header.StudyInstanceUID for header in headers} == {jobs[0]["study_uid"]}
        assert {"SEG", "SR"} <= {header.Modality for header in headers}

    def find_orphaned_files(self):
        """Return the files that no row references, and the referenced files that are missing."""
        root = self.node.settings.data_dir
        with self.node.state.database.read() as session:
            referenced_files = {
                *session.scalars(select(Instance.path)),
                *session.scalars(select(ResultInstance.path)),
            }
            result_directories = set(session.scalars(select(Job.directory)))
        actual_files = {
            path.relative_to(root).as_posix()
            for pattern in ("spool/*", "pending/*", "images/*/*", "results/*/*", "results/*/*/*")
            for path in root.glob(pattern)
        }
        return actual_files ^ (referenced_files | result_directories) - {None}

    def find_audit_violations(self):
        return verify_chain(self.node.state.database).violations

    @contextmanager
    def stall_analysis(self, sections):
        """Send a stack whose analysis blocks in `open` until the context exits.

        Yields a function that waits until a worker is blocked and returns its process ID. Linux
        blocks a process that opens a leased file, for at most 45 s.
        """
        self.node.send(sections[:-1])
        with self.node.state.database.read() as session:
            image = session.scalar(select(Instance).order_by(Instance.id.desc()).limit(1))
            self.stalled_file, input_id = (
                self.node.state.data_directory / image.path,
                image.input_id,
            )
        signal.signal(signal.SIGIO, signal.SIG_IGN)

        def get_stalled_pid():
            with self.node.state.database.read() as session:
                owner = session.scalar(select(Job.owner).filter_by(input_id=input_id))
            is_opening = fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
            pid = owner and int(owner.rpartition(":")[2])
            return is_opening and pid in self.list_pids("worker") and pid

        with self.stalled_file.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            self.node.send(sections[-1:])
            yield lambda: wait_until(get_stalled_pid, description="a worker to block")


def get_measured_values(job):
    return [
        (measurement["key"], measurement["value"], measurement["low"], measurement["high"])
        for finding in job["findings"]
        for measurement in finding["measurements"]
    ]


def get_audit_actions(job):
    return [record["action"] for record in job["history"]]


@contextmanager
def pause_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
