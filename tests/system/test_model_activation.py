from dicom_node.net.demo_scp import run_demo_pacs
from models.bundle import Evaluation, ModelBundle
from tests.support.node_process import STRATA_ROLES, NodeProcess
from tests.support.servers import wait_until
from tests.support.study_factories import write_stack_study


def test_models_activate_evaluated_model_runs_held_jobs(tmp_path):
    shipped = ModelBundle.load_shipped("strata")
    figures = {"mean_interface_error_um": 4.0}
    evaluation = Evaluation(description="", images="real", subjects=5, samples=5, figures=figures)
    card = shipped.card.model_copy(update={"name": "ours", "evaluation": evaluation})
    bundle = ModelBundle.create(card, shipped.weights)
    bundle.save(tmp_path / "bundle")
    with (
        run_demo_pacs(tmp_path / "pacs") as pacs,
        NodeProcess(tmp_path, STRATA_ROLES, destinations=[{"address": str(pacs.peer)}]) as node,
    ):
        node.send(write_stack_study(tmp_path / "sent", QualityControlSubject=None))
        assert node.wait_until_settled()[0]["state"] == "held"
        node.run("models", "add", tmp_path / "bundle")
        assert (node.list_jobs()[0]["state"], pacs.files) == ("held", [])

        node.run("models", "activate", "ours")
        wait_until(lambda: node.list_jobs()[0]["state"] != "held")
        (job,) = node.wait_until_settled()
        assert (job["state"], job["delivery"]) == ("done", "sent")
        assert job["model_sha256"] == bundle.card.sha256
        assert node.log.count("ready, with") == 1
