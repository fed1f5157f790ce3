import socket
from contextlib import ExitStack

import pytest
from sqlalchemy import delete, update

from db.services import Service, list_services
from dicom_node.net.demo_scp import run_demo_pacs
from tests.support.audit import open_node
from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.node_process import NodeProcess
from tests.support.requirements import find_free_port
from worker.config.schema import Settings
from worker.config.shared_routing import dump_routing, find_differences, resolve_routing
from worker.process_roles import ALL_ROLES, list_required_roles
from worker.service.registration import Registration, RoutingConflictError, register_service
from worker.storage.liveness import find_missing_roles

FIRST = {"name": "pacs", "address": "FIRST@first.invalid:104"}
SECOND = {"name": "pacs", "address": "SECOND@second.invalid:104"}


def get_services(node):
    with node.database.read() as session:
        return list_services(session)


@pytest.mark.parametrize(
    "settings",
    [
        {"destinations": []},
        {"destinations": [SECOND]},
        {"destinations": [FIRST | {"research": True}]},
        {"destinations": [FIRST | {"paused": True}]},
        {"destinations": [FIRST | {"tls": {}}]},
        {"destinations": [FIRST], "rules": [{"destinations": []}]},
        {"destinations": [FIRST], "senders": [{"ae_title": "A", "address": "::1", "device": True}]},
    ],
)
def test_register_service_other_routing_refused_until_first_stops(tmp_path, settings):
    first, second = open_node(tmp_path, destinations=[FIRST]), open_node(tmp_path, **settings)
    with register_service(first), register_service(first), ExitStack() as stack:
        with pytest.raises(RoutingConflictError, match="sends to FIRST@"):
            stack.enter_context(register_service(second))
        assert len(get_services(first)) == 2
    with register_service(second) as registration:
        assert [service.id for service in get_services(first)] == [registration.id]
    assert not list(tmp_path.glob("services/*"))


def test_find_differences_order_and_tls_paths_ignored():
    other = SECOND | {"name": "other"}
    first = Settings(destinations=[FIRST | {"tls": {"ca": "a.pem"}}, other])
    second = Settings(destinations=[other, FIRST | {"tls": {"ca": "b.pem"}}])
    assert find_differences(dump_routing(first), dump_routing(second)) == []


def test_register_service_other_host_refused_while_heartbeat_continues(
    tmp_path, database_url, monkeypatch
):
    first = open_node(tmp_path, database_url, destinations=[FIRST], timing={"lease_s": 3})
    second = open_node(tmp_path, database_url, destinations=[SECOND])
    monkeypatch.setattr(socket, "gethostname", lambda: "first-host")
    with register_service(first):
        monkeypatch.setattr("worker.service.registration.probe_process", lambda *_: None)
        with pytest.raises(RoutingConflictError, match="on first-host"):
            Registration(second).insert_row()


def test_register_service_silent_host_is_displaced_and_stops_on_return(tmp_path):
    first = open_node(tmp_path, destinations=[FIRST], timing={"lease_s": 0.3})
    (silent := Registration(first)).insert_row()
    with first.database.write() as transaction:
        transaction.execute(update(Service).values(host="other-host"))
    with register_service(open_node(tmp_path, destinations=[SECOND])) as registration:
        with pytest.raises(RoutingConflictError, match="sends to SECOND@"):
            silent.report_roles(ALL_ROLES)
        assert [service.id for service in get_services(first)] == [registration.id]


def test_send_heartbeat_row_deleted_registers_again(tmp_path):
    node = open_node(tmp_path)
    with register_service(node) as registration:
        with node.database.write() as transaction:
            transaction.execute(delete(Service))
        registration.report_roles(ALL_ROLES)
        with node.database.read() as session:
            assert find_missing_roles(session, tmp_path) == []


def test_resolve_routing_running_node_gives_rules_and_stores_no_secret(tmp_path):
    web = {"address": "https://archive.invalid/", "authorization": "Bearer hunter2"}
    node = open_node(tmp_path, destinations=[FIRST, web], rules=[{"destinations": ["pacs"]}])
    edited = Settings(data_dir=tmp_path, destinations=[web])
    with register_service(node):
        assert resolve_routing(edited, node.database) == node.settings
    assert resolve_routing(edited, node.database) == edited
    resolved = resolve_routing(Settings(data_dir=tmp_path), node.database)
    assert dump_routing(resolved) == dump_routing(node.settings)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.glob("dermnode.db*"))


def test_serve_send_to_is_shared_with_commands_and_replaceable_after_sigkill(tmp_path):
    node = NodeProcess(tmp_path, ["receiver"], timing={"lease_s": 600})
    InProcessNode(node.settings.data_dir).process_files(write_tiny_series(tmp_path / "sent"))
    other_address = f"OTHER@127.0.0.1:{find_free_port()}"
    with run_demo_pacs(tmp_path / "pacs") as pacs, ExitStack() as stack:
        stack.callback(node.stop)
        node.start(options=["--send-to", str(pacs.peer)])
        assert "will be sent to PACS." in node.run("jobs", "resend", 1).stdout
        assert f"{pacs.peer} answers" in node.run("doctor", "--json").stdout
        refused = node.run(
            "serve", "--port", find_free_port(), "--send-to", other_address, check=False
        )
        assert (refused.returncode, f"sends to {pacs.peer}" in refused.stderr) == (1, True)
        assert len(node.list_records("settings")) == 1

        node.process.kill()
        node.process.wait()
        with node.state.database.read() as session:
            assert find_missing_roles(session, node.settings.data_dir) == list_required_roles()
        node.start(options=["--send-to", other_address])
        assert [service.roles for service in get_services(node.state)] == [["receiver"]]
