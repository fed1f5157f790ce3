import json

from pydicom import uid

from db.audit.events import Action
from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.net.presentation_contexts import RESULT_CLASSES, STORAGE_COMMITMENT, VERIFICATION
from tests.support.dicom_peers import run_scripted_pacs
from tests.support.node_process import NodeProcess
from tests.support.requirements import find_free_port
from worker.admin.diagnostics import CheckStatus, run_diagnostics
from worker.config.loader import load_settings
from worker.config.schema import Settings


def run_checks(directory, **settings):
    """Every port named is one of the test's own."""
    settings = Settings(data_dir=directory / "dermnode-data", port=find_free_port(), **settings)
    return {check.name: (check.status, check.detail) for check in run_diagnostics(settings)}


def test_run_diagnostics_stopped_node_only_warns(tmp_path):
    with run_demo_pacs(tmp_path / "pacs") as pacs:
        results = run_checks(tmp_path, destinations=[{"address": str(pacs.peer)}])
    assert {
        name: status for name, (status, _) in results.items() if status is not CheckStatus.OK
    } == {
        "strata model": CheckStatus.WARNING,
        "processes": CheckStatus.WARNING,
        "receiver": CheckStatus.WARNING,
    }
    assert "only phantoms" in results["strata model"][1]
    assert pacs.files == []


def test_run_diagnostics_pacs_refusing_results_fails(tmp_path):
    classes = [VERIFICATION, uid.SecondaryCaptureImageStorage, uid.ComprehensiveSRStorage]
    with run_scripted_pacs(classes) as (peer, _):
        destinations = [
            {"name": "all", "address": str(peer), "commitment": True},
            {"name": "some", "address": str(peer), "objects": ["sr", "summary"]},
        ]
        results = run_checks(tmp_path, destinations=destinations)
    status, detail = results["destination all"]
    assert status is CheckStatus.FAILED
    assert "Segmentation Storage" in detail and "Storage Commitment" in detail
    status, detail = results["destination some"]
    assert (status, "Key Object Selection" in detail) == (CheckStatus.WARNING, True)


def test_run_diagnostics_pacs_without_commitment_or_originals_warns(tmp_path):
    with run_scripted_pacs([VERIFICATION, STORAGE_COMMITMENT, *RESULT_CLASSES.values()]) as (
        peer,
        _,
    ):
        status, detail = run_checks(
            tmp_path,
            destinations=[{"address": str(peer), "commitment": True}],
            senders=[{"ae_title": "SCANNER", "address": "127.0.0.1", "device": True}],
        )["destination PACS"]
    assert status is CheckStatus.WARNING
    assert "not among the [[senders]]" in detail and "Confocal Microscopy" in detail


def test_run_diagnostics_wrong_audit_key_fails(tmp_path):
    node = NodeProcess(tmp_path)
    node.state.database.record_event(Action.START)
    assert run_checks(tmp_path)["database"][0] is CheckStatus.OK
    node.state.database.chain.key_store.write_key()
    status, detail = run_checks(tmp_path)["database"]
    assert (status, "does not match this trail" in detail) == (CheckStatus.FAILED, True)


def test_run_diagnostics_failures_are_named_without_secrets(tmp_path):
    closed_address = f"127.0.0.1:{find_free_port()}"
    results = run_checks(
        tmp_path,
        database_url=f"postgresql://user:hunter2@{closed_address}/db",
        broker_url=f"redis://:hunter2@{closed_address}",
        tls={"certificate": tmp_path / "absent.pem"},
        limits={"free_disk_mb": 10**12},
        audit={"repository": closed_address},
        destinations=[
            {"name": "pacs", "address": f"PACS@{closed_address}"},
            {
                "name": "web",
                "address": f"http://{closed_address}",
                "authorization": "Bearer hunter2",
            },
        ],
    )
    assert {name for name, (status, _) in results.items() if status is CheckStatus.FAILED} == {
        *("settings", "disk", "database", "broker", "audit repository"),
        *("destination pacs", "destination web", "stored files", "processes"),
    }
    assert "connection refused" in results["destination pacs"][1]
    assert "hunter2" not in repr(results)


def test_init_writes_defaults_and_keeps_existing_file(tmp_path):
    node = NodeProcess(tmp_path)
    config = tmp_path / "etc" / "dermnode.toml"
    node.run("init", "--config", config)
    assert load_settings(config) == Settings(data_dir=config.parent / "dermnode-data")
    config.write_text("port = 1\n")
    assert "exists already" in node.run("init", "--config", config, check=False).stderr
    assert config.read_text() == "port = 1\n"


def test_doctor_mistyped_setting_fails(tmp_path):
    node = NodeProcess(tmp_path)
    node.config.write_text("prot = 1\n")
    result = node.run("doctor", "--json", check=False)
    (check,) = json.loads(result.stdout)
    assert (result.returncode, check["grade"]) == (1, "failed")
    assert "did you mean port?" in check["detail"]
