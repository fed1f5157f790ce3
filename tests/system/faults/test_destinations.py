"""A PACS that is down or unresponsive gets its results later, and never an outdated one."""

import socket
from contextlib import contextmanager

import pytest

from tests.support.deployment import BACKENDS, Deployment, get_audit_actions
from tests.support.node_process import VESSELS_ROLES
from tests.support.study_factories import (
    edit_files,
    write_photograph_study,
    write_stack_study,
    write_uncounted_stack_study,
)


@contextmanager
def stop_temporarily(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def has_failed_delivery(job):
    return any(delivery["reason"] for delivery in job["deliveries"])


def test_delivery_pacs_down_survives_node_restart(deployment):
    with stop_temporarily(deployment.pacs):
        deployment.node.send(write_photograph_study(deployment.input_directory, "DOWN"))
        before = deployment.wait_for_job("DOWN", has_failed_delivery)
        output = deployment.node.run("jobs", "show", before["id"]).stdout
        assert "pending" in output
        assert "refused" in output
        deployment.node.restart()
    deployment.wait_until_delivered("DOWN")
    deployment.assert_pacs_has(before)


def test_delivery_superseded_revision_is_not_sent(deployment):
    sections = write_uncounted_stack_study(deployment.input_directory, "OVERTAKEN")
    with stop_temporarily(deployment.pacs):
        deployment.node.send(sections[:20])
        deployment.wait_for_job("OVERTAKEN", has_failed_delivery)
        deployment.node.send(sections[20:])
        deployment.wait_for_job("OVERTAKEN", has_failed_delivery, 2)
    deployment.assert_pacs_has(deployment.wait_until_delivered("OVERTAKEN", 2))
    assert deployment.list_jobs("OVERTAKEN")[0]["state"] == "superseded"


def test_delivery_after_name_correction_sends_only_new_name(deployment):
    sections = write_stack_study(deployment.input_directory, "RENAMED")
    with stop_temporarily(deployment.pacs):
        deployment.node.send(sections)
        deployment.wait_for_job("RENAMED", has_failed_delivery)
        deployment.node.send(edit_files(sections, PatientName="Phantom^Corrected"))
    job = deployment.wait_until_delivered("RENAMED", 2)

    assert "correct" in get_audit_actions(job)
    deployment.assert_pacs_has(job)
    names = {str(header.PatientName) for header in deployment.pacs.read_headers("RENAMED")}
    assert names == {"Phantom^Corrected"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_delivery_unresponsive_destination_blocks_no_other_and_is_parked(tmp_path, backend):
    patient_ids = [f"SILENT{n}" for n in range(4)]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Deployment(tmp_path, backend, roles=["sweeper"]) as deployment,
    ):
        node, pacs = deployment.node, {"address": str(deployment.pacs.peer)}
        unresponsive = {"address": f"MUTE@127.0.0.1:{listener.getsockname()[1]}"}
        node.roles = VESSELS_ROLES
        node.restart(
            destinations=[unresponsive, pacs], timing={"peer_timeout_s": 600, "shutdown_s": 1}
        )
        for patient_id in patient_ids:
            node.send(write_photograph_study(deployment.input_directory, patient_id))
        for patient_id in patient_ids:
            job = deployment.wait_for_job(
                patient_id, lambda job: get_delivery_states(job, "PACS") == {"sent"}
            )
            assert get_delivery_states(job, "MUTE") == {"pending"}
            assert not has_failed_delivery(job)

        node.roles = "delivery", "sweeper"
        node.restart(timing={"peer_timeout_s": 0.3, "retry_days": 0.1 / 86400})
        for patient_id in patient_ids:
            job = deployment.wait_for_job(
                patient_id, lambda job: get_delivery_states(job, "MUTE") == {"parked"}
            )
        assert "Gave up after 2 tries" in node.run("jobs", "show", job["id"]).stdout

        node.restart(
            destinations=[pacs | {"name": "MUTE"}, pacs],
            timing={"peer_timeout_s": 30, "retry_days": 7},
        )
        node.run("jobs", "retry", job["id"])
        deployment.assert_pacs_has(deployment.wait_until_delivered(job["patient_id"]))


def get_delivery_states(job, destination):
    return {
        delivery["state"]
        for delivery in job["deliveries"]
        if delivery["destination"] == destination
    }
