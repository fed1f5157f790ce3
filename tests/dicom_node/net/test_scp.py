import errno
import hashlib
import logging
import os
import socket
import struct
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from io import BytesIO
from itertools import pairwise

import numpy as np
import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, build_context
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.pdu_primitives import P_DATA

from dicom_node.net import scp, tcp_server
from dicom_node.net._pynetdicom.association import open_association
from dicom_node.net.presentation_contexts import VERIFICATION
from dicom_node.net.scp import ListenError
from dicom_node.net.spool import SpoolFile, clear_spool
from dicom_node.net.status import PeerError, StoreRefusedError, StoreStatus
from dicom_node.net.store_result import StoreDisposition
from dicom_node.net.store_scu import send_echo, send_files
from tests.support.dicom_peers import (
    NAME,
    make_dataset,
    run_recording_scp,
    save_dataset,
    send_and_get_dispositions,
    send_and_get_results,
)
from tests.support.servers import wait_until

SENT, RETRY, PARK = StoreDisposition.SENT, StoreDisposition.RETRY, StoreDisposition.PARK
CAPTURE = uid.SecondaryCaptureImageStorage


@pytest.fixture
def node(tmp_path):
    with run_recording_scp(tmp_path) as running:
        yield running
    assert running.spool_files == []


@contextmanager
def open_pynetdicom_association(peer, contexts=None):
    """From pynetdicom as it is shipped."""
    contexts = contexts or [build_context(CAPTURE, uid.ExplicitVRLittleEndian)]
    association = AE().associate(peer.host, peer.port, contexts, peer.ae_title)
    try:
        yield association
    finally:
        association.release()


def split_fragments(dataset, size=4096):
    """A C-STORE as presentation data values, to be sent at a test's own pace."""
    request, message = C_STORE(), C_STORE_RQ()
    request.MessageID = 1
    request.AffectedSOPClassUID = dataset.SOPClassUID
    request.AffectedSOPInstanceUID = dataset.SOPInstanceUID
    request.DataSet = BytesIO(encode(dataset, False, True))
    message.primitive_to_message(request)
    return list(message.encode_msg(1, size))


def write(association, pieces):
    for piece in pieces:
        association.dul.socket.socket.sendall(P_DATA_TF(piece).encode())


def test_store_valid_instance_is_complete_private_and_described(node, tmp_path):
    dataset = make_dataset(side=1500)
    with open_pynetdicom_association(node.peer) as association:
        assert association.send_c_store(dataset).Status == StoreStatus.SUCCESS
    (received_instance,), (stored,) = node.received_instances, node.files
    assert dcmread(stored) == dataset
    assert received_instance.sha256 == hashlib.sha256(stored.read_bytes()).hexdigest()
    assert received_instance.size == stored.stat().st_size
    assert stored.stat().st_mode & 0o077 == 0
    assert received_instance.header.sop_uid == dataset.SOPInstanceUID
    association_info = received_instance.association_info
    assert (association_info.calling_ae_title, association_info.called_ae_title) == (
        "PYNETDICOM",
        "DERMNODE",
    )
    assert association_info.address == "127.0.0.1"
    assert wait_until(lambda: node.release_flags) == [True]


def test_store_file_is_synced_before_handler_runs(node, tmp_path, monkeypatch):
    events = []
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.fstat(fd).st_size))
    node.store_instance = lambda received_instance: events.append(received_instance.size)
    assert send_and_get_dispositions([save_dataset(make_dataset(), tmp_path)], node.peer) == [SENT]
    assert events == [events[-1]] * 2


@pytest.mark.parametrize("sop_class", [uid.CTImageStorage, "1.3.6.1.4.1.99999.1", f"{CAPTURE}.99"])
def test_store_any_storage_class_is_accepted(node, tmp_path, sop_class):
    assert send_and_get_dispositions(
        [save_dataset(make_dataset(sop_class), tmp_path)], node.peer
    ) == [SENT]
    assert node.received_instances[0].header.sop_class_uid == sop_class


