"""A real `dermnode serve`, `fetch` and `doctor`, with Orthanc as the PACS."""

import json
import re
import socket
import tomllib
from collections import Counter

import pytest
from pydicom import dcmread, uid

from db.tables import FETCHED_PRIORITY, LIVE_PRIORITY, Job
from dicom_node.conversion.converter import write_photograph
from dicom_node.conversion.iod_builder import Identity
from tests.support.dicom_peers import make_dataset, run_dcmtk, save_dataset
from tests.support.node_process import ROOT, VESSELS_ROLES, NodeProcess
from tests.support.orthanc import Orthanc
from tests.support.requirements import find_free_port, require_real_data
from tests.support.servers import wait_until
from tests.support.study_factories import simulate_small_photograph
from worker.config.schema import Settings

RESULT_CLASSES = {
    uid.SecondaryCaptureImageStorage,
    uid.SegmentationStorage,
    uid.ComprehensiveSRStorage,
}


@pytest.fixture(scope="module")
def write_study(tmp_path_factory):
    simulated, directory = simulate_small_photograph(), tmp_path_factory.mktemp("photographs")

    def write_study(patient_id, **identity):
        identity = Identity(patient_id, "Test^Person", phantom=True, **identity)
        return write_photograph(simulated.rgb, simulated.pixel_um, identity, directory)

    return write_study


@pytest.fixture(scope="module")
def pacs():
    with Orthanc() as server:
        yield server


@pytest.fixture(scope="module")
def node(pacs, tmp_path_factory):
    destinations = [
        {"name": "pacs", "address": str(pacs.peer), "commitment": True},
        {"name": "web", "address": pacs.web_peer.url},
    ]
    rules = [{"sender": "WEB", "destinations": ["web"]}, {"destinations": ["pacs"]}]
    directory = tmp_path_factory.mktemp("node")
    with NodeProcess(directory, VESSELS_ROLES, destinations=destinations, rules=rules) as node:
        for ae_title in ("DERMNODE", "DERMNODE_DMS"):
            pacs.add_modality(ae_title, node.peer.port)
        yield node


def get_stored_sop_classes(pacs, patient_id):
    """Return the SOP class of each of the patient's instances, by SOP Instance UID."""
    query = {"Level": "Instance", "Query": {"PatientID": patient_id}}
    tags = [
        pacs.get(f"/instances/{instance_id}/simplified-tags")
        for instance_id in pacs.post("/tools/find", query)
    ]
    return {instance_tags["SOPInstanceUID"]: instance_tags["SOPClassUID"] for instance_tags in tags}


def wait_for_jobs(node, patient_id):
    return [job for job in node.wait_until_settled() if job["patient_id"] == patient_id]


def get_priorities(node, jobs):
    with node.state.database.read() as session:
        return {session.get(Job, job["id"]).priority for job in jobs}


def run_fetch(node, *options, check=True):
    completed = node.run("fetch", "--from", "pacs", "--json", *options, check=check)
    return json.loads(completed.stdout)


def test_orthanc_forwarded_study_gets_committed_results_and_rejection_note(pacs, node, write_study):
    study = pacs.upload(write_study("P1"))
    pacs.forward(study, "DERMNODE")
    (job,) = wait_for_jobs(node, "P1")
    assert (job["state"], job["delivery"], get_priorities(node, [job])) == (
        "done",
        "sent",
        {LIVE_PRIORITY},
    )
    before = get_stored_sop_classes(pacs, "P1")
    assert set(before.values()) == {uid.DermoscopicPhotographyImageStorage, *RESULT_CLASSES}
    assert "ommit" in " ".join(
        record.detail for record in node.list_records() if record.job_id == job["id"]
    )

    pacs.forward(study, "DERMNODE")  # our own results among them
    assert len(wait_for_jobs(node, "P1")) == 1

    node.run("jobs", "withdraw", job["id"])
    node.wait_until_settled()
    (note,) = get_stored_sop_classes(pacs, "P1").keys() - before.keys()
    (match,) = pacs.post("/tools/lookup", note.encode())
    tags = pacs.get(f"/instances/{match['ID']}/simplified-tags")
    assert tags["SOPClassUID"] == uid.KeyObjectSelectionDocumentStorage
    items = [item for item in tags["ContentSequence"] if "ReferencedSOPSequence" in item]
    rejected = {item["ReferencedSOPSequence"][0]["ReferencedSOPInstanceUID"] for item in items}
    assert rejected == {
        sop_uid for sop_uid, sop_class in before.items() if sop_class in RESULT_CLASSES
    }


