"""The receiver and the sender against DCMTK's programs, with and without TLS."""

import socket
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread, uid

from dicom_node.net.peer import Tls
from dicom_node.net.status import PeerError
from dicom_node.net.store_result import StoreDisposition
from dicom_node.net.store_scu import send_echo
from dicom_node.net.tls import InvalidCertificateError
from tests.support.dicom_peers import (
    build_dcmtk_tls_options,
    create_certificates,
    make_dataset,
    run_dcmtk,
    run_recording_scp,
    run_storescp,
    save_dataset,
    send_and_get_dispositions,
    send_and_get_results,
)
from tests.support.requirements import require_executable
from tests.support.servers import wait_until

SENT, RETRY, PARK = StoreDisposition.SENT, StoreDisposition.RETRY, StoreDisposition.PARK


@pytest.fixture(scope="module")
def trusted_tls(tmp_path_factory):
    return create_certificates(tmp_path_factory.mktemp("tls") / "site")


@pytest.fixture(scope="module")
def untrusted_tls(tmp_path_factory):
    return create_certificates(tmp_path_factory.mktemp("tls") / "elsewhere")


@pytest.fixture
def file(tmp_path):
    return save_dataset(make_dataset(side=700), tmp_path)


def have_same_pixels(first_path, second_path):
    return np.array_equal(dcmread(first_path).pixel_array, dcmread(second_path).pixel_array)


def test_scp_dcmtk_clients_succeed(tmp_path, file):
    classes = (uid.ConfocalMicroscopyImageStorage, uid.DermoscopicPhotographyImageStorage)
    skin_paths = [save_dataset(make_dataset(sop_class), tmp_path).path for sop_class in classes]
    with run_recording_scp(tmp_path) as node:
        assert run_dcmtk("echoscu", node.peer).returncode == 0
        assert run_dcmtk("dcmsend", node.peer, *skin_paths).returncode == 0
        assert run_dcmtk("storescu", node.peer, file.path).returncode == 0
        assert run_dcmtk("storescu", node.peer, file.path, options=["-xi"]).returncode == 0
    assert node.release_flags == [True] * 4
    for sent, stored in zip([*skin_paths, file.path, file.path], node.files, strict=True):
        assert have_same_pixels(sent, stored)
    assert node.received_instances[-1].header.transfer_syntax == uid.ImplicitVRLittleEndian


@pytest.mark.parametrize("encoder", [["dcmcjpeg"], ["dcmcjpeg", "+eb"], ["dcmcjpls"], ["dcmcrle"]])
def test_store_compressed_file_is_kept_and_transcoded_as_required(tmp_path, file, encoder):
    uncompressed = dcmread(file.path).pixel_array
    subprocess.run([require_executable(encoder[0]), *encoder[1:], file.path, file.path], check=True)
    original = dcmread(file.path)
    syntax = original.file_meta.TransferSyntaxUID
    with run_recording_scp(tmp_path) as node:
        assert run_dcmtk("dcmsend", node.peer, file.path).returncode == 0
    assert dcmread(node.files[0]).PixelData == original.PixelData
    received_file = replace(
        file, path=node.files[0], transfer_syntax=syntax, sop_uid=original.SOPInstanceUID
    )
    for option, expected in (("+xa", syntax), ("+xi", uid.ImplicitVRLittleEndian)):
        with run_storescp(tmp_path / option, option) as peer:
            assert send_and_get_dispositions([received_file], peer) == [SENT]
        (stored,) = (tmp_path / option).iterdir()
        stored_dataset = dcmread(stored)
        assert stored_dataset.file_meta.TransferSyntaxUID == expected
        if expected == syntax:
            assert stored_dataset.PixelData == original.PixelData
        else:
            lossy = syntax == uid.JPEGBaseline8Bit
            assert np.array_equal(
                stored_dataset.pixel_array, original.pixel_array if lossy else uncompressed
            )


def test_scp_refusal_is_reported_by_dcmtk(tmp_path, file):
    with run_recording_scp(tmp_path, max_instance_bytes=1000) as node:
        assert (
            "OutOfResources" in run_dcmtk("storescu", node.peer, file.path, options=["-v"]).stderr
        )
        unknown_sender = run_dcmtk("storescu", node.peer, file.path, options=["-aet", "STRANGER"])
    assert "Rejected Permanent" in unknown_sender.stderr


