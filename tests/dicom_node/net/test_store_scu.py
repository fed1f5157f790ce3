import socket
import threading
from dataclasses import replace

import numpy as np
import pytest
from pydicom import Dataset, dcmread, dcmwrite, uid
from pynetdicom import evt

from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.net.peer import Peer
from dicom_node.net.presentation_contexts import STORAGE_COMMITMENT
from dicom_node.net.status import PeerError
from dicom_node.net.storage_commitment import CommitmentReport, request_commitment
from dicom_node.net.store_result import StoreDisposition
from dicom_node.net.store_scu import send_echo, send_files
from tests.support.dicom_peers import (
    LOOPBACK,
    NAME,
    compress_pixels,
    make_dataset,
    run_scripted_pacs,
    save_dataset,
    send_and_get_dispositions,
    send_and_get_results,
)
from tests.support.requirements import find_free_port
from tests.support.servers import wait_until

SENT, RETRY, PARK = StoreDisposition.SENT, StoreDisposition.RETRY, StoreDisposition.PARK
CAPTURE, SEG, SR = (
    uid.SecondaryCaptureImageStorage,
    uid.SegmentationStorage,
    uid.ComprehensiveSRStorage,
)


def get_pixels(event):
    dataset = event.dataset
    dataset.file_meta = event.file_meta
    return dataset.pixel_array


@pytest.fixture
def three_files(tmp_path):
    return [save_dataset(make_dataset(seed=seed), tmp_path) for seed in range(3)]


@pytest.mark.parametrize("pdu", [0, 101, 4096, 16382, 1 << 24])
def test_send_files_any_pdu_limit_sends_unchanged_bytes(tmp_path, pdu):
    sides = np.random.default_rng(pdu).integers(1, 60 if pdu == 101 else 1200, 3)
    files, lengths = [save_dataset(make_dataset(side=side), tmp_path) for side in sides], []

    def measure(event):
        lengths.extend([len(event.data) - 6] if event.data[0] == 4 else [])

    with run_scripted_pacs(pdu=pdu, more=[(evt.EVT_DATA_RECV, measure)]) as (peer, received):
        assert send_and_get_dispositions(files, peer) == [SENT] * 3
    for file, event in zip(files, received, strict=True):
        assert file.path.read_bytes().endswith(event.request.DataSet.getvalue())
        assert event.dataset == dcmread(file.path)
    assert not pdu or max(lengths) <= pdu


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
    ],
)
def test_send_files_implicit_vr_peer_receives_same_instance(tmp_path, syntax):
    pixels = np.random.default_rng(0).integers(0, 4096, (40, 50)).astype("<u2")
    dataset = make_dataset(SpecificCharacterSet="ISO_IR 192", PatientName="山田^太郎")
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    file = replace(save_dataset(dataset, tmp_path), transfer_syntax=syntax)
    if syntax.is_compressed:
        compress_pixels(dataset, syntax)
    elif not syntax.is_little_endian:
        dataset.PixelData = pixels.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    dcmwrite(file.path, dataset, enforce_file_format=True)
    with run_scripted_pacs(syntaxes=[uid.ImplicitVRLittleEndian]) as (peer, received):
        assert send_and_get_dispositions([file], peer) == [SENT]
    assert np.array_equal(get_pixels(received[0]), pixels)
    assert received[0].dataset.SOPInstanceUID == file.sop_uid
    assert received[0].dataset.PatientName == "山田^太郎"


def test_send_files_missing_or_unconvertible_file_parks_only_that_file(tmp_path, three_files):
    dataset = make_dataset()
    dataset.compress(uid.RLELossless)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    three_files[0].path.unlink()
    with run_scripted_pacs(syntaxes=[uid.ImplicitVRLittleEndian]) as (peer, _):
        results = send_and_get_results([save_dataset(dataset, tmp_path), *three_files], peer)
    assert [result.disposition for result in results] == [PARK, PARK, SENT, SENT]
    assert "MPEG-4" in results[0].reason
    assert "missing" in results[1].reason


def test_send_files_seg_refused_sends_other_files(tmp_path):
    files = [save_dataset(make_dataset(sop_class), tmp_path) for sop_class in (CAPTURE, SEG, SR)]
    with run_scripted_pacs(classes=[CAPTURE, SR]) as (peer, _):
        results = send_and_get_results(files, peer)
        (single_result,) = send_and_get_results(files[1:2], peer)
    assert [result.disposition for result in results] == [SENT, PARK, SENT]
    assert results[1] == single_result
    assert single_result.reason == "the peer does not accept Segmentation Storage"


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (0xB007, [SENT, SENT, SENT]),
        (0xA7FF, [SENT, RETRY, RETRY]),
        (0x0110, [SENT, RETRY, RETRY]),
        (0xA900, [SENT, PARK, SENT]),
        (0xC123, [SENT, PARK, SENT]),
        (0x0999, [SENT, PARK, SENT]),
    ],
)
def test_send_files_response_status_sets_disposition(three_files, status, expected):
    response = Dataset()
    response.Status, response.ErrorComment = status, NAME
    with run_scripted_pacs(answer=lambda _: response if len(received) == 2 else 0) as (
        peer,
        received,
    ):
        results = send_and_get_results(three_files, peer)
    assert [result.disposition for result in results] == expected
    assert len(received) == (2 if RETRY in expected else 3)
    assert f"{status:04X}" in results[1].reason
    assert NAME not in results[1].reason


