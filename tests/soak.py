"""Many studies from many senders, while every process is killed or paused at random.

python -m tests.soak [--servers] [--studies 300] [--faults 100] [--seed 1]
"""

import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Semaphore

import typer

from db.tables import Job
from tests.support.deployment import Deployment, get_measured_values, pause_process
from tests.support.node_process import HEADLESS_ROLES
from tests.support.servers import wait_until
from tests.support.study_factories import write_photograph_study, write_stack_study

SENDER_COUNT = 8
STUDY_TYPES = [
    (write_study, seed)
    for write_study in (write_stack_study, write_photograph_study)
    for seed in (1, 2, 3)
]
TIMING = {"quiet_s": 5, "long_wait_s": 60, "lease_s": 6, "leftovers_s": 10, "peer_timeout_s": 5}
"""Shorter than the defaults, so that a pause can exceed the lease and the peer timeout."""
MAX_PAUSE_S = 8


class SoakTest:
    def __init__(self, deployment, studies, faults, seed):
        self.deployment, self.random, self.faults = deployment, random.Random(seed), faults
        self.study_types = {f"SOAK{n}": self.random.choice(STUDY_TYPES) for n in range(studies)}
        self.fault_counts, self.retry_count = Counter(), 0
        self._send_permits = Semaphore(0)

    def run(self):
        """Send the studies while injecting faults, and return a message for each error."""
        expected = self._measure_without_faults()
        with ThreadPoolExecutor(SENDER_COUNT) as senders:
            send_results = senders.map(self._send_study, self.study_types)
            try:
                self._inject_faults()
            finally:
                self._send_permits.release(len(self.study_types))
            list(send_results)
        node, job_count = self.deployment.node, len(self.study_types) + len(STUDY_TYPES)
        with suppress(AssertionError):  # _find_errors reports the cause of a timeout
            wait_until(
                lambda: node.count_rows(Job, Job.delivered_at.is_not(None)) >= job_count, 600
            )
            wait_until(lambda: not self.deployment.find_orphaned_files(), 60)
        return list(self._find_errors(expected))

    def _measure_without_faults(self):
        expected = {}
        for number, (write_study, seed) in enumerate(STUDY_TYPES):
            self.deployment.node.send(
                write_study(self.deployment.input_directory, f"REFERENCE{number}", seed)
            )
            expected[write_study, seed] = get_measured_values(
                self.deployment.wait_until_delivered(f"REFERENCE{number}")
            )
        assert len(set(map(tuple, expected.values()))) == len(STUDY_TYPES)
        return expected

    def _send_study(self, patient_id):
        """Send one study, and retry every instance that got no Success, as a PACS does."""
        self._send_permits.acquire()
        write_study, seed = self.study_types[patient_id]
        unsent = write_study(self.deployment.input_directory / patient_id, patient_id, seed)
        deadline = time.monotonic() + 600
        while unsent and time.monotonic() < deadline:
            results = self.deployment.node.send(unsent, check=False)
            if unsent := [result.file.path for result in results if result.disposition == "retry"]:
                self.retry_count += 1
                time.sleep(0.5)
        shutil.rmtree(self.deployment.input_directory / patient_id)

    def _inject_faults(self):
        """Release studies just before each fault, so that it interrupts work in progress."""
        servers = ("pacs", "redis", "postgres")[: 3 if self.deployment.backend == "servers" else 1]
        for number in range(self.faults):
            target = self.random.choice(HEADLESS_ROLES + servers)
            pause_s = self.random.choice([0, 0, MAX_PAUSE_S * self.random.random() ** 2])
            delay_s, pid_fraction = self.random.uniform(0.1, 1), self.random.random()
            for _ in range(number, len(self.study_types), self.faults):
                self._send_permits.release()
            time.sleep(delay_s)
            if target in servers:
                self._inject_server_fault(getattr(self.deployment, target), pause_s)
            else:
                pids = wait_until(lambda role=target: self.deployment.list_pids(role))
                _kill_or_pause([pids[int(pid_fraction * len(pids))]], pause_s)
            self.fault_counts[f"{target} {'paused' if pause_s else 'killed'}"] += 1
            time.sleep(1)

    @staticmethod
    def _inject_server_fault(server, pause_s):
        pid = server.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        _kill_or_pause([pid, *map(int, children)], pause_s)
        if not pause_s:
            server.process.wait()
            server.start()

    def _find_errors(self, expected):
        jobs, stored, contents = defaultdict(list), defaultdict(set), defaultdict(set)
        for job in self.deployment.node.list_jobs():
            jobs[job["patient_id"]].append(job)
        for header in self.deployment.pacs.read_headers():
            stored[header.PatientID].add((header.StudyInstanceUID, header.SOPInstanceUID))
            contents[header.SOPInstanceUID].add(hash(Path(header.filename).read_bytes()))
        for patient_id, study_type in self.study_types.items():
            states = [(job["state"], job["delivery"]) for job in jobs[patient_id]]
            if states != [("done", "sent")]:
                yield f"{patient_id}: its jobs are {states}"
                continue
            (job,) = jobs[patient_id]
            if get_measured_values(job) != expected[study_type]:
                yield f"{patient_id}: its measurements differ from those of a run without faults"
            if stored[patient_id] != {(job["study_uid"], d["sop_uid"]) for d in job["deliveries"]}:
                yield f"{patient_id}: the instances or studies in the PACS differ from the job's"
        yield from (f"{uid}: sent with other bytes" for uid, n in contents.items() if len(n) > 1)
        yield from (
            f"{name}: orphaned or missing" for name in self.deployment.find_orphaned_files()
        )
        yield from (f"audit trail: {fault}" for fault in self.deployment.find_audit_violations())


def _kill_or_pause(pids, pause_s):
    with ExitStack() as pauses:
        for pid in pids:
            with suppress(ProcessLookupError):
                if pause_s:
                    pauses.enter_context(pause_process(pid))
                else:
                    os.kill(pid, signal.SIGKILL)
        time.sleep(pause_s)


def run_soak(directory, backend, studies, faults, seed):
    with Deployment(directory, backend, workers=2, timing=TIMING) as deployment:
        run = SoakTest(deployment, studies, faults, seed)
        errors = run.run()
        claim_count = len(deployment.node.list_records("claim")) - len(STUDY_TYPES)
    print(*(f"{count:4} {fault}" for fault, count in sorted(run.fault_counts.items())), sep="\n")
    print(
        f"{studies} studies: {run.retry_count} sends were retried; {claim_count} analyses started."
    )
    return errors


def main(servers: bool = False, studies: int = 300, faults: int = 100, seed: int = 1):
    directory = Path(tempfile.mkdtemp(prefix="dermnode-soak-"))
    if errors := run_soak(directory, "servers" if servers else "embedded", studies, faults, seed):
        raise SystemExit("\n".join([*errors, f"The node's files and log are in {directory}"]))
    shutil.rmtree(directory)
    print("All are done and delivered, with the measurements of a run without faults.")


if __name__ == "__main__":
    typer.run(main)
