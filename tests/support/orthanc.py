"""A real Orthanc as the PACS. It cannot bind to loopback alone, so it runs in a network namespace.

    def test_example(orthanc):
        orthanc.upload(path)
        orthanc.add_modality("DERMNODE", port)     # for C-MOVE, storage commitment and forward()
        send_files(files, orthanc.peer, ...)       # or orthanc.web_peer
        assert orthanc.get("/statistics")["CountInstances"] == 2

`with Orthanc(DicomAlwaysAllowStore=False) as orthanc` starts one with other settings.
"""

import json
import urllib.request
from pathlib import Path

import pytest

from dicom_node.net.peer import Peer, WebPeer
from tests.support.namespace import Namespace
from tests.support.requirements import find_free_port, require_executable, skip_or_fail
from tests.support.servers import Server, wait_until

DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
DIRECT_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Orthanc(Server):
    def __init__(self, **settings):
        self.executable = require_executable("Orthanc")
        if not DICOMWEB_PLUGIN.exists():
            skip_or_fail("Orthanc's DICOMweb plugin")
        super().__init__()
        self.http_port = find_free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.peer = Peer("ORTHANC", "127.0.0.1", self.port)
        self.web_peer = WebPeer(f"{self.url}/dicom-web")
        self.settings = {
            "DicomAet": self.peer.ae_title,
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "StorageDirectory": str(self.directory / "storage"),
            "IndexDirectory": str(self.directory / "storage"),
            "Plugins": [str(DICOMWEB_PLUGIN)],
            "UnknownSopClassAccepted": True,  # it is older than the confocal classes
            "DicomModalities": {},
        } | settings

    def start(self):
        configuration = self.directory / "orthanc.json"
        configuration.write_text(json.dumps(self.settings))
        command = ["env", "TCP_NODELAY=1", self.executable, str(configuration)]
        with (self.directory / "orthanc.log").open("ab") as log:
            self.namespace = Namespace(command, log)
        for port in (self.port, self.http_port):
            wait_until(lambda port=port: self.namespace.is_listening(port), description="Orthanc")
            self.namespace.forward_inbound_port(port)
        for port in {modality["Port"] for modality in self.settings["DicomModalities"].values()}:
            self.namespace.forward_outbound_port(port)

    def stop(self):
        self.namespace.close()

    def request(self, method, path, body=None):
        """Return the response body. A body that is not bytes is sent as JSON."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, method=method)
        with DIRECT_OPENER.open(request, timeout=120) as response:
            return response.read()

    def get(self, path):
        return json.loads(self.request("GET", path))

    def post(self, path, body):
        return json.loads(self.request("POST", path, body))

    def add_modality(self, ae_title, port):
        """Register `ae_title` with Orthanc, and forward its port from the test's loopback."""
        modalities = self.settings["DicomModalities"]
        if all(modality["Port"] != port for modality in modalities.values()):
            self.namespace.forward_outbound_port(port)
        modalities[ae_title] = {"AET": ae_title, "Host": "127.0.0.1", "Port": port}
        self.request("PUT", f"/modalities/{ae_title}", modalities[ae_title])

    def upload(self, path):
        """Store a file through the REST API, and return Orthanc's id of its study."""
        return self.post("/instances", Path(path).read_bytes())["ParentStudy"]

    def forward(self, study_id, ae_title):
        """C-STORE a study to a modality, and wait until that is done."""
        self.post(f"/modalities/{ae_title}/store", {"Resources": [study_id], "Synchronous": True})

    def download(self, directory):
        """Write every instance to `directory` and return the paths."""
        directory.mkdir(parents=True, exist_ok=True)
        paths = [directory / f"{instance}.dcm" for instance in self.get("/instances")]
        for path in paths:
            path.write_bytes(self.request("GET", f"/instances/{path.stem}/file"))
        return paths


@pytest.fixture
def orthanc():
    with Orthanc() as server:
        yield server