def test_send_files_generator_closed_stops_sending(three_files):
    with run_scripted_pacs() as (peer, received):
        sending = send_files(three_files, peer, "TESTER", 30)
        assert next(sending).disposition is SENT
        sending.close()
        wait_until(lambda: received[0].assoc.is_released)
    assert len(received) == 1


def test_send_files_unreachable_peer_retries_with_cause(three_files):
    peer = Peer("PACS", LOOPBACK, find_free_port())
    assert {
        (x.disposition, x.reason, x.is_unanswered) for x in send_and_get_results(three_files, peer)
    } == {(RETRY, "cannot connect: connection refused", False)}


def test_send_files_silent_peer_times_out(three_files):
    with socket.create_server((LOOPBACK, 0)) as silent:
        peer = Peer("PACS", *silent.getsockname())
        assert {
            (x.disposition, x.reason) for x in send_and_get_results(three_files, peer, 0.3)
        } == {(RETRY, "no answer within 0.3 s")}
        with pytest.raises(PeerError, match="no answer"):
            send_echo(peer, "TESTER", 0.3)


@pytest.mark.parametrize("event", [evt.EVT_DIMSE_RECV, evt.EVT_DATA_RECV], ids=["answer", "read"])
def test_send_files_peer_stalls_during_store_times_out(tmp_path, event):
    resume = threading.Event()

    def freeze(event):
        if event.assoc.is_established:
            resume.wait(60)

    side = 6000 if event is evt.EVT_DATA_RECV else 32  # more than the sockets' buffers hold
    with run_scripted_pacs(more=[(event, freeze)]) as (peer, _):
        (result,) = send_and_get_results([save_dataset(make_dataset(side=side), tmp_path)], peer, 1)
        resume.set()
    assert (result.disposition, result.reason) == (RETRY, "no answer within 1 s")
    assert result.is_unanswered


def test_send_files_peer_aborts_between_files_retries_rest(three_files):
    with run_scripted_pacs() as (peer, received):
        sending = send_files(three_files, peer, "TESTER", 30)
        next(sending)
        received[0].assoc.abort()
        assert [(x.disposition, x.reason) for x in sending] == [
            (RETRY, "the peer broke off the association")
        ] * 2


def test_demo_pacs_repeated_instance_stores_one_copy(tmp_path, three_files):
    with run_demo_pacs(tmp_path / "pacs") as archive:
        send_echo(archive.peer, "TESTER", 30)
        assert send_and_get_dispositions(three_files * 2, archive.peer) == [SENT] * 6
    assert [dcmread(path) for path in archive.files] == [dcmread(file.path) for file in three_files]
    assert sorted((tmp_path / "pacs").iterdir()) == archive.files


def test_request_commitment_report_on_same_association_is_returned(three_files, monkeypatch):
    monkeypatch.setattr("dicom_node.net.storage_commitment.REPORT_WAIT_S", 30)
    reports, response_statuses = [], []

    def on_action(event):
        report = event.action_information
        report.FailedSOPSequence = [report.ReferencedSOPSequence.pop()]
        reports.append(report)
        return 0, None

    def report(association):
        arguments = (reports.pop(), 2, STORAGE_COMMITMENT, f"{STORAGE_COMMITMENT}.1")
        response_statuses.append(association.send_n_event_report(*arguments)[0].Status)

    def report_after_response(event):
        if reports:
            threading.Thread(target=report, args=[event.assoc]).start()

    handlers = [(evt.EVT_N_ACTION, on_action), (evt.EVT_PDU_SENT, report_after_response)]
    with run_scripted_pacs([STORAGE_COMMITMENT], [uid.ImplicitVRLittleEndian], more=handlers) as (
        peer,
        _,
    ):
        commitment = request_commitment(three_files, peer, "TESTER", 30, "2.25.7")
    assert commitment == CommitmentReport(
        [file.sop_uid for file in three_files[:2]], [three_files[2].sop_uid]
    )
    assert wait_until(lambda: response_statuses) == [0]


def test_request_commitment_unsupported_by_peer_names_cause(three_files):
    with (
        run_scripted_pacs() as (peer, _),
        pytest.raises(PeerError, match="not accept Storage Commitment"),
    ):
        request_commitment(three_files, peer, "TESTER", 30, "2.25.7")