def test_negotiation_each_context_gets_first_usable_syntax(node):
    unknown, worklist = "1.2.840.10008.1.2.4.110", "1.2.840.10008.5.1.4.31"
    proposals = [
        (CAPTURE, [uid.JPEGLSLossless, uid.ExplicitVRLittleEndian], uid.JPEGLSLossless),
        (CAPTURE, [uid.ExplicitVRLittleEndian, uid.JPEGLSLossless], uid.ExplicitVRLittleEndian),
        (CAPTURE, [unknown, uid.ImplicitVRLittleEndian], uid.ImplicitVRLittleEndian),
        (CAPTURE, [unknown], None),
        (uid.VideoEndoscopicImageStorage, [uid.MPEG4HP41], uid.MPEG4HP41),
        (worklist, [uid.ImplicitVRLittleEndian], None),
    ]
    contexts = [build_context(sop_class, syntaxes) for sop_class, syntaxes, _ in proposals]
    with open_pynetdicom_association(node.peer, contexts) as association:
        actual_value = {
            cx.context_id // 2: cx.transfer_syntax[0] for cx in association.accepted_contexts
        }
    assert [actual_value.get(number) for number in range(len(proposals))] == [
        p[2] for p in proposals
    ]


def test_store_command_and_data_in_one_pdu_succeeds(node):
    dataset = make_dataset()
    command, data = split_fragments(dataset)
    command.presentation_data_value_list.extend(data.presentation_data_value_list)
    with open_pynetdicom_association(node.peer) as association:
        write(association, [command])
        assert dcmread(wait_until(lambda: node.files)[0]) == dataset


@pytest.mark.parametrize("seed", range(4))
def test_store_any_fragmentation_gives_same_file(node, seed):
    random, dataset = np.random.default_rng(seed), make_dataset(seed=seed)
    command, data_pdu = split_fragments(dataset)
    ((context_id, value),) = data_pdu.presentation_data_value_list
    cuts = np.sort(random.integers(1, len(value), 300)).tolist()  # some pieces are empty
    pieces = [command]
    for start, end in pairwise([1, *cuts, len(value)]):
        if random.random() < 0.8:
            pieces.append(P_DATA())
        last = b"\2" if end == len(value) else b"\0"
        pieces[-1].presentation_data_value_list.append((context_id, last + value[start:end]))
    with open_pynetdicom_association(node.peer) as association:
        write(association, pieces)
        assert wait_until(lambda: node.files)[0].read_bytes().endswith(value[1:])
    assert dcmread(node.files[0]) == dataset


def test_store_one_unparsable_instance_stores_others(node, tmp_path):
    files = [save_dataset(make_dataset(seed=seed), tmp_path) for seed in range(10)]
    files[4].path.write_bytes(files[4].path.read_bytes()[:-100])
    results = send_and_get_results(files, node.peer)
    assert [result.disposition for result in results] == [SENT] * 4 + [PARK] + [SENT] * 5
    assert "C000" in results[4].reason
    assert len(node.files) == 9
    assert [status for _, status in node.refusals] == [StoreStatus.UNREADABLE]


def test_store_missing_or_mismatched_uid_is_refused(node, tmp_path):
    valid = save_dataset(make_dataset(), tmp_path)
    files = [
        save_dataset(make_dataset(StudyInstanceUID=""), tmp_path),
        replace(valid, sop_uid="2.25.9"),
        replace(valid, sop_class_uid=uid.CTImageStorage),
    ]
    assert send_and_get_dispositions(files, node.peer) == [PARK] * 3
    assert [status for _, status in node.refusals] == [StoreStatus.IDENTITY_MISMATCH] * 3


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"max_instance_bytes": 10_000}, "10,000 bytes"),
        ({"max_pixels": 10_000}, "40,000 pixels"),
        ({"max_frames": 3}, "4 frames"),
    ],
)
def test_store_over_limit_is_refused_and_next_is_stored(tmp_path, limit, message):
    large = make_dataset()
    large.set_pixel_data(np.zeros((4, 100, 100), np.uint8), "MONOCHROME2", 8)
    with (
        run_recording_scp(tmp_path, **limit) as node,
        open_pynetdicom_association(node.peer) as association,
    ):
        response = association.send_c_store(large)
        assert response.Status == StoreStatus.OUT_OF_RESOURCES
        assert message in response.ErrorComment
        assert node.spool_files == []
        assert association.send_c_store(make_dataset()).Status == StoreStatus.SUCCESS


