"""Sending, storage commitment and query/retrieve against Orthanc."""

from dataclasses import replace
from datetime import date

import pytest
from pydicom import dcmread, uid

from dicom_node.io.dicom_file import RESULT_MARKER
from dicom_node.net.query_retrieve import (
    IncompleteRetrievalError,
    SeriesMatch,
    find_series,
    get_series,
    move_series,
)
from dicom_node.net.status import PeerError
from dicom_node.net.storage_commitment import request_commitment
from dicom_node.net.store_result import StoreDisposition
from dicom_node.net.store_scu import send_echo
from tests.support.dicom_peers import (
    compress_pixels,
    make_dataset,
    run_recording_scp,
    save_dataset,
    send_and_get_dispositions,
)
from tests.support.orthanc import Orthanc
from tests.support.servers import wait_until

STACK = SeriesMatch("2.25.10", "2.25.11", "CFM", 3)
PHOTOGRAPH = SeriesMatch("2.25.20", "2.25.21", "DMS", 1)
RESULT = SeriesMatch("2.25.20", "2.25.22", "OT", 1, is_own_result=True)


def make_series_instance(actual, sop_class, **attributes):
    return make_dataset(
        sop_class,
        StudyInstanceUID=actual.study_uid,
        SeriesInstanceUID=actual.series_uid,
        Modality=actual.modality,
        SpecificCharacterSet="ISO_IR 192",
        **attributes,
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    first = {"PatientID": "Ø1", "StudyDate": "20240301", "AccessionNumber": "A1"}
    second = {"PatientID": "Q2", "StudyDate": "20240601", "AccessionNumber": "A2"}
    stack = [
        make_series_instance(STACK, uid.ConfocalMicroscopyImageStorage, seed=n, **first)
        for n in range(3)
    ]
    photograph = make_series_instance(PHOTOGRAPH, uid.DermoscopicPhotographyImageStorage, **second)
    compress_pixels(photograph, uid.JPEGLSLossless)
    own_result = make_series_instance(
        RESULT, uid.SecondaryCaptureImageStorage, ManufacturerModelName=RESULT_MARKER, **second
    )
    directory = tmp_path_factory.mktemp("files")
    return [save_dataset(dataset, directory) for dataset in (*stack, photograph, own_result)]


@pytest.fixture(scope="module")
def pacs(files):
    with Orthanc() as server:
        assert send_and_get_dispositions(files, server.peer) == [StoreDisposition.SENT] * len(files)
        yield server


@pytest.fixture
def node(tmp_path, pacs):
    with run_recording_scp(tmp_path) as running:
        pacs.add_modality("DERMNODE", running.peer.port)
        yield running


def read_pixel_data(paths):
    return {dataset.SOPInstanceUID: dataset.PixelData for dataset in map(dcmread, paths)}


def test_send_files_c_store_and_stow_deliver_same_pixels(pacs, files, tmp_path):
    large = save_dataset(make_dataset(side=1500, StudyDate="20000101"), tmp_path)
    send_echo(pacs.peer, "DERMNODE", 30)
    send_echo(pacs.web_peer, "DERMNODE", 30)
    assert (
        send_and_get_dispositions([large, files[3]], pacs.web_peer) == [StoreDisposition.SENT] * 2
    )
    assert read_pixel_data(pacs.download(tmp_path / "back")) == read_pixel_data(
        x.path for x in [*files, large]
    )
    with pytest.raises(PeerError, match="HTTP 404"):
        send_echo(replace(pacs.web_peer, url=f"{pacs.url}/elsewhere"), "DERMNODE", 30)


def test_scp_orthanc_forwarding_keeps_transfer_syntax(pacs, node, files):
    for study in {pacs.upload(file.path) for file in files}:
        pacs.forward(study, "DERMNODE")
    assert read_pixel_data(node.files) == read_pixel_data(file.path for file in files)


def test_request_commitment_report_arrives_at_scp(pacs, node, files):
    unsent = replace(files[0], sop_uid="2.25.404")
    assert request_commitment([*files[:2], unsent], pacs.peer, "DERMNODE", 30, "2.25.7") is None
    stored = [file.sop_uid for file in files[:2]]
    assert wait_until(lambda: node.reports) == [("2.25.7", stored, ["2.25.404"])]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"accession": "A1"}, {STACK}),
        ({"patient_id": "Ø1"}, {STACK}),
        ({"since": date(2024, 3, 2)}, {PHOTOGRAPH, RESULT}),
        ({"since": date(2024, 3, 1), "until": date(2024, 3, 1)}, {STACK}),
        ({"accession": "A1", "patient_id": "Q2"}, set()),
    ],
)
def test_find_series_each_key_returns_matches(pacs, node, query, expected):
    assert set(find_series(pacs.peer, "DERMNODE", **query)) == expected


@pytest.mark.parametrize("method", ["move", "get"])
def test_retrieve_move_or_get_delivers_unchanged_series(pacs, node, files, method):
    for actual in (STACK, PHOTOGRAPH):
        if method == "move":
            move_series(pacs.peer, "DERMNODE", actual, "DERMNODE")
        else:
            get_series(pacs.peer, "DERMNODE", actual, node.config, node)
    assert read_pixel_data(node.files) == read_pixel_data(file.path for file in files[:4])
    assert wait_until(lambda: len(node.release_flags) == 2) and all(node.release_flags)
    assert node.spool_files == []


def test_retrieve_unsent_series_raises(pacs, node):
    with pytest.raises(PeerError):
        move_series(pacs.peer, "DERMNODE", STACK, "NOBODY")
    with pytest.raises(IncompleteRetrievalError):
        move_series(pacs.peer, "DERMNODE", replace(STACK, series_uid="2.25.404"), "DERMNODE")
    with pytest.raises(IncompleteRetrievalError, match="pixels; the limit is 10"):
        get_series(pacs.peer, "DERMNODE", STACK, replace(node.config, max_pixels=10), node)
    with pytest.raises(PeerError, match="broke off"):
        list(find_series(pacs.peer, "STRANGER", accession="A1"))
    assert node.files == node.spool_files == []


def test_get_series_quoted_class_uid_is_retrieved(pacs, node, tmp_path):
    series = SeriesMatch("2.25.30", "2.25.31", "XC", 1)
    quoted_uid = f'"{uid.VLPhotographicImageStorage}"'
    file = save_dataset(make_series_instance(series, quoted_uid, StudyDate="19990101"), tmp_path)
    pacs.upload(file.path)
    get_series(pacs.peer, "DERMNODE", series, node.config, node)
    assert read_pixel_data(node.files) == read_pixel_data([file.path])
