"""A patient's name and ID appear in no log, metric, broker message or file name."""

import stat
import threading
from contextlib import contextmanager

import httpx
import pytest
import redis

from dicom_node.io.header import describe_original_file
from dicom_node.net.store_scu import send_files
from tests.support.deployment import BACKENDS, Deployment
from tests.support.node_process import NodeProcess
from tests.support.servers import wait_until
from tests.support.study_factories import edit_files, write_photograph_study, write_stack_study

NAME, ID = "Zyxwel^Quorth", "ID-90817263"
SENSITIVE_WORDS = ("zyxwel", "quorth", "90817263")


@contextmanager
def capture_broker_messages(deployment):
    """Yield a list that collects the commands that Redis receives, or the queued files."""
    messages = []
    if deployment.backend == "servers":
        monitor = redis.Redis(port=deployment.redis.port, socket_timeout=None).monitor().__enter__()

        def record_commands():
            while (command := monitor.next_command()["command"]) != "ECHO end":
                messages.append(command)

        (listener := threading.Thread(target=record_commands, daemon=True)).start()
        yield messages
        redis.Redis(port=deployment.redis.port).echo("end")
        listener.join()
    else:
        yield messages
        queues = deployment.node.settings.data_dir / "queues"
        messages += [path.read_text() for path in wait_until(lambda: list(queues.rglob("*.json")))]


def write_patient_study(write_study, deployment, **changes):
    return write_study(deployment.input_directory, ID, PatientName=NAME, **changes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", BACKENDS)
def test_serve_patient_data_stays_in_database_and_files(tmp_path, backend):
    with Deployment(tmp_path, backend, roles=(), limits={"attempts": 1}) as deployment:
        node = deployment.node
        photograph = write_patient_study(write_photograph_study, deployment)
        node.send(photograph)
        deployment.wait_until_delivered(ID)
        # Held, declined, and with the name in a value that libraries warn about.
        node.send(write_patient_study(write_stack_study, deployment, QualityControlSubject="NO"))
        node.send(
            write_patient_study(write_photograph_study, deployment, PixelData=bytes(768 * 1024 * 3))
        )
        node.send(
            write_patient_study(
                write_photograph_study, deployment, StudyID=NAME * 3, PatientSex=NAME
            )
        )
        node.wait_until_settled(job_count=4)
        # Refused: for another patient, and truncated.
        node.send(edit_files(photograph, PatientID=ID + "x"), check=False)
        truncated = describe_original_file(*write_patient_study(write_photograph_study, deployment))
        truncated.path.write_bytes(truncated.path.read_bytes()[:-999])
        list(send_files([truncated], node.peer, "SCANNER", 60))
        assert len(node.list_records("refuse")) == 2
        # Failed, since a stored file is missing; and undeliverable.
        sections = write_patient_study(write_stack_study, deployment)
        before = set(node.settings.data_dir.glob("images/*/*"))
        node.send(sections[:1])
        (set(node.settings.data_dir.glob("images/*/*")) - before).pop().unlink()
        node.send(sections[1:])
        deployment.pacs.stop()
        node.send(write_patient_study(write_photograph_study, deployment))
        deployment.wait_for_job(ID, lambda job: any(d["reason"] for d in job["deliveries"]), 6)
        assert {"done", "held", "declined"} <= {job["state"] for job in deployment.list_jobs(ID)}
        metrics = httpx.get(f"{node.settings.console.url}metrics").text
        node.stop()

        receiver = NodeProcess(tmp_path, ["receiver"], "receiver", **deployment.shared_settings)
        with receiver, capture_broker_messages(deployment) as messages:
            receiver.send(write_patient_study(write_photograph_study, deployment))
            wait_until(
                lambda: backend == "embedded" or any("analyse" in message for message in messages)
            )

    paths = list(node.settings.data_dir.rglob("*"))
    assert "analyse" in "".join(messages)
    assert "dermnode_jobs" in metrics
    for text in (node.log, receiver.log, metrics, *messages, *map(str, paths)):
        assert not [word for word in SENSITIVE_WORDS if word in text.lower()], text
    assert stat.S_IMODE(node.settings.data_dir.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths if path.suffix == ".dcm"} == {0o600}