def test_store_low_free_disk_is_refused(tmp_path):
    with run_recording_scp(tmp_path, min_free_bytes=1 << 60) as node:
        assert send_and_get_dispositions([save_dataset(make_dataset(), tmp_path)], node.peer) == [
            RETRY
        ]
    assert "disk" in node.refusals[0][0]


@pytest.mark.parametrize("failing", ["write", "fsync"])
def test_store_disk_full_mid_file_recovers(node, tmp_path, monkeypatch, failing):
    files, real = [save_dataset(make_dataset(side=2000), tmp_path)], getattr(os, failing)

    def raise_disk_full(descriptor, *data):
        if os.fstat(descriptor).st_size > 1 << 20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(descriptor, *data)

    with monkeypatch.context() as patch:
        patch.setattr(os, failing, raise_disk_full)
        (result,) = send_and_get_results(files, node.peer)
    assert (result.disposition, "A700" in result.reason) == (RETRY, True)
    assert "No space left" in node.refusals[0][0]
    assert node.spool_files == node.files == []
    assert send_and_get_dispositions(files, node.peer) == [SENT]


@pytest.mark.parametrize("ending", ["abort", "hang-up", "silence"])
def test_store_interrupted_transfer_leaves_no_file(tmp_path, ending):
    timeout_s = 1 if ending == "silence" else 60
    with run_recording_scp(tmp_path, idle_timeout_s=timeout_s) as node:
        with open_pynetdicom_association(node.peer) as association:
            write(association, split_fragments(make_dataset(side=200))[:-1])
            wait_until(lambda: node.spool_files)
            if ending == "abort":
                association.abort()
            elif ending == "hang-up":
                association.dul.socket.socket.shutdown(socket.SHUT_RDWR)
            assert wait_until(lambda: node.release_flags) == [False]
            wait_until(lambda: not association.is_established)
        assert node.spool_files == node.files == []


def test_clear_spool_shared_directory_removes_only_unlocked_files(node):
    running = SpoolFile(node.config, CAPTURE, "2.25.3", uid.ExplicitVRLittleEndian)
    (node.config.spool_directory / "left.part").write_bytes(b"by a killed receiver")
    clear_spool(node.config.spool_directory)
    assert node.spool_files == [running.path]
    running.discard()


def test_store_handler_refusal_sets_status(node):
    def store(received_instance):
        raise StoreRefusedError("another patient has this UID", StoreStatus.OTHER_PATIENT)

    node.store_instance = store
    with open_pynetdicom_association(node.peer) as association:
        assert association.send_c_store(make_dataset()).Status == StoreStatus.OTHER_PATIENT
    assert node.refusals == [("another patient has this UID", StoreStatus.OTHER_PATIENT)]


def test_store_internal_error_requests_retry_and_logs_no_patient(node, tmp_path, caplog, capfd):
    def raise_error(*arguments):
        raise RuntimeError(NAME)

    caplog.set_level(logging.DEBUG)
    node.store_instance = node.on_refused = node.on_closed = raise_error
    assert send_and_get_dispositions([save_dataset(make_dataset(), tmp_path)], node.peer) == [RETRY]
    assert "RuntimeError" in caplog.text
    assert "Planted" not in caplog.text + "".join(capfd.readouterr())


def test_association_unknown_sender_is_permanent_and_outage_transient(node, tmp_path):
    files = [save_dataset(make_dataset(), tmp_path)]
    assert [x.disposition for x in send_files(files, node.peer, "STRANGER", 30)] == [PARK]

    def check_association(association_info):
        raise StoreRefusedError("the database is down")

    node.check_association = check_association
    assert send_and_get_dispositions(files, node.peer) == [RETRY]
    assert node.refusals == [("not on the list", None), ("the database is down", None)]
    assert node.files == node.release_flags == []