def test_send_files_class_unknown_to_storescp_is_parked(tmp_path, file):
    private = save_dataset(make_dataset("1.3.6.1.4.1.99999.1"), tmp_path)
    with run_storescp(tmp_path / "pacs") as peer:
        assert send_and_get_dispositions([private, file], peer) == [PARK, SENT]


@pytest.mark.parametrize(
    ("fault", "disposition"),
    [(["--refuse"], PARK), (["--abort-during"], RETRY), (["--sleep-during", "60"], RETRY)],
)
def test_send_files_failing_storescp_sets_disposition(tmp_path, file, fault, disposition):
    with run_storescp(tmp_path / "pacs", *fault) as peer:
        assert send_and_get_dispositions([file], peer, timeout_s=3) == [disposition]


def test_scp_tls_with_idle_connections_receives(tmp_path, file, trusted_tls):
    with run_recording_scp(tmp_path, tls=replace(trusted_tls, ca=None), max_associations=1) as node:
        address = (node.peer.host, node.peer.port)
        with socket.create_connection(address), socket.create_connection(address) as stalled:
            stalled.sendall(b"\x16\x03\x01")  # the start of a handshake
            anonymous = ["+tla", "+cf", trusted_tls.ca]
            assert run_dcmtk("storescu", node.peer, file.path, options=anonymous).returncode == 0
        assert run_dcmtk("storescu", node.peer, file.path).returncode != 0
    (stored,) = node.files
    assert have_same_pixels(stored, file.path)


def test_scp_tls_with_ca_requires_client_certificate(tmp_path, file, trusted_tls, untrusted_tls):
    with run_recording_scp(tmp_path, tls=trusted_tls) as node:
        for options in (
            ["+tla", "+cf", trusted_tls.ca],
            build_dcmtk_tls_options(untrusted_tls, trusted_tls),
        ):
            assert run_dcmtk("storescu", node.peer, file.path, options=options).returncode != 0
        wait_until(lambda: len(node.refusals) == 2)
        assert node.files == []
        trusted_options = build_dcmtk_tls_options(trusted_tls, trusted_tls)
        assert run_dcmtk("storescu", node.peer, file.path, options=trusted_options).returncode == 0
        assert (
            send_and_get_dispositions([file] * 3, replace(node.peer, tls=trusted_tls)) == [SENT] * 3
        )
    assert all(reason.startswith("TLS") and "certificate" in reason for reason, _ in node.refusals)
    assert len(node.files) == 4


def test_send_files_tls_requires_trusted_certificates(tmp_path, file, trusted_tls, untrusted_tls):
    with run_storescp(
        tmp_path / "pacs", *build_dcmtk_tls_options(trusted_tls, trusted_tls)
    ) as cleartext_peer:
        distrusting = replace(cleartext_peer, tls=replace(trusted_tls, ca=untrusted_tls.ca))
        misnamed = replace(cleartext_peer, host="localhost", tls=trusted_tls)
        for peer in (distrusting, misnamed):
            with pytest.raises(PeerError, match="certificate is not trusted"):
                send_echo(peer, "TESTER", 30)
        for peer in (cleartext_peer, replace(cleartext_peer, tls=Tls(ca=trusted_tls.ca))):
            assert send_and_get_dispositions([file], peer) == [RETRY]
        assert list((tmp_path / "pacs").iterdir()) == []
        assert (
            send_and_get_dispositions([file] * 3, replace(cleartext_peer, tls=trusted_tls))
            == [SENT] * 3
        )
    (stored,) = (tmp_path / "pacs").iterdir()
    assert have_same_pixels(stored, file.path)


def test_tls_unusable_files_are_named(tmp_path, file, trusted_tls, untrusted_tls):
    with pytest.raises(InvalidCertificateError, match=r"key\.pem"):
        run_recording_scp(tmp_path, tls=replace(trusted_tls, key=untrusted_tls.key)).__enter__()
    with run_recording_scp(tmp_path) as node:
        (result,) = send_and_get_results(
            [file], replace(node.peer, tls=Tls(ca=tmp_path / "absent.pem"))
        )
    assert (result.disposition, "absent.pem" in result.reason) == (RETRY, True)
