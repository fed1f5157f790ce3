"""docs/conformance.md says what the code does."""

import re
from datetime import date
from pathlib import Path

from pydicom.uid import UID
from pynetdicom import evt

from db.dispatch import MAX_OUTSTANDING_MESSAGES
from dicom_node.io import command_encoding
from dicom_node.io.transfer_syntaxes import DECODED_SYNTAXES
from dicom_node.net import query_retrieve, scp, storage_commitment, stow
from dicom_node.net._pynetdicom.dul import MAX_PDU_BYTES
from dicom_node.net.presentation_contexts import RESULT_CLASSES, STORAGE_COMMITMENT, VERIFICATION
from dicom_node.net.status import StoreStatus
from dicom_node.net.store_result import STORE_STATUSES
from dicom_node.series.modality_detection import ANALYSED_CLASSES, GENERIC_CLASSES
from tests.support.dicom_peers import run_scripted_pacs
from worker.config.routing import get_called_ae_titles
from worker.config.schema import Settings

TEXT = (Path(__file__).parents[2] / "docs" / "conformance.md").read_text()
PROSE = " ".join(TEXT.split())


def parse_table(*headings):
    """The rows of the table whose first columns have these headings."""
    (lines,) = re.findall(rf"^\| {' [|] '.join(headings)} \|.*\n\|[-|]+\n((?:\|.*\n)+)", TEXT, re.M)
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines.splitlines()]


def test_conformance_statement_services_match_code():
    used = {
        VERIFICATION,
        STORAGE_COMMITMENT,
        query_retrieve.FIND,
        query_retrieve.MOVE,
        query_retrieve.GET,
    }
    assert {row[1] for row in parse_table("Service") if row[1].startswith("1.")} == used


def test_conformance_statement_association_parameters_match_code():
    defaults = Settings()
    values = [
        ", ".join(get_called_ae_titles(defaults)),
        defaults.port,
        command_encoding.IMPLEMENTATION_CLASS_UID,
        command_encoding.IMPLEMENTATION_VERSION,
        MAX_PDU_BYTES,
        defaults.limits.associations,
        MAX_OUTSTANDING_MESSAGES,
        scp.REQUEST_TIMEOUT_S,
        round(defaults.timing.idle_association_s),
        round(defaults.timing.peer_timeout_s),
        round(query_retrieve.TIMEOUT_S),
    ]
    assert [value for _, value in parse_table("Parameter")] == list(map(str, values))
    rejections = [tuple(int(cell[0]) for cell in row[1:]) for row in parse_table("Case")]
    assert rejections == [scp._NOT_ALLOWED, scp._CONGESTED, scp._LIMIT_EXCEEDED]


def test_conformance_statement_classes_and_syntaxes_match_code():
    analysed = ANALYSED_CLASSES | dict.fromkeys(GENERIC_CLASSES, "as told")
    assert parse_table("SOP class") == [[UID(x).name, x, kind] for x, kind in analysed.items()]
    assert parse_table("Transfer syntax") == [[x.name, x] for x in DECODED_SYNTAXES]
    assert parse_table("Object") == [[role, x.name, x] for role, x in RESULT_CLASSES.items()]


def test_conformance_statement_statuses_match_code():
    returned = [[f"{x:04X}", x.name.replace("_", " ").capitalize()] for x in StoreStatus]
    assert [row[:2] for row in parse_table("Status", "Name")] == returned
    assert parse_table("Status", "Delivery") == [[x, *row] for x, row in STORE_STATUSES.items()]
    *statuses, last_status = sorted(stow.REFUSAL_STATUSES)
    assert f"HTTP {', '.join(map(str, statuses))} and {last_status} park" in PROSE


def test_conformance_statement_timeouts_match_code():
    assert f"no report after {Settings().timing.commitment_s / 60:g} minutes" in PROSE
    assert f"association for {storage_commitment.REPORT_WAIT_S:g} s" in PROSE


def test_conformance_statement_query_keys_match_requests():
    queries = {}

    def handle_find(event):
        query = event.identifier
        queries[query.QueryRetrieveLevel] = [
            {x.keyword for x in query if x.is_empty is empty} - {"QueryRetrieveLevel"}
            for empty in (False, True)
        ]
        query.StudyInstanceUID = "2.25.1"
        yield 0xFF00, query

    with run_scripted_pacs([query_retrieve.FIND], more=[(evt.EVT_C_FIND, handle_find)]) as (
        peer,
        _,
    ):
        keys = {"accession": "A1", "patient_id": "P1", "since": date(2024, 1, 1)}
        list(query_retrieve.find_series(peer, "TESTER", modalities=["DMS"], **keys))
    assert queries == {
        level: [set(x.split(", ")) for x in keys] for level, *keys in parse_table("Level")
    }
