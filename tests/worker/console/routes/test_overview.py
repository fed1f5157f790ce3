"""The overview's alerts about roles, destinations, senders and backups."""

import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from db.audit.events import Action, AuditOutcome
from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.net.handler import AssociationInfo
from dicom_node.net.status import StoreStatus
from tests.support.audit import open_node
from tests.support.console_client import (
    MARKUP_TEXT,
    ConsoleClient,
    add_users,
    serve_console_in_thread,
)
from tests.support.in_process_node import NULL_DISPATCHER
from tests.support.requirements import find_free_port
from worker.pipeline.store_handler import StoreHandler
from worker.process_roles import ALL_ROLES, ProcessRole
from worker.service.registration import register_service


@pytest.fixture
def deployment(tmp_path, database_url):
    with ExitStack() as pacs_stack:
        pacs = pacs_stack.enter_context(run_demo_pacs(tmp_path / "pacs"))
        settings = {
            "destinations": [{"address": str(pacs.peer)}],
            "console": {"port": find_free_port()},
        }
        node = open_node(tmp_path / "node", database_url, limits={"free_disk_mb": 0}, **settings)
        add_users(node.database)
        with register_service(node) as registration, serve_console_in_thread(node) as origin:
            registration.report_roles(ALL_ROLES)
            viewer = ConsoleClient(origin, "vic")
            assert "All is well" in viewer.read("/?echo=1")
            yield SimpleNamespace(
                node=node, viewer=viewer, registration=registration, stop_pacs=pacs_stack.close
            )


def test_overview_idle_destination_down_reports_it(deployment):
    deployment.stop_pacs()
    page = deployment.viewer.read("/?echo=1")
    assert "PACS is unreachable" in page and "connection refused" in page
    assert "All is well" not in page and "Up to date" not in page


def test_overview_silent_destination_is_not_contacted_before_page_loads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        destinations = [{"address": f"PACS@127.0.0.1:{listener.getsockname()[1]}"}]
        node = open_node(tmp_path, destinations=destinations, console={"port": find_free_port()})
        add_users(node.database)
        with serve_console_in_thread(node) as origin:
            page = ConsoleClient(origin, "vic").read("/")
        node.database.close()
        assert "Checking" in page and "Up to date" not in page
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_overview_missing_roles_and_failed_backup_reports_each(deployment):
    deployment.registration.report_roles(["strata", ProcessRole.DELIVERY, ProcessRole.SWEEPER])
    deployment.node.database.record_event(
        Action.BACKUP, outcome=AuditOutcome.FAILURE, detail="to x: disk full"
    )
    page = deployment.viewer.read("/?echo=1")
    assert "No receiver is running" in page and "No vessels worker is running" in page
    assert page.count(" is running") == 2
    assert "Backup to x: disk full." in page


def test_overview_rejected_sender_reported_until_admitted(deployment):
    handler, association = (
        StoreHandler(deployment.node, NULL_DISPATCHER),
        AssociationInfo("1", MARKUP_TEXT, "DERMNODE", "127.0.0.1"),
    )
    for _ in range(2):
        handler.on_refused(association, "not among the allowed senders", None)
    assert f"Sender {MARKUP_TEXT}@127.0.0.1 was refused 2 times" in deployment.viewer.read(
        "/?echo=1"
    )
    assert "<u id=x>" not in deployment.viewer.get("/").text
    deployment.node.database.record_event(Action.RECEIVE, peer=f"{MARKUP_TEXT}@127.0.0.1")
    assert "All is well" in deployment.viewer.read("/?echo=1")

    handler.on_refused(association, "the file is truncated", StoreStatus.UNREADABLE)
    deployment.node.database.record_event(Action.RECEIVE, peer=f"{MARKUP_TEXT}@127.0.0.1")
    assert "Status C000: the file is truncated." in deployment.viewer.read("/?echo=1")