def test_association_over_limit_is_rejected_transiently(tmp_path):
    files = [save_dataset(make_dataset(), tmp_path)]
    with run_recording_scp(tmp_path, max_associations=1) as node:
        with open_pynetdicom_association(node.peer):
            (result,) = send_and_get_results(files, node.peer)
        assert (result.disposition, "limit" in result.reason) == (RETRY, True)
        wait_until(lambda: send_and_get_dispositions(files, node.peer) == [SENT])


@pytest.mark.parametrize("message", [b"", b"\x01\x00\x00"], ids=["nothing", "half a PDU"])
def test_scp_idle_connections_block_no_sender(tmp_path, monkeypatch, message):
    monkeypatch.setattr(tcp_server, "MAX_PENDING_CONNECTIONS", 20)
    monkeypatch.setattr(scp, "REQUEST_TIMEOUT_S", 600)
    with ExitStack() as stack, run_recording_scp(tmp_path, max_associations=1) as node:
        address = (node.peer.host, node.peer.port)
        silent = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(30)]
        for connection in silent[-15:]:
            connection.sendall(message)
        assert send_and_get_dispositions([save_dataset(make_dataset(), tmp_path)], node.peer) == [
            SENT
        ]
        assert silent[0].recv(1) == b""
    assert node.refusals == []


