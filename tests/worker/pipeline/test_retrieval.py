"""Retrieval from a real PACS is in tests/system/test_with_orthanc.py."""

from pathlib import Path

import pytest

from tests.support.audit import open_node
from tests.support.requirements import find_free_port


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ([], "give --accession"),
        (["--since", "soon"], "is not a date"),
        (["--since", "today"], "connection refused"),
    ],
)
def test_fetch_invalid_query_or_unreachable_peer_names_cause(dermnode, options, expected_message):
    open_node(Path("dermnode-data")).database.close()
    result = dermnode("fetch", "--from", f"PACS@127.0.0.1:{find_free_port()}", *options)
    assert result.failed
    assert expected_message in result.err and "Traceback" not in result.err
