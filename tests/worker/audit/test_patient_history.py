"""The audit records that the pipeline writes for one patient."""

import hashlib

from pydicom import dcmread

from db.audit.query import AuditFilter, stream_records
from db.tables import Instance, ResultInstance
from dicom_node.net.demo_scp import run_demo_pacs
from tests.support.in_process_node import InProcessNode, write_tiny_series


def compute_expected_digest(node, rows):
    """Follow the procedure in docs/audit.md."""
    digests = sorted(
        hashlib.sha256((node.root / row.path).read_bytes()).hexdigest() for row in rows
    )
    return hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]


def test_audit_trail_one_study_records_each_step_with_verifiable_hashes(tmp_path):
    stack = write_tiny_series(tmp_path / "sent", "P1", 2, "CFM", AccessionNumber="A1")
    with run_demo_pacs(tmp_path / "pacs") as pacs:
        node = InProcessNode(tmp_path / "node", destinations=[{"address": str(pacs.peer)}])
        node.process_files(stack)
    altered = dcmread(stack[0])
    altered.PixelData = bytes(len(altered.PixelData))
    altered.save_as(stack[0])
    node.receive(stack)

    history = list(stream_records(node.database, AuditFilter(patient="P1", accession="A1")))
    sender = "SCANNER@127.0.0.1"
    assert [(record.action, record.peer) for record in history] == [
        *[("receive", sender)] * 2,
        *[("queue", ""), ("claim", ""), ("decline", "")],
        *[("send", "PACS"), ("deliver", "PACS"), ("refuse", sender), ("duplicate", sender)],
    ]
    assert {record.study_uid for record in history} == {altered.StudyInstanceUID}
    *_, declined, _, delivered, refused, _ = history
    assert declined.input_sha256 == compute_expected_digest(node, node.list_rows(Instance))
    assert (
        declined.result_sha256
        == delivered.result_sha256
        == compute_expected_digest(node, node.list_rows(ResultInstance))
    )
    assert (refused.outcome, altered.SOPInstanceUID in refused.detail) == ("failure", True)
