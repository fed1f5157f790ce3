"""Several `serve` processes that share one database, broker and data directory."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.deployment import BACKENDS, Deployment, get_audit_actions
from tests.support.node_process import NodeProcess
from tests.support.study_factories import write_photograph_study, write_stack_study


@pytest.mark.parametrize("backend", BACKENDS)
def test_serve_separate_roles_two_receivers_produce_one_job(tmp_path, backend):
    roles = ["receiver", "sweeper", "delivery"]
    with (
        Deployment(tmp_path, backend, roles=[*roles, "strata"]) as deployment,
        NodeProcess(tmp_path, roles, "second", **deployment.shared_settings) as second,
    ):
        sections = write_stack_study(deployment.input_directory, "SPLIT")
        second.send(write_photograph_study(deployment.input_directory, "WAITING"))
        with ThreadPoolExecutor() as pool:
            halves = sections[::2], sections[1::2]
            list(pool.map(NodeProcess.send, (deployment.node, second), halves))
        job = deployment.wait_until_delivered("SPLIT")
        assert (job["state"], job["images"], job["revision"]) == ("done", 24, 1)
        assert get_audit_actions(job).count("deliver") == 1
        deployment.assert_pacs_has(job)

        assert deployment.list_jobs("WAITING")[0]["state"] == "queued"
        with NodeProcess(tmp_path, ["vessels"], "third", **deployment.shared_settings):
            deployment.assert_pacs_has(deployment.wait_until_delivered("WAITING"))
        assert not deployment.find_audit_violations()


def test_serve_port_in_use_exits_with_cause(tmp_path):
    with NodeProcess(tmp_path, ["receiver"]) as node:
        completed = node.run("serve", "--role", "receiver", check=False)
    assert completed.returncode == 1
    assert "already in use" in completed.stderr
    assert "Traceback" not in completed.stderr
