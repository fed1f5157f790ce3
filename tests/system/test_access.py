"""Allowed senders, TLS and secrets through a real `dermnode serve`, with DCMTK at both ends."""

import json
import traceback
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest
from pydicom import dcmread

from db.errors import DatabaseError
from db.tables import Instance
from tests.support.dicom_peers import (
    build_dcmtk_tls_options,
    create_certificates,
    run_dcmtk,
    run_storescp,
    run_web_service,
)
from tests.support.node_process import VESSELS_ROLES, NodeProcess
from tests.support.servers import wait_until
from tests.support.study_factories import write_photograph_study
from worker.config.loader import InvalidSettingsError, load_settings
from worker.node import Node

SECRET = "hunter2-d41d8cd9"


@pytest.fixture(scope="module")
def tls_node(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    trusted, untrusted = (
        create_certificates(directory / "trusted"),
        create_certificates(directory / "untrusted"),
    )
    (directory / "token").write_text(f"Bearer {SECRET}\n")
    with (
        run_storescp(directory / "pacs", "+xa", *build_dcmtk_tls_options(trusted, trusted)) as pacs,
        run_storescp(
            directory / "untrusted-pacs", "+xa", *build_dcmtk_tls_options(untrusted, trusted)
        ) as untrusted_pacs,
        run_web_service(401, SECRET.encode(), tls=trusted) as (url, requests),
        NodeProcess(
            directory,
            VESSELS_ROLES,
            tls=asdict(trusted),
            senders=[
                {"ae_title": "SCANNER", "address": "127.0.0.0/30"},
                {"ae_title": "ELSEWHERE", "address": "127.0.0.2"},
            ],
            destinations=[
                {"name": "pacs", "address": str(pacs), "tls": asdict(trusted)},
                {"name": "untrusted-pacs", "address": str(untrusted_pacs), "tls": asdict(trusted)},
                {
                    "name": "web",
                    "address": url,
                    "tls": asdict(trusted),
                    "authorization": "file:token",
                },
            ],
            timing={"longest_retry_s": 900},
        ) as node,
    ):
        yield SimpleNamespace(
            node=node, directory=directory, trusted=trusted, untrusted=untrusted, requests=requests
        )


def store_photograph(tls_node, patient_id, tls, calling="SCANNER", called="DERMNODE"):
    (path,) = write_photograph_study(tls_node.directory / "outbox", patient_id)
    peer = replace(tls_node.node.peer, ae_title=called)
    return run_dcmtk("storescu", peer, path, options=["-R", "-aet", calling, *tls])


@pytest.fixture(scope="module")
def job(tls_node):
    """A photograph's job, after one delivery attempt to each destination."""

    def get_attempted_job():
        jobs = tls_node.node.list_jobs("P1")
        deliveries = jobs and jobs[0]["deliveries"]
        return (
            deliveries
            and all(delivery["sent_at"] or delivery["reason"] for delivery in deliveries)
            and jobs[0]
        )

    assert (
        store_photograph(
            tls_node, "P1", build_dcmtk_tls_options(tls_node.trusted, tls_node.trusted)
        ).returncode
        == 0
    )
    return wait_until(get_attempted_job)


def test_tls_mutual_authentication_receives_and_delivers(tls_node, job):
    assert job["sender"] == "SCANNER@127.0.0.1"
    sent = {delivery["sop_uid"] for delivery in job["deliveries"] if delivery["state"] == "sent"}
    assert len(sent) == 4
    assert {
        dcmread(path).SOPInstanceUID for path in (tls_node.directory / "pacs").iterdir()
    } == sent


def test_delivery_untrusted_certificate_sends_nothing(tls_node, job):
    (reason,) = {
        delivery["reason"]
        for delivery in job["deliveries"]
        if delivery["destination"] == "untrusted-pacs"
    }
    assert "the certificate is not trusted" in reason
    assert not any((tls_node.directory / "untrusted-pacs").iterdir())


@pytest.mark.parametrize(
    ("certificate", "titles", "message"),
    [
        ("trusted", {"calling": "STRANGER"}, "not among the allowed senders"),
        ("trusted", {"calling": "ELSEWHERE"}, "not among the allowed senders"),
        ("trusted", {"called": "OTHER"}, "the called AE title is not one of DERMNODE"),
        ("untrusted", {}, "certificate"),
        ("none", {}, "certificate"),
        ("no TLS", {}, "TLS"),
    ],
)
def test_association_unauthorised_sender_is_refused_and_audited(
    tls_node, certificate, titles, message
):
    options = {
        "trusted": build_dcmtk_tls_options(tls_node.trusted, tls_node.trusted),
        "untrusted": build_dcmtk_tls_options(tls_node.untrusted, tls_node.trusted),
        "none": ["+tla", "+cf", tls_node.trusted.ca],
        "no TLS": [],
    }
    node = tls_node.node
    refusal_count, instance_count = len(node.list_records("refuse")), node.count_rows(Instance)
    assert store_photograph(tls_node, "P2", options[certificate], **titles).returncode != 0
    (refusal,) = wait_until(lambda: node.list_records("refuse")[refusal_count:])
    assert message in refusal.detail
    assert refusal.peer == f"{titles.get('calling', 'SCANNER' if titles else '')}@127.0.0.1"
    assert node.count_rows(Instance) == instance_count


def test_authorization_secret_reaches_only_its_server(tls_node, job):
    """The server quotes the secret in its 401 response."""
    node = tls_node.node
    assert {headers["Authorization"] for headers, _ in tls_node.requests} == {f"Bearer {SECRET}"}
    commands = (["doctor", "--json"], ["jobs", "show", job["id"]])
    doctor, job_output = (node.run(*command, check=False) for command in commands)
    details = {check["name"]: check["detail"] for check in json.loads(doctor.stdout)}
    assert details["destination web"] == "HTTP 401 Unauthorized"
    assert details["destination pacs"].endswith("answers")
    assert "HTTP 401 Unauthorized" in job_output.stdout
    assert (
        SECRET
        not in doctor.stdout + doctor.stderr + job_output.stdout + job_output.stderr + node.log
    )
    key = tls_node.trusted.key.read_bytes().splitlines()[1]
    for path in node.settings.data_dir.glob("dermnode.db*"):
        assert not any(secret in path.read_bytes() for secret in (SECRET.encode(), key))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f'destinations = [{{address = "https://me:{SECRET}@127.0.0.1"}}]', "`authorization`"),
        (f'destinations = [{{address = "https://127.0.0.1?key={SECRET}"}}]', "`authorization`"),
        (f'destinations = [{{address = "x", authorization = "{SECRET}"}}]', "AET@HOST:PORT"),
        (f'destinations = [{{address = "x", authorisation = "{SECRET}"}}]', "authorization?"),
        (f'database_url = "me:{SECRET}"', "database_url"),
        (f"broker_url = {SECRET}", "line 1"),
        ('destinations = [{address = "http://127.0.0.1", tls = {}}]', "https://"),
    ],
)
def test_load_settings_invalid_value_omits_secret_from_error(tmp_path, setting, message):
    (config := tmp_path / "dermnode.toml").write_text(setting)
    with pytest.raises((InvalidSettingsError, DatabaseError)) as raised:
        Node.open(load_settings(config))
    assert message in str(raised.value)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
