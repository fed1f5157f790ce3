"""From a site's stacks to its own model, through a running node and its console.

The stacks are simulated, with a texture that the shipped model has not seen and no phantom flag.
Their annotations are the simulator's ground truth.
"""

import shlex

import pytest

from dicom_node.conversion.converter import write_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.net.demo_scp import run_demo_pacs
from models.strata.findings import INTERFACE_STRATA, DepthOrigin, get_depth_key
from models.strata.simulator import Device
from tests.models.strata.phantoms import simulate_phantom
from tests.support.console_client import ConsoleClient, add_users, get_page_text, search_page
from tests.support.node_process import STRATA_ROLES, NodeProcess
from tests.support.servers import wait_until

ANNOTATED_COUNT = 16


def test_retraining_annotated_held_stacks_gives_model_that_measures_them(tmp_path):
    def send_stack(seed):
        simulated = simulate_phantom(seed, device=Device.OTHER)
        node.send(write_stack(simulated.stack, Identity(f"P{seed}"), tmp_path / "sent"))
        return simulated

    with (
        run_demo_pacs(tmp_path / "pacs") as pacs,
        NodeProcess(
            tmp_path, [*STRATA_ROLES, "console"], destinations=[{"address": str(pacs.peer)}]
        ) as node,
    ):
        simulations = {job_id: send_stack(job_id) for job_id in range(1, ANNOTATED_COUNT + 2)}
        assert {job["state"] for job in node.wait_until_settled(len(simulations))} == {"held"}
        assert not pacs.files

        add_users(node.state.database)
        viewer, admin = (ConsoleClient(node.settings.console.url, name) for name in ("vic", "ada"))
        page = viewer.get("/marking/next")
        for job_id in range(ANNOTATED_COUNT + 1, 1, -1):  # the first stays unannotated
            assert page.url.path == f"/marking/{job_id}/1"
            page = viewer.annotate(page.url.path, simulations[job_id].annotation)

        holdout_count = search_page(r"Held out <strong>(\d+)", viewer.get("/marking"))
        commands = search_page(r"(?s)<pre>(.*?)</pre>", admin.post("/marking/export"))
        for command in commands.replace("\\\n", "").splitlines():
            node.run(*shlex.split(command)[1:])
        page = admin.get("/models")
        assert f"real stacks of {holdout_count} subjects" in get_page_text(page)
        page = admin.post(search_page(r'action="([^"]+/activate)"', page))

        wait_until(lambda: all(job["state"] != "held" for job in node.list_jobs()))
        jobs = node.wait_until_settled(len(simulations))
        assert {(job["state"], job["delivery"]) for job in jobs} == {("done", "sent")}
        assert len(pacs.files) == sum(len(job["deliveries"]) for job in jobs)
        (finding,) = jobs[0]["findings"]
        measured = {
            measurement["key"]: measurement["value"] for measurement in finding["measurements"]
        }
        origin = DepthOrigin(finding["origin"])
        depths = [measured[get_depth_key(stratum, origin)] for stratum in INTERFACE_STRATA]
        assert depths == pytest.approx(simulations[1].get_true_depths_um(origin), abs=10)

        assert "Roll back" in get_page_text(page)
        admin.post(search_page(r'action="([^"]+/activate)"', page))
        send_stack(ANNOTATED_COUNT + 2)
        assert node.wait_until_settled(len(simulations) + 1)[-1]["state"] == "held"
        activated = [record.model_sha256 for record in node.list_records("activate-model")]
        assert activated[0] == jobs[0]["model_sha256"] != activated[1]
        node.run("audit", "verify")
