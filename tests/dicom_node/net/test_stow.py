import json

import pytest
from pydicom import Dataset

from dicom_node.net.peer import Tls, WebPeer
from dicom_node.net.status import PeerError
from dicom_node.net.store_result import StoreDisposition
from dicom_node.net.store_scu import send_echo
from tests.support.dicom_peers import (
    LOOPBACK,
    create_certificates,
    make_dataset,
    run_web_service,
    save_dataset,
    send_and_get_results,
)
from tests.support.requirements import find_free_port

SENT, RETRY, PARK = StoreDisposition.SENT, StoreDisposition.RETRY, StoreDisposition.PARK
JSON = "application/dicom+json; charset=utf-8"


def build_response(file, failure=None):
    response, item = Dataset(), Dataset()
    item.ReferencedSOPInstanceUID = file.sop_uid
    if failure:
        item.FailureReason = failure
    setattr(response, "FailedSOPSequence" if failure else "ReferencedSOPSequence", [item])
    return json.dumps(response.to_json_dict()).encode()


@pytest.fixture
def file(tmp_path):
    return save_dataset(make_dataset(), tmp_path)


def test_stow_request_has_unchanged_file_and_credentials_and_no_proxy(file, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{LOOPBACK}:{find_free_port()}")
    monkeypatch.setenv("no_proxy", "")
    with run_web_service(200, build_response(file)) as (url, received):
        assert send_and_get_results([file], WebPeer(url, "Bearer secret"))[0].disposition is SENT
    ((headers, body),) = received
    assert headers["Authorization"] == "Bearer secret"
    assert file.path.read_bytes() in body


@pytest.mark.parametrize(
    ("code", "failure", "disposition", "message"),
    [
        (409, 0x0122, PARK, "0122"),
        (409, 0xA700, RETRY, "A700"),
        (202, 0xC000, PARK, "C000"),
        (415, None, PARK, "HTTP 415"),
        (401, None, RETRY, "HTTP 401 Unauthorized"),
        (503, None, RETRY, "HTTP 503"),
        (504, None, RETRY, "HTTP 504"),
        (307, None, RETRY, "redirects"),
    ],
)
def test_stow_response_sets_disposition(file, code, failure, disposition, message):
    with run_web_service(code, build_response(file, failure) if failure else b"") as (
        url,
        received,
    ):
        (result,) = send_and_get_results([file], WebPeer(url))
    assert (result.disposition, len(received)) == (disposition, 1)
    assert message in result.reason
    assert result.is_unanswered == (code == 504)


@pytest.mark.parametrize("secret", ["Bearer hunter2\nX: 1", "Bearer hunter2€"])
def test_stow_malformed_authorization_is_named_and_not_shown(file, secret):
    with run_web_service(200, build_response(file)) as (url, _):
        (result,) = send_and_get_results([file], WebPeer(url, secret))
    assert result.reason == "`authorization` must be one line of plain text"


@pytest.mark.parametrize("media_type", ["text/html", JSON])
def test_stow_login_page_response_is_not_delivery(file, media_type):
    with run_web_service(200, b"<h1>Sign in</h1>", media_type) as (url, _):
        assert send_and_get_results([file], WebPeer(url))[0].disposition is RETRY
        with pytest.raises(PeerError, match="not DICOMweb"):
            send_echo(WebPeer(url), "TESTER", 30)


def test_stow_unreachable_service_retries_with_cause(file):
    (result,) = send_and_get_results([file], WebPeer(f"http://{LOOPBACK}:{find_free_port()}"))
    assert (result.disposition, result.reason) == (RETRY, "cannot connect: connection refused")


def test_stow_mutual_tls_verifies_both_ends(file, tmp_path):
    tls = create_certificates(tmp_path / "site")
    with run_web_service(200, build_response(file), tls=tls) as (url, received):
        assert "not trusted" in send_and_get_results([file], WebPeer(url))[0].reason
        assert (
            send_and_get_results([file], WebPeer(url, tls=Tls(ca=tls.ca)))[0].disposition is RETRY
        )
        assert received == []
        assert send_and_get_results([file], WebPeer(url, tls=tls))[0].disposition is SENT
