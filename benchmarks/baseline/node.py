"""A default pynetdicom SCP that analyses a series the moment that it is complete.

It keeps images in memory, and has no database, queue, audit trail or fsync.
"""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset
from pynetdicom import AE, AllStoragePresentationContexts, evt

from benchmarks.baseline.analysis import Analysis
from dicom_node.net.peer import Peer
from tests.support.requirements import find_free_port
from tests.support.servers import is_listening, wait_until


def serve(network: Path, port: int, pacs_port: int) -> None:
    analysis, series = Analysis(network.read_bytes()), defaultdict(list)
    background = ThreadPoolExecutor(2)

    def analyse_and_send(images: list[Dataset]) -> None:
        is_stack = images[0].Modality == "CFM"
        results = (
            analysis.analyse_stack(images) if is_stack else analysis.analyse_photograph(images[0])
        )
        sender = AE()
        for context in {
            (dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID) for dataset in results
        }:
            sender.add_requested_context(*context)
        association = sender.associate("127.0.0.1", pacs_port)
        # Under load, pynetdicom's own thread can take a response first. It is put back.
        responses = association.dimse.msg_queue
        association._serve_request = lambda message, context: responses.put((context, message))
        for result in results:
            assert association.send_c_store(result).Status == 0
        association.release()

    def handle_store(event: evt.Event) -> int:
        image = event.dataset
        image.file_meta = event.file_meta
        series[image.SeriesInstanceUID].append(image)
        if len(series[image.SeriesInstanceUID]) == image.get("ImagesInAcquisition", 1):
            future = background.submit(analyse_and_send, series.pop(image.SeriesInstanceUID))
            future.add_done_callback(lambda finished: finished.result())
        return 0

    receiver = AE()
    receiver.supported_contexts = AllStoragePresentationContexts
    receiver.start_server(("127.0.0.1", port), evt_handlers=[(evt.EVT_C_STORE, handle_store)])


@contextmanager
def run_baseline(network: Path, pacs: Peer) -> Iterator[Peer]:
    port = find_free_port()
    command = [sys.executable, "-W", "ignore", "-m", __spec__.name, network]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # its two threads are its own
    with subprocess.Popen([*command, str(port), str(pacs.port)], env=environment) as process:
        try:
            wait_until(lambda: is_listening(port), description="the baseline")
            yield Peer("BASELINE", "127.0.0.1", port)
        finally:
            process.kill()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
