"""Slow, interrupted and faulty senders: each study gets a result or an audited reason."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from pydicom import dcmread, uid
from pynetdicom import AE, build_context

from dicom_node.io.header import describe_original_file
from dicom_node.net.store_scu import send_files
from tests.support.deployment import get_audit_actions, get_measured_values
from tests.support.dicom_peers import make_dataset, save_dataset
from tests.support.node_process import SHORT_TIMEOUTS
from tests.support.study_factories import (
    edit_files,
    write_photograph_study,
    write_stack_study,
    write_uncounted_stack_study,
)


def test_series_open_association_is_not_analysed_early(deployment):
    files = [
        describe_original_file(path)
        for path in write_uncounted_stack_study(deployment.input_directory, "SLOW")
    ]
    for count, _ in enumerate(send_files(files, deployment.node.peer, "SCANNER", 60), 1):
        if count == 20:
            time.sleep(SHORT_TIMEOUTS["long_wait_s"] + 1)
            assert [job["state"] for job in deployment.list_jobs("SLOW")] == ["collecting"]
    job = deployment.wait_until_delivered("SLOW")
    assert (job["state"], job["images"]) == ("done", 24)
    deployment.assert_pacs_has(job)


def test_series_late_sections_create_complete_revision(deployment):
    sections = write_uncounted_stack_study(deployment.input_directory, "LATE")
    deployment.node.send(sections[:20])
    first = deployment.wait_until_delivered("LATE")
    deployment.node.send(sections[20:])
    second = deployment.wait_until_delivered("LATE", 2)
    deployment.node.send(write_stack_study(deployment.input_directory, "WHOLE"))

    assert (second["revision"], second["images"]) == (2, 24)
    assert get_measured_values(second) == get_measured_values(
        deployment.wait_until_delivered("WHOLE")
    )
    first = deployment.wait_for_job("LATE", has_delivered_rejection)
    deployment.assert_pacs_has(first, second)
    old, new = (
        header for header in deployment.pacs.read_headers("LATE") if header.Modality == "SR"
    )
    (predecessor,) = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert predecessor.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    assert "2" in new.SeriesDescription


def has_delivered_rejection(job):
    return any(
        (delivery["role"], delivery["state"]) == ("rejection", "sent")
        for delivery in job["deliveries"]
    )


def test_series_one_association_per_section_creates_one_job(deployment):
    for count, section in enumerate(
        write_uncounted_stack_study(deployment.input_directory, "SINGLY"), 1
    ):
        deployment.node.send([section])
        if count in (1, 15):
            time.sleep(2 * SHORT_TIMEOUTS["quiet_s"])
    job = deployment.wait_until_delivered("SINGLY")
    assert (job["state"], job["images"], job["revision"]) == ("done", 24, 1)


def test_series_below_declared_count_is_declined_until_complete(deployment):
    sections = write_stack_study(deployment.input_directory, "SHORT")
    deployment.node.send(sections[:12])
    assert "12 of 24 received" in deployment.wait_until_delivered("SHORT")["reason"]
    deployment.node.send(sections[12:])
    assert deployment.wait_until_delivered("SHORT", 2)["state"] == "done"


def test_series_aborted_without_count_is_declined_until_resumed(deployment):
    sections = write_uncounted_stack_study(deployment.input_directory, "ABORTED")
    datasets = list(map(dcmread, sections[:12]))
    context = build_context(datasets[0].SOPClassUID, datasets[0].file_meta.TransferSyntaxUID)
    peer = deployment.node.peer
    association = AE("SCANNER").associate(peer.host, peer.port, [context], peer.ae_title)
    assert [association.send_c_store(dataset).Status for dataset in datasets] == [0] * 12
    association.abort()
    job = deployment.wait_until_delivered("ABORTED")
    assert (job["state"], job["findings"]) == ("declined", [])
    assert "interrupted after 12 images" in job["reason"]

    deployment.node.send(sections[12:])
    job = deployment.wait_until_delivered("ABORTED", 2)
    assert (job["state"], job["images"]) == ("done", 24)


def test_c_store_truncated_instance_is_refused_and_others_stored(deployment):
    sections = write_stack_study(deployment.input_directory, "CUT")
    files = [describe_original_file(path) for path in sections[:10]]
    content = sections[4].read_bytes()
    sections[4].write_bytes(content[:-1000])
    results = list(send_files(files, deployment.node.peer, "SCANNER", 60))

    assert [result.disposition for result in results] == ["sent"] * 4 + ["park"] + ["sent"] * 5
    assert "C000" in results[4].reason
    assert "C000" in deployment.node.list_records("refuse")[-1].detail
    assert deployment.list_jobs("CUT")[0]["images"] == 9


def test_c_store_ct_image_is_accepted_and_audited_as_ignored(deployment):
    deployment.input_directory.mkdir(exist_ok=True)
    scan = make_dataset(uid.CTImageStorage, Modality="CT", PatientID="CT")
    deployment.node.send([save_dataset(scan, deployment.input_directory).path])
    output = deployment.node.run("audit", "list", "--patient", "CT").stdout
    assert "ignore" in output
    assert not deployment.list_jobs("CT")


def test_series_without_depths_is_held_with_instructions(deployment):
    sections = write_stack_study(deployment.input_directory, "FLAT")
    for path in sections:
        section = dcmread(path)
        section.walk(
            lambda dataset, element: is_depth_element(element) and dataset.pop(element.tag)
        )
        section.save_as(path)
    deployment.node.send(sections)
    job = deployment.wait_for_job("FLAT", lambda job: job["state"] == "held")
    assert "step_um" in deployment.node.run("jobs", "show", job["id"]).stdout
    assert not deployment.pacs.read_headers("FLAT")


def is_depth_element(element):
    return any(word in element.keyword for word in ("Depth", "Position", "Slice"))


def test_scp_idle_connections_do_not_block_sender(deployment):
    with ExitStack() as connections:
        for _ in range(40):
            address = "127.0.0.1", deployment.node.peer.port
            connections.enter_context(socket.create_connection(address))
        deployment.node.send(write_photograph_study(deployment.input_directory, "CROWD"))
    assert deployment.wait_until_delivered("CROWD")["state"] == "done"


def test_c_store_own_results_are_ignored(deployment):
    deployment.node.send(write_photograph_study(deployment.input_directory, "ECHO"))
    job = deployment.wait_until_delivered("ECHO")
    results = [Path(header.filename) for header in deployment.pacs.read_headers("ECHO")]
    deployment.node.send(results, called="DERMNODE_DMS")

    ignored = [
        record for record in deployment.node.list_records("ignore") if record.patient_id == "ECHO"
    ]
    assert len(ignored) == len(results) >= 3
    assert deployment.list_jobs("ECHO") == [job]


def test_c_store_duplicate_is_ignored_and_changed_pixels_refused(deployment):
    (path,) = write_photograph_study(deployment.input_directory, "TWICE")
    deployment.node.send([path, path])
    pixels = np.frombuffer(dcmread(path).PixelData, np.uint8)
    edit_files([path], PixelData=(255 - pixels).tobytes())
    (result,) = deployment.node.send([path], check=False)

    assert "C010" in result.reason
    assert "other content" in deployment.node.list_records("refuse")[-1].detail
    deployment.assert_pacs_has(deployment.wait_until_delivered("TWICE"))
    (job,) = deployment.list_jobs("TWICE")
    actions = get_audit_actions(job)
    assert actions.count("duplicate") == actions.count("claim") == 1
    assert actions.count("analyse") == 2  # one record each for the lesion and vessel models


def test_serve_eight_concurrent_patients_get_own_results(deployment):
    factories = [write_stack_study, write_photograph_study] * 4
    studies = [
        write_study(deployment.input_directory, f"BUSY{n}", 1 + n // 2 % 2)
        for n, write_study in enumerate(factories)
    ]
    with ThreadPoolExecutor(9) as pool:
        export = pool.submit(deployment.node.run, "audit", "export", "--format", "jsonl")
        list(pool.map(deployment.node.send, studies))
    jobs = [deployment.wait_until_delivered(f"BUSY{n}") for n in range(8)]

    assert export.result().stdout.count("\n") > 0
    assert "locked" not in deployment.node.log
    for job in jobs:
        deployment.assert_pacs_has(job)
    values = [get_measured_values(job) for job in jobs]
    assert values[:4] == values[4:]
    assert values[0] != values[2]
    assert values[1] != values[3]