def test_storage_commitment_unreachable_node_keeps_delivery_pending(pacs, write_study, tmp_path):
    pacs.add_modality("UNREACHABLE", find_free_port())
    settings = {
        "ae_title": "UNREACHABLE",
        "destinations": [{"address": str(pacs.peer), "commitment": True}],
        "timing": {"commitment_s": 1},
    }
    with NodeProcess(tmp_path, VESSELS_ROLES, **settings) as unreachable_node:
        unreachable_node.send([write_study("P2")])
        wait_until(lambda: set(get_stored_sop_classes(pacs, "P2").values()) == RESULT_CLASSES)
        wait_until(lambda: len(unreachable_node.list_records("send")) > 1)
        assert unreachable_node.list_jobs()[0]["delivery"] == "pending"
        pacs.add_modality("UNREACHABLE", unreachable_node.peer.port)
        assert unreachable_node.wait_until_settled()[0]["delivery"] == "sent"


def test_delivery_stow_rs_stores_results(pacs, node, write_study):
    node.send([write_study("P3")], calling="WEB")
    (job,) = wait_for_jobs(node, "P3")
    assert {(delivery["destination"], delivery["state"]) for delivery in job["deliveries"]} == {
        ("web", "sent")
    }
    assert set(get_stored_sop_classes(pacs, "P3").values()) == RESULT_CLASSES


@pytest.mark.parametrize(("patient_id", "options"), [("P4", []), ("P5", ["--get"])])
def test_fetch_analyses_each_series_once_at_low_priority(
    pacs, node, write_study, tmp_path, patient_id, options
):
    path = write_study(patient_id, accession=f"A-{patient_id}", study_date="2020-05-06")
    pacs.upload(path)
    study = {"PatientID": patient_id, "StudyInstanceUID": dcmread(path).StudyInstanceUID}
    pacs.upload(
        save_dataset(make_dataset(uid.CTImageStorage, Modality="CT", **study), tmp_path).path
    )
    (row,) = run_fetch(node, "--accession", f"A-{patient_id}", *options)
    assert (row["state"], row["modality"], row["instances"]) == ("fetched", "DMS", 1)

    pacs.upload(write_study(patient_id, study_date="2020-05-31"))
    pacs.upload(write_study(patient_id, study_date="2020-06-01"))
    rows = run_fetch(
        node, "--patient-id", patient_id, "--since", "May 2020", "--until", "2020-05", *options
    )
    assert sorted(row["state"] for row in rows) == ["fetched", "present"]

    jobs = wait_for_jobs(node, patient_id)
    assert [(job["state"], job["delivery"]) for job in jobs] == [("done", "sent")] * 2
    assert get_priorities(node, jobs) == {FETCHED_PRIORITY}
    assert set(get_stored_sop_classes(pacs, patient_id).values()) > RESULT_CLASSES
    records = [
        record for record in node.list_records("fetch") if record.series_uid == row["series_uid"]
    ]
    assert [(record.actor[:4], record.peer) for record in records] == [
        ("cli:", "ORTHANC@127.0.0.1")
    ]


@pytest.mark.parametrize(("patient_id", "options"), [("P6", []), ("P7", ["--get"])])
def test_fetch_as_modality_releases_held_job(pacs, node, write_study, patient_id, options):
    dataset = dcmread(path := write_study(patient_id))
    dataset.SOPClassUID, dataset.Modality = uid.VLPhotographicImageStorage, "XC"
    pacs.forward(pacs.upload(save_dataset(dataset, path.parent).path), "DERMNODE")
    assert [job["state"] for job in wait_for_jobs(node, patient_id)] == ["held"]
    run_fetch(node, "--patient-id", patient_id, "--modality", "xc", "--as", "dermoscopy", *options)
    wait_until(lambda: node.list_jobs(patient_id)[0]["state"] != "held")
    assert [job["state"] for job in wait_for_jobs(node, patient_id)] == ["done"]


def test_fetch_failed_move_is_reported_and_resumed(pacs, node, write_study):
    pacs.upload(write_study("P8"))
    pacs.add_modality("DERMNODE", find_free_port())
    try:
        failed = node.run("fetch", "--from", pacs.peer, "--patient-id", "P8", check=False)
    finally:
        pacs.add_modality("DERMNODE", node.peer.port)
    assert (failed.returncode, "1 of 1 series are missing" in failed.stderr) == (1, True)
    assert node.list_records("fetch")[-1].outcome == "failure"
    assert [row["state"] for row in run_fetch(node, "--patient-id", "P8")] == ["fetched"]
    assert [job["state"] for job in wait_for_jobs(node, "P8")] == ["done"]


def read_manual_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "pacs.md").read_text(), re.S)


