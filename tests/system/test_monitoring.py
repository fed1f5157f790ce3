"""/healthz, /readyz and /metrics of a real `serve`, with failing dependencies."""

import re
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.in_process_node import InProcessNode, write_tiny_series
from tests.support.node_process import NodeProcess
from tests.support.requirements import find_free_port
from tests.support.servers import Postgres, Redis, wait_until

MANUAL = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text("utf-8")


def get_page(node, path):
    response = httpx.get(node.settings.console.url + path, timeout=120, trust_env=False)
    return response.status_code, response.text


def read_metrics(node):
    families = text_string_to_metric_families(get_page(node, "metrics")[1])
    return {
        (sample.name.removeprefix("dermnode_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_report_backlog_and_readyz_requires_audit_key(tmp_path):
    settings = {
        "destinations": [{"address": f"PACS@127.0.0.1:{find_free_port()}"}],
        "audit": {"repository": f"127.0.0.1:{find_free_port()}"},
    }
    with NodeProcess(tmp_path, ["console"], **settings) as node:
        assert get_page(node, "healthz") == get_page(node, "readyz") == (200, "ok\n")
        idle = read_metrics(node)
        assert {key[0] for key in idle if idle[key]} == {"disk_free_bytes", "audit_backlog"}
        assert idle["role_running", "receiver"] == 0

        in_process_node, sent = InProcessNode(node.settings.data_dir, **settings), tmp_path / "sent"
        in_process_node.process_files(write_tiny_series(sent, "Planted"))
        in_process_node.receive(write_tiny_series(sent, "Planted", modality="OT"))
        in_process_node.receive(write_tiny_series(sent, "Planted", count=2))
        in_process_node.receive(write_tiny_series(sent, "Planted", 2, "CFM"), complete=False)
        busy = read_metrics(node)
        assert [busy["jobs", state] for state in ("declined", "held", "queued")] == [1, 1, 2]
        assert (busy["queue_depth", "vessels"], busy["queue_depth", "strata"]) == (2, 0)
        assert busy["oldest_job_age_seconds",] > busy["sweep_overdue_seconds",] > 0
        assert busy["stage_seconds", "running"] > 0
        assert busy["deliveries_pending", "PACS"] > 0 < busy["failing_seconds", "PACS"]
        assert (busy["failures_total", "deliver"], busy["failures_total", "refuse"]) == (1, 0)
        assert busy["audit_backlog",] == len(node.list_records())
        assert {key[0] for key in busy} == set(re.findall(r"\| `dermnode_(\w+)` \|", MANUAL))
        assert "Planted" not in get_page(node, "metrics")[1]

        key = node.settings.audit_key_dir / "key"
        key.write_text("another key")
        assert get_page(node, "readyz") == (503, "the audit key is missing or wrong\n")
        assert get_page(node, "healthz")[0] == 200

    refused = node.run("serve", check=False)
    assert refused.returncode == 1
    assert re.fullmatch(
        r"dermnode: the audit key in .* does not match this trail.*\n", refused.stderr
    )


def test_readyz_server_outage_is_named_until_it_ends(tmp_path):
    disk_message = "the disk is nearly full\n"
    with Redis() as redis, Postgres() as postgres:
        servers = {"broker_url": redis.url, "database_url": postgres.create_database()}
        with NodeProcess(tmp_path, ["console"], limits={"free_disk_mb": 10**12}, **servers) as node:
            assert get_page(node, "readyz") == (503, disk_message)
            redis.stop()
            assert get_page(node, "readyz") == (503, "the broker is unavailable\n" + disk_message)
            assert get_page(node, "metrics")[0] == 200
            redis.start()
            postgres.stop()
            assert get_page(node, "readyz") == (503, "the database is unavailable\n" + disk_message)
            assert (get_page(node, "healthz")[0], get_page(node, "metrics")[0]) == (200, 503)
            postgres.start()
            wait_until(lambda: get_page(node, "readyz") == (503, disk_message))
