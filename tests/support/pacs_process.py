"""The demo PACS in a child process, so that it can be killed and paused."""

import signal
import subprocess
import sys
from pathlib import Path

from pydicom import dcmread

from dicom_node.net.demo_scp import run_demo_pacs
from dicom_node.net.peer import Peer
from tests.support.servers import Server, is_listening, wait_until


class PacsProcess(Server):
    stop_signal = signal.SIGKILL

    @property
    def peer(self):
        return Peer("PACS", "127.0.0.1", self.port)

    def start(self):
        command = [sys.executable, "-m", __spec__.name, self.directory, str(self.port)]
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[2])
        wait_until(lambda: is_listening(self.port), description="the PACS")

    @property
    def files(self):
        """In order of arrival. An instance that was sent again is listed twice."""
        return sorted(self.directory.glob("*.dcm"))

    def read_headers(self, patient_id=None):
        headers = [dcmread(path, stop_before_pixels=True) for path in self.files]
        return [header for header in headers if patient_id in (None, header.PatientID)]


if __name__ == "__main__":
    with run_demo_pacs(Path(sys.argv[1]), port=int(sys.argv[2])):
        signal.pause()
