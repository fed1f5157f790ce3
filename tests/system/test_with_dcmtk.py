"""From DCMTK's dcmsend to storescp, with the results checked by dciodvfy and dsrdump."""

import subprocess

import pytest
from pydicom import dcmread

from tests.support.deployment import BACKENDS, Deployment
from tests.support.dicom_peers import run_dcmtk, run_storescp
from tests.support.requirements import require_executable
from tests.support.study_factories import write_photograph_study, write_stack_study


def find_validator_errors(*command):
    completed = subprocess.run(command, capture_output=True, text=True, errors="replace")
    lines = (completed.stdout + completed.stderr).splitlines()
    return [
        line for line in lines if line.startswith(("Error", "E:", "F:"))
    ] or completed.returncode


@pytest.mark.parametrize("backend", BACKENDS)
def test_serve_dcmtk_peers_return_valid_results_for_both_modalities(tmp_path, backend):
    with (
        run_storescp(tmp_path / "pacs", "+xa") as pacs,
        Deployment(tmp_path, backend, destinations=[{"address": str(pacs)}]) as deployment,
    ):
        assert run_dcmtk("echoscu", deployment.node.peer).returncode == 0
        sent = write_stack_study(deployment.input_directory, "RCM") + write_photograph_study(
            deployment.input_directory, "DMS"
        )
        assert run_dcmtk("dcmsend", deployment.node.peer, *sent).returncode == 0
        jobs = [deployment.wait_until_delivered(patient) for patient in ("RCM", "DMS")]

    results = {path: dcmread(path) for path in (tmp_path / "pacs").iterdir()}
    for job in jobs:
        study = [
            dataset for dataset in results.values() if dataset.StudyInstanceUID == job["study_uid"]
        ]
        assert job["state"] == "done"
        assert {dataset.PatientID for dataset in study} == {job["patient_id"]}
        assert {"SEG", "SR"} <= {dataset.Modality for dataset in study}
        assert len(study) == len(job["deliveries"])
    for path, result in results.items():
        assert not find_validator_errors(require_executable("dciodvfy"), path)
        if result.Modality == "SR":
            assert not find_validator_errors(require_executable("dsrdump"), path)