@pytest.mark.parametrize(
    "noise", [b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00\xff\xff\xff\xff", b"\x01\x00\x00\x00\x00\x02ab"]
)
def test_scp_non_dicom_connection_is_closed(node, noise):
    with socket.create_connection((node.peer.host, node.peer.port), 30) as connection:
        connection.sendall(noise)
        with suppress(ConnectionResetError):
            while connection.recv(100):
                pass
    send_echo(node.peer, "TESTER", 30)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_scp_corrupt_messages_leave_it_running_without_files(node):
    rng = np.random.default_rng(3)
    stream = b"".join(P_DATA_TF(piece).encode() for piece in split_fragments(make_dataset(side=8)))
    for number in range(25):
        damaged = np.frombuffer(stream, np.uint8).copy()
        damaged[rng.integers(6, 200, 3)] = rng.integers(0, 256, 3)
        with open_pynetdicom_association(node.peer) as association:
            connection = association.dul.socket.socket
            connection.sendall(damaged.tobytes())
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
            wait_until(
                lambda n=number: len(node.release_flags) > n and not association.is_established
            )
    assert node.spool_files == []


def test_scp_oversized_pdu_ends_association(node):
    with open_pynetdicom_association(node.peer) as association:
        association.dul.socket.socket.sendall(struct.pack(">BxL", 4, 2**32 - 1))
        assert wait_until(lambda: node.release_flags) == [False]
        wait_until(lambda: not association.is_established)


def test_store_600_mb_mosaic_uses_bounded_memory(node, tmp_path):
    side = 24_500
    file = save_dataset(make_dataset(Rows=side, Columns=side, PixelData=b""), tmp_path)
    with file.path.open("r+b") as sparse:
        sparse.seek(-4, os.SEEK_END)
        sparse.write(struct.pack("<L", side * side))
        sparse.truncate(sparse.tell() + side * side)
    node.store_instance = node.received_instances.append
    tracemalloc.start()
    try:
        assert send_and_get_dispositions([file], node.peer, timeout_s=300) == [SENT]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert node.received_instances[0].size > 600e6
    assert peak < 20e6


def test_store_concurrent_senders_are_isolated(node, tmp_path):
    batches = [
        [save_dataset(make_dataset(seed=n, PatientID=f"P{sender}"), tmp_path) for n in range(5)]
        for sender in range(8)
    ]
    with ThreadPoolExecutor(8) as pool:
        assert (
            list(pool.map(lambda b: send_and_get_dispositions(b, node.peer), batches))
            == [[SENT] * 5] * 8
        )
    pairs = {
        (received_instance.association_info.association_id, received_instance.header.patient_id)
        for received_instance in node.received_instances
    }
    assert len(pairs) == 8


def test_scp_shutdown_finishes_store_and_ends_idle_associations(tmp_path):
    pieces = split_fragments(make_dataset(side=200))
    with ExitStack() as clients, ExitStack() as server:
        node = server.enter_context(run_recording_scp(tmp_path))
        busy, idle = (
            clients.enter_context(open_pynetdicom_association(node.peer)) for _ in range(2)
        )
        write(busy, pieces[:-1])
        wait_until(lambda: node.spool_files)
        stopping = threading.Thread(target=server.close)
        stopping.start()
        wait_until(lambda: idle.is_aborted)
        write(busy, pieces[-1:])
        stopping.join()
        wait_until(lambda: busy.is_aborted)
    assert len(node.files) == 1
    with pytest.raises(PeerError, match="refused"):
        send_echo(node.peer, "TESTER", 30)


def test_scp_many_associations_leak_no_resources(node):
    def count_open_resources():
        return threading.active_count(), len(os.listdir("/dev/fd"))  # noqa: PTH208

    send_echo(node.peer, "TESTER", 30)
    threads, descriptors = count_open_resources()
    for _ in range(20):
        send_echo(node.peer, "TESTER", 30)
    wait_until(
        lambda: count_open_resources()[0] <= threads and count_open_resources()[1] <= descriptors
    )


def test_scp_idle_association_does_not_poll(node, monkeypatch):
    sleep_calls, sleep = [], time.sleep
    with open_association(node.peer, "TESTER", [build_context(VERIFICATION)], 30):
        monkeypatch.setattr(time, "sleep", lambda s: (sleep_calls.append(s), sleep(s)))
        sleep(0.5)
        assert len(sleep_calls) < 20


def test_run_scp_port_in_use_names_address(node, tmp_path):
    accepted = node.peer.port
    with pytest.raises(ListenError, match=f"{accepted}: address already in use$"):
        run_recording_scp(tmp_path, port=accepted).__enter__()


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_store_69_character_uid_is_refused_and_association_continues(node):
    dataset = make_dataset()
    dataset.SOPInstanceUID = "1.2." + "3" * 65
    with open_pynetdicom_association(node.peer) as association:
        response = association.send_c_store(dataset)
        assert response.Status == StoreStatus.IDENTITY_MISMATCH
        assert "SOP Instance UID has 69 characters" in response.ErrorComment
        assert association.send_c_store(make_dataset()).Status == StoreStatus.SUCCESS


def test_store_invalid_priority_is_stored(node):
    command, data = split_fragments(make_dataset())
    ((context_id, value),) = command.presentation_data_value_list
    priority_header = struct.pack("<HHL", 0, 0x0700, 2)
    invalid_value = value.replace(priority_header + b"\2\0", priority_header + b"\7\0")
    assert invalid_value != value
    command.presentation_data_value_list[:] = [(context_id, invalid_value)]
    with open_pynetdicom_association(node.peer) as association:
        write(association, [command, data])
        assert len(wait_until(lambda: node.files)) == 1


def test_store_short_pixel_data_comment_has_both_byte_counts(node):
    dataset = make_dataset(side=1500)
    expected_length = len(dataset.PixelData)
    dataset.PixelData = dataset.PixelData[:-4096]
    with open_pynetdicom_association(node.peer) as association:
        comment = association.send_c_store(dataset).ErrorComment
    assert f"{expected_length - 4096:,} of {expected_length:,} bytes" in comment


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_store_quoted_class_uid_in_command_is_stored(node):
    dataset = make_dataset()
    dataset.SOPClassUID = f'"{CAPTURE}"'
    with open_pynetdicom_association(node.peer) as association:
        write(association, split_fragments(dataset))
        assert wait_until(lambda: node.received_instances)[0].header.sop_class_uid == CAPTURE
