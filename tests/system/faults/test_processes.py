"""Workers and servers that are killed, blocked or stopped lose and duplicate no study."""

import os
import shutil
import signal
import time

import pytest
import redis

from tests.support.deployment import get_audit_actions, pause_process
from tests.support.servers import is_listening, wait_until
from tests.support.study_factories import write_photograph_study, write_stack_study


@pytest.fixture
def server_deployment(deployment):
    if deployment.backend != "servers":
        pytest.skip("the embedded node has no server to stop")
    return deployment


def test_supervisor_killed_receiver_is_restarted(deployment):
    (pid,) = deployment.list_pids("receiver")
    os.kill(pid, signal.SIGKILL)
    wait_until(
        lambda: (
            pid not in deployment.list_pids("receiver") and is_listening(deployment.node.peer.port)
        )
    )
    deployment.node.send(write_photograph_study(deployment.input_directory, "AFTER"))
    assert deployment.wait_until_delivered("AFTER")["state"] == "done"


def test_analysis_expired_lease_gives_one_set_of_results(deployment):
    sections = write_stack_study(deployment.input_directory, "FROZEN")
    with (
        deployment.stall_analysis(sections) as wait_until_stalled,
        pause_process(wait_until_stalled()),
    ):
        copy = shutil.copy(sections[-2], deployment.directory / "copy")
        copy.rename(deployment.stalled_file)
        job = deployment.wait_until_delivered("FROZEN")
    wait_until(lambda: deployment.node.log.count(f"job {job['id']} is done") == 2)

    assert deployment.list_jobs("FROZEN") == [job]
    assert (get_audit_actions(job).count("claim"), get_audit_actions(job).count("analyse")) == (
        2,
        1,
    )
    deployment.assert_pacs_has(job)
    assert len(list(job["folder"].parents[1].glob(f"*/{job['id']}-*"))) == 1


def test_analysis_repeated_worker_crash_fails_only_that_job(deployment):
    with deployment.stall_analysis(
        write_stack_study(deployment.input_directory, "POISON")
    ) as wait_until_stalled:
        deployment.node.send(write_photograph_study(deployment.input_directory, "UNAFFECTED"))
        for attempt in (1, 2):
            os.kill(wait_until_stalled(), signal.SIGKILL)
            job = deployment.wait_for_job("POISON", lambda job, n=attempt: job["attempts"] == n)
    assert job["state"] == "failed"
    assert "SIGKILL" in job["reason"]
    assert deployment.wait_until_delivered("UNAFFECTED")["state"] == "done"

    deployment.node.run("jobs", "reanalyze", "--yes", job["id"])
    deployment.assert_pacs_has(deployment.wait_until_delivered("POISON"))


def test_serve_sigterm_finishes_or_requeues_running_job(deployment):
    with deployment.stall_analysis(
        write_stack_study(deployment.input_directory, "FINISHED")
    ) as wait_until_stalled:
        wait_until_stalled()
        stop_count = deployment.node.log.count("serve: stopping")
        deployment.node.process.terminate()
        wait_until(lambda: deployment.node.log.count("serve: stopping") > stop_count)
        time.sleep(0.5)
    assert deployment.node.process.wait(60) == 0
    assert deployment.list_jobs("FINISHED")[0]["state"] == "done"

    deployment.node.restart(timing={"shutdown_s": 1})
    with deployment.stall_analysis(
        write_stack_study(deployment.input_directory, "REQUEUED")
    ) as wait_until_stalled:
        wait_until_stalled()
        assert deployment.node.stop() == 0
    (job,) = deployment.list_jobs("REQUEUED")
    deployment.node.restart(timing={"shutdown_s": 20})
    assert (job["state"], job["attempts"]) == ("queued", 0)
    for patient_id in ("FINISHED", "REQUEUED"):
        deployment.assert_pacs_has(deployment.wait_until_delivered(patient_id))


def test_broker_restart_flush_and_pause_lose_no_job(server_deployment):
    deployment, patient_ids = server_deployment, (f"REDIS{n}" for n in range(5))

    def send_photograph():
        deployment.node.send(
            write_photograph_study(deployment.input_directory, patient_id := next(patient_ids))
        )
        return patient_id

    sent_patient_ids = []
    for _ in range(3):
        deployment.redis.stop()
        sent_patient_ids.append(send_photograph())
        deployment.redis.start()
    with pause_process(deployment.redis.process.pid):
        sent_patient_ids.append(send_photograph())
    sent_patient_ids.append(send_photograph())
    redis.Redis(port=deployment.redis.port).flushall()
    for patient_id in sent_patient_ids:
        deployment.assert_pacs_has(deployment.wait_until_delivered(patient_id))


def test_database_outage_refuses_senders_and_uses_no_attempt(server_deployment):
    deployment = server_deployment
    photograph = write_photograph_study(deployment.input_directory, "REFUSED")
    with deployment.stall_analysis(
        write_stack_study(deployment.input_directory, "OUTAGE")
    ) as wait_until_stalled:
        wait_until_stalled()
        deployment.postgres.stop()
    (result,) = deployment.node.send(photograph, check=False)
    time.sleep(deployment.node.settings.timing.lease_s + 1)
    deployment.postgres.start()

    assert "A700" in result.reason
    assert deployment.wait_until_delivered("OUTAGE")["attempts"] == 0
    deployment.node.send(photograph)
    deployment.assert_pacs_has(deployment.wait_until_delivered("REFUSED"))
