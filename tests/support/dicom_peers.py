"""Small instances, a recording handler, certificates and DCMTK's programs, for network tests."""

import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE, evt

from dicom_node.io.dicom_file import DicomFile, ObjectType
from dicom_node.net.handler import ScpConfig
from dicom_node.net.peer import Peer, Tls
from dicom_node.net.scp import run_scp
from dicom_node.net.store_scu import send_files
from dicom_node.net.tls import create_server_context
from tests.support.requirements import find_free_port, require_executable
from tests.support.servers import is_listening, wait_until

LOOPBACK = "127.0.0.1"
NAME = "Planted^Patient"


def make_dataset(sop_class=uid.SecondaryCaptureImageStorage, side=32, seed=0, **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality = sop_class, "OT"
    dataset.PatientName, dataset.PatientID = NAME, "P1"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "2.25.1", "2.25.2"
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side), np.uint8)
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.update(attributes)
    return dataset


def save_dataset(dataset, directory, role=ObjectType.COPY):
    path = directory / f"{dataset.SOPInstanceUID}.dcm"
    dataset.save_as(path, enforce_file_format=True)
    return DicomFile(
        path,
        role,
        dataset.SOPClassUID,
        dataset.SOPInstanceUID,
        dataset.get("SeriesInstanceUID", ""),
        dataset.file_meta.TransferSyntaxUID,
    )


def send_and_get_results(files, peer, timeout_s=30):
    return list(send_files(files, peer, "TESTER", timeout_s))


def send_and_get_dispositions(files, peer, timeout_s=30):
    return [result.disposition for result in send_and_get_results(files, peer, timeout_s)]


@dataclass
class RecordingHandler:
    """An SCP handler that stores every instance and records every callback."""

    directory: Path
    config: ScpConfig
    peer: Peer | None = None
    received_instances: list = field(default_factory=list)
    files: list = field(default_factory=list)
    refusals: list = field(default_factory=list)
    release_flags: list = field(default_factory=list)
    reports: list = field(default_factory=list)

    def check_association(self, association_info):
        return "not on the list" if association_info.calling_ae_title == "STRANGER" else None

    def store_instance(self, instance):
        self.files.append(instance.path.rename(self.directory / instance.path.name))
        self.received_instances.append(instance)

    def on_refused(self, association_info, reason, status, instance=None):
        self.refusals.append((reason, status))

    def on_closed(self, association_info, released):
        self.release_flags.append(released)

    def on_commitment_report(self, transaction_uid, committed_uids, failed_uids):
        self.reports.append((transaction_uid, committed_uids, failed_uids))

    @property
    def spool_files(self):
        return list(self.config.spool_directory.iterdir())


@contextmanager
def run_recording_scp(directory, **limits):
    (directory / "stored").mkdir(exist_ok=True)
    config = ScpConfig(
        **{
            "ae_title": "DERMNODE",
            "host": LOOPBACK,
            "port": 0,
            "spool_directory": directory / "spool",
        }
        | limits
    )
    handler = RecordingHandler(directory / "stored", config)
    with run_scp(config, handler) as port:
        handler.peer = Peer("DERMNODE", LOOPBACK, port)
        yield handler


@contextmanager
def run_scripted_pacs(
    classes=(uid.SecondaryCaptureImageStorage,),
    syntaxes=uid.AllTransferSyntaxes,
    answer=None,
    pdu=16382,
    more=(),
):
    """Run an unmodified pynetdicom SCP. Yield its address and the list of its C-STORE events."""
    ae, requests = AE("PACS"), []
    ae.maximum_pdu_size = pdu
    for sop_class in classes:
        ae.add_supported_context(sop_class, syntaxes)

    def handle_store(event):
        requests.append(event)
        return answer(event) if answer else 0

    handlers = [(evt.EVT_C_STORE, handle_store), *more]
    server = ae.make_server((LOOPBACK, 0), evt_handlers=handlers)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    ae._servers.append(server)
    try:
        yield Peer("PACS", LOOPBACK, server.server_address[1]), requests
    finally:
        server.shutdown()


@contextmanager
def run_web_service(code, body=b"", media_type="application/dicom+json", tls=None):
    """Serve one fixed response. Yield the URL, and each request's headers and body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def send_fixed_response(self):
            requests.append((self.headers, b"".join(self.read_chunks())))
            self.send_response(code)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", len(body))
            self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(body)

        def read_chunks(self):
            """All of the request: closing on a part of it would reset the connection."""
            if self.headers["Transfer-Encoding"] != "chunked":
                yield self.rfile.read(int(self.headers["Content-Length"] or 0))
                return
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()

        do_GET = do_POST = send_fixed_response  # noqa: N815

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        if tls:
            server.socket = create_server_context(tls).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http{'s' if tls else ''}://{LOOPBACK}:{server.server_port}/dicom-web", requests
        server.shutdown()


def compress_pixels(dataset, syntax):
    """Compress a single frame in place. pydicom's JPEG-LS encoder needs pyjpegls."""
    if syntax != uid.JPEGLSLossless:
        dataset.compress(syntax, generate_instance_uid=False)
        return
    stream = bytes(imagecodecs.jpegls_encode(dataset.pixel_array))
    dataset.add_new("PixelData", "OB", encapsulate([stream]))
    dataset.file_meta.TransferSyntaxUID = syntax


def create_certificates(directory):
    """A fresh CA without keyUsage, as sites create it, and under it a loopback certificate."""
    directory.mkdir()
    ca, ca_key, certificate, key = (directory / f"{x}.pem" for x in ("ca", "ca-key", "own", "key"))
    command = [
        require_executable("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-days",
        "2",
    ]
    authority = ["-subj", f"/CN={directory.name}"]
    signed = ["-subj", "/CN=node", "-CA", ca, "-CAkey", ca_key]
    signed += ["-addext", f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=CA:FALSE"]
    for options in (
        [*authority, "-out", ca, "-keyout", ca_key],
        [*signed, "-out", certificate, "-keyout", key],
    ):
        subprocess.run([*command, *options], check=True, capture_output=True)
    return Tls(ca, certificate, key)


def build_dcmtk_tls_options(identity, trusted):
    """DCMTK's options for TLS with a certificate."""
    return ["+tls", identity.key, identity.certificate, "+cf", trusted.ca]


def run_dcmtk(name, peer, *arguments, options=()):
    """Run one of DCMTK's clients against a peer."""
    command = [require_executable(name), *options, "-aec", peer.ae_title, peer.host, str(peer.port)]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120)


@contextmanager
def run_storescp(directory, *options, nodelay=False):
    """DCMTK's storescp, keeping what it is sent in `directory`."""
    directory.mkdir(exist_ok=True)
    port = find_free_port()
    command = [require_executable("storescp"), "-q", *options, "-od", directory, str(port)]
    environment = os.environ | ({"TCP_NODELAY": "1"} if nodelay else {})
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield Peer("PACS", LOOPBACK, port)
        finally:
            process.kill()
