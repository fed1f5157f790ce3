"""DICOMweb as a destination: STOW-RS (PS3.18 10.5), one instance to a request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any
from xml.etree.ElementTree import ParseError

import requests
from dicomweb_client import DICOMwebClient
from pydicom import dcmread
from pydicom.dataset import Dataset
from requests.adapters import HTTPAdapter

from dicom_node.io.dicom_file import DicomFile
from dicom_node.net.peer import Tls, WebPeer
from dicom_node.net.status import NoResponseError, PeerError
from dicom_node.net.store_result import StoreDisposition, StoreResult, classify_store_status
from dicom_node.net.tls import (
    InvalidCertificateError,
    create_client_context,
    describe_connection_error,
)

REFUSAL_STATUSES = frozenset({400, 409, 413, 415, 422})
"""HTTP statuses that are about the instance. Any other failure is the service's, and is retried."""
_GATEWAY_STATUSES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)


@contextmanager
def open_stow_session(
    peer: WebPeer, timeout_s: float
) -> Iterator[Callable[[DicomFile], StoreResult]]:
    """Yield a function that stores one file. It raises PeerError if the service fails."""
    with _open_client(peer, timeout_s) as client:
        yield partial(_store_instance, client)


def send_web_echo(peer: WebPeer, timeout_s: float) -> None:
    """Search for a study that cannot exist, since DICOMweb has no echo. Raises PeerError."""
    with _open_client(peer, timeout_s) as client:
        try:
            client.search_for_studies(search_filters={"StudyInstanceUID": "2.25.0"})
        except (requests.RequestException, ValueError) as error:
            raise _convert_error(error) from error


@contextmanager
def _open_client(peer: WebPeer, timeout_s: float) -> Iterator[DICOMwebClient]:
    with requests.Session() as session:
        # Images go to the address in the settings alone: by no proxy variable and no redirect.
        session.trust_env, session.max_redirects = False, 0
        session.headers["Accept"] = "application/dicom+json"
        if peer.authorization:
            session.headers["Authorization"] = peer.authorization
        try:
            if tls := peer.tls:
                session.verify = str(tls.ca) if tls.ca else True
            adapter = HTTPAdapter()
            adapter.init_poolmanager(1, 1, ssl_context=create_client_context(tls or Tls()))
            session.mount("https://", adapter)
            client = DICOMwebClient(
                peer.url.rstrip("/"), session, callback=_drop_charset, timeout=timeout_s
            )
        except InvalidCertificateError as error:
            raise PeerError(str(error)) from error
        except ValueError as error:
            raise PeerError("the URL is not an http or https one") from error
        client.set_http_retry_params(retry=False)
        yield client


def _drop_charset(response: requests.Response, **_: Any) -> None:
    """dicomweb-client reads an answer only if its media type has no parameters."""
    response.headers["Content-Type"] = response.headers.get("Content-Type", "").partition(";")[0]


def _store_instance(client: DICOMwebClient, file: DicomFile) -> StoreResult:
    dataset = dcmread(file.path)
    try:
        response_dataset = client.store_instances([dataset])
    except requests.HTTPError as error:
        if error.response is None or error.response.status_code not in REFUSAL_STATUSES:
            raise _convert_error(error) from error
        refusal = _find_refusal(file, _parse_response(error.response))
        return refusal or StoreResult(file, StoreDisposition.PARK, str(_convert_error(error)))
    except (requests.RequestException, ParseError, TypeError, ValueError) as error:
        raise _convert_error(error) from error
    stored_uids = [
        item.get("ReferencedSOPInstanceUID")
        for item in response_dataset.get("ReferencedSOPSequence", [])
    ]
    if file.sop_uid in stored_uids:
        return StoreResult(file, StoreDisposition.SENT)
    # A proxy's login page is "200 OK" too.
    return _find_refusal(file, response_dataset) or StoreResult(
        file, StoreDisposition.RETRY, "the answer confirms no storage"
    )


def _parse_response(response: requests.Response) -> Dataset:
    try:
        return Dataset.from_json(response.json())
    except AttributeError, KeyError, TypeError, ValueError:
        return Dataset()


def _find_refusal(file: DicomFile, response_dataset: Dataset) -> StoreResult | None:
    for item in response_dataset.get("FailedSOPSequence", []):
        if status := item.get("FailureReason"):
            return classify_store_status(file, status)
    return None


def _convert_error(error: BaseException) -> PeerError:
    """Build a new message, since those of requests quote the URL, which may hold a secret."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        code = error.response.status_code
        phrase = next((status.phrase for status in HTTPStatus if status == code), "")
        error_class = NoResponseError if code in _GATEWAY_STATUSES else PeerError
        return error_class(f"HTTP {code} {phrase}".strip())
    if isinstance(error, requests.TooManyRedirects):
        return PeerError("the server redirects to another address")
    if isinstance(error, requests.ReadTimeout):
        return NoResponseError("no answer in time")
    if isinstance(error, requests.exceptions.InvalidHeader | UnicodeEncodeError):
        return PeerError("`authorization` must be one line of plain text")
    if not isinstance(error, requests.ConnectionError):
        return PeerError("the answer is not DICOMweb")
    # urllib3 keeps some causes only among its errors' arguments.
    while cause := error.__cause__ or error.__context__ or _find_wrapped_error(error):
        error = cause
    if isinstance(error, ConnectionResetError):
        return NoResponseError("the server broke off the connection")
    return PeerError(f"cannot connect: {describe_connection_error(error)}")


def _find_wrapped_error(error: BaseException) -> BaseException | None:
    return next((argument for argument in error.args if isinstance(argument, BaseException)), None)
