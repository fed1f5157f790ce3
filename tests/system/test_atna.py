"""Forwarding the audit trail to Debian's rsyslog, over TLS with certificates on both sides."""

import re
import select
import socket
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from db.audit.events import Action
from dicom_node.net.tls import create_server_context
from tests.support.audit import insert_audit_records, open_node
from tests.support.dicom_peers import create_certificates
from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.node_process import NodeProcess
from tests.support.requirements import find_free_port, require_executable
from tests.support.servers import is_listening, wait_until
from worker.audit.forwarder import Forwarder, run_forwarder
from worker.audit.syslog import Repository

CONFIGURATION = """
global(workDirectory="{directory}" maxMessageSize="64k" defaultNetstreamDriverCAFile="{tls.ca}"
       defaultNetstreamDriverCertFile="{tls.certificate}" defaultNetstreamDriverKeyFile="{tls.key}")
module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1"
       streamDriver.authMode="x509/certvalid")
template(name="line" type="string" string="%pri% %app-name% %msgid% %msg%\\n")
ruleset(name="audit") {{ action(type="omfile" file="{directory}/received" template="line") }}
input(type="imtcp" address="127.0.0.1" port="{port}" ruleset="audit")
"""


class Rsyslog:
    def __init__(self, directory):
        self.directory, self.tls, self.port = (
            directory,
            create_certificates(directory),
            find_free_port(),
        )
        (directory / "conf").write_text(CONFIGURATION.format(**vars(self)))
        (directory / "received").touch()

    @contextmanager
    def run(self):
        options = ["-n", "-f", self.directory / "conf", "-i", self.directory / "pid"]
        with subprocess.Popen([require_executable("rsyslogd"), *options]) as process:
            try:
                wait_until(lambda: is_listening(self.port), description="rsyslog")
                yield
            finally:
                process.terminate()

    def read_messages(self):
        *lines, _ = (self.directory / "received").read_text("utf-8").split("\n")
        parts = [line.split(" ", 3) for line in lines]
        assert all(fields[:3] == ["85", "dermnode", "IHE+RFC-3881"] for fields in parts)
        return [ElementTree.fromstring(fields[3].encode()) for fields in parts]

    def read_record_ranges(self):
        """Return each message's range, such as "record 3" or "30 records from 4 to 33"."""
        texts = (message.findtext(".//EventOutcomeDescription") for message in self.read_messages())
        return [re.match(r"[^:;]+", text)[0] for text in texts]


@pytest.fixture
def rsyslog(tmp_path):
    return Rsyslog(tmp_path / "rsyslog")


def open_forwarding_node(rsyslog, directory, database_url=None, tls=None, quiet_s=0.5):
    audit = {"repository": f"127.0.0.1:{rsyslog.port}", "tls": vars(tls or rsyslog.tls)}
    return open_node(directory, database_url, audit=audit, timing={"long_wait_s": quiet_s})


def test_run_forwarder_two_forwarders_and_outage_send_each_message_once(
    rsyslog, tmp_path, database_url, caplog
):
    node = open_forwarding_node(rsyslog, tmp_path, database_url)
    study = {"peer": "PACS@10.0.0.1", "patient_id": "P1", "patient_name": "山田^太郎"}
    with run_forwarder(node), run_forwarder(node):
        with rsyslog.run():
            node.database.record_event(Action.START)
            insert_audit_records(node.database, 30, study_uid="1.1", **study)
            wait_until(lambda: len(rsyslog.read_record_ranges()) == 2)
        insert_audit_records(node.database, 700, study_uid="1.2", **study)
        node.database.record_event(Action.LOGIN, actor="ann")
        wait_until(lambda: "cannot forward" in caplog.text)
        with rsyslog.run():
            wait_until(lambda: len(rsyslog.read_record_ranges()) >= 4)
    assert Counter(rsyslog.read_record_ranges()) == Counter(
        ["record 1", "30 records from 2 to 31", "700 records from 32 to 731", "record 732"]
    )
    assert "山田^太郎" in [
        name.text for name in rsyslog.read_messages()[1].iter("ParticipantObjectName")
    ]
    assert "P1" not in caplog.text


def test_sweeper_on_stop_forwards_removals_and_buffered_records(rsyslog, tmp_path):
    node = NodeProcess(
        tmp_path,
        ["sweeper"],
        audit={"repository": f"127.0.0.1:{rsyslog.port}", "tls": vars(rsyslog.tls)},
        retention_days=30,
        timing={"leftovers_s": 0.2, "long_wait_s": 3600},
    )
    in_process_node = InProcessNode(node.settings.data_dir)
    in_process_node.receive(write_tiny_series(tmp_path / "sent", count=3, modality="OT"))
    in_process_node.backdate_inputs(31)

    def list_event_ids():
        return [message.find(".//EventID").get("csd-code") for message in rsyslog.read_messages()]

    with rsyslog.run():
        with node:
            wait_until(lambda: "110105" in list_event_ids())
            assert "110104" not in list_event_ids()
        wait_until(lambda: "110104" in list_event_ids())
    assert "3 records from 1 to 3" in rsyslog.read_record_ranges()
    assert in_process_node.list_files() == set()


def test_forwarder_stop_repeats_nothing_and_crash_loses_nothing(rsyslog, tmp_path):
    node = open_forwarding_node(rsyslog, tmp_path, quiet_s=3600)
    with rsyslog.run():
        insert_audit_records(node.database, 2, study_uid="1.1")
        Forwarder(node).flush_and_release()

        insert_audit_records(node.database, 3, study_uid="1.2")
        timing = node.settings.timing.model_copy(update={"lease_s": 0})
        crashing_node = replace(node, settings=node.settings.model_copy(update={"timing": timing}))
        Forwarder(crashing_node).forward_batch()  # buffers the open transfer, and never flushes it

        Forwarder(node).flush_and_release()
        wait_until(lambda: len(rsyslog.read_record_ranges()) >= 2)
    assert rsyslog.read_record_ranges() == ["2 records from 1 to 2", "3 records from 3 to 5"]


@pytest.mark.parametrize("untrusted_fields", [["ca"], ["certificate", "key"]])
def test_forwarder_untrusted_certificate_sends_nothing(rsyslog, tmp_path, untrusted_fields):
    other = create_certificates(tmp_path / "other")
    tls = replace(rsyslog.tls, **{name: getattr(other, name) for name in untrusted_fields})
    node = open_forwarding_node(rsyslog, tmp_path, tls=tls)
    node.database.record_event(Action.START)
    with rsyslog.run(), pytest.raises(OSError):
        Forwarder(node).forward_batch()
    assert rsyslog.read_record_ranges() == []


def test_repository_closed_with_data_unread_raises(tmp_path):
    tls = create_certificates(tmp_path / "tls")

    def close_with_data_unread(listener):
        with create_server_context(tls).wrap_socket(
            listener.accept()[0], server_side=True
        ) as connection:
            select.select([connection], [], [])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=close_with_data_unread, args=(listener,))
        thread.start()
        with pytest.raises(OSError):
            Repository(f"127.0.0.1:{listener.getsockname()[1]}", tls, 60).send_messages(["<a/>"])
        thread.join()