def test_pacs_manual_settings_are_valid():
    examples = [Settings(**tomllib.loads(block)) for block in read_manual_blocks("toml")]
    assert examples and all(example.destinations for example in examples)


def test_pacs_manual_orthanc_example_delivers_results(write_study, tmp_path):
    """The example is unchanged except for its ports."""
    (script := tmp_path / "forward.lua").write_text(*read_manual_blocks("lua"))
    port = find_free_port()
    settings = json.loads(read_manual_blocks("json")[0].replace("11112", str(port)))
    del settings["DicomPort"]
    with Orthanc(**settings | {"LuaScripts": [str(script)]}) as orthanc:
        node_settings = tomllib.loads(
            read_manual_blocks("toml")[0].replace("4242", str(orthanc.port))
        )
        with NodeProcess(tmp_path, VESSELS_ROLES, port=port, **node_settings) as node:
            assert run_dcmtk("dcmsend", orthanc.peer, write_study("P9")).returncode == 0
            (job,) = node.wait_until_settled()
        assert (job["state"], job["delivery"]) == ("done", "sent")
        assert len(orthanc.get("/series")) == 5


def test_lua_script_real_vl_photograph_returns_seg_and_sr(tmp_path):
    path, script = require_real_data("dicom/ISIC_0162627.dcm"), ROOT / "deploy/compose/orthanc.lua"
    assert [script.read_text()] == read_manual_blocks("lua")
    port = find_free_port()
    settings = json.loads(read_manual_blocks("json")[0].replace("11112", str(port)))
    del settings["DicomPort"]
    with Orthanc(**settings | {"LuaScripts": [str(script)]}) as orthanc:
        node_settings = tomllib.loads(
            read_manual_blocks("toml")[0].replace("4242", str(orthanc.port))
        )
        with NodeProcess(tmp_path, VESSELS_ROLES, port=port, **node_settings) as node:
            study_id = orthanc.upload(path)
            (job,) = node.wait_until_settled()
            assert (job["state"], job["delivery"]) == ("done", "sent")
            options = ["--since", "2020", "--modality", "XC", "--as", "dermoscopy"]
            assert [row["state"] for row in run_fetch(node, *options)] == ["present"]
        series = orthanc.get(f"/studies/{study_id}/series")
    assert {"SEG", "SR"} <= {series["MainDicomTags"]["Modality"] for series in series}


def test_fetch_orthanc_with_limit_finds_all_or_reports_truncation(tmp_path):
    def upload_study(study_date):
        uids = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
        dataset = make_dataset(PatientID="P1", Modality="DMS", StudyDate=study_date, **uids)
        orthanc.upload(save_dataset(dataset, tmp_path).path)

    node = NodeProcess(tmp_path / "node")
    with Orthanc(LimitFindResults=3) as orthanc:
        orthanc.add_modality("DERMNODE", node.peer.port)
        command = ["fetch", "--from", orthanc.peer, "--patient-id", "P1", "--get", "--json"]
        for day in range(1, 8):
            upload_study(f"2024010{day}")
        assert [row["state"] for row in json.loads(node.run(*command).stdout)] == ["fetched"] * 7
        for _ in range(6):
            upload_study("20240201")
        truncated = node.run(*command, check=False)
    states = Counter(row["state"] for row in json.loads(truncated.stdout))
    assert (truncated.returncode, states["present"]) == (1, 7)
    assert states["fetched"] >= 3  # which 3 of the 6 Orthanc returns varies between queries
    assert "limit its responses to 3 matches" in truncated.stderr


def test_doctor_send_test_paused_destination_receives_phantom(pacs, tmp_path):
    destination = {"address": str(pacs.peer), "paused": True, "objects": ["seg", "sr"]}
    idle = NodeProcess(tmp_path, destinations=[destination], threads=2)
    with socket.create_server((idle.peer.host, idle.peer.port)):
        checks = json.loads(idle.run("doctor", "--send-test", "--json").stdout)
    grades = {check["name"]: check["grade"] for check in checks}
    assert (grades["receiver"], grades["destination ORTHANC"]) == ("ok", "warning")
    assert grades["test study to ORTHANC"] == "ok"
    classes = list(get_stored_sop_classes(pacs, "DERMNODE-TEST").values())
    assert classes.count(uid.ConfocalMicroscopyImageStorage) == 50
    assert classes.count(uid.SegmentationStorage) == classes.count(uid.ComprehensiveSRStorage) == 2
    assert len(pacs.post("/tools/find", {"Level": "Study", "Query": {"PatientID": "DERM*"}})) == 1
    assert [record.patient_id for record in idle.list_records("deliver")] == ["DERMNODE-TEST"]
