"""A node that a test drives one step at a time, in its own process and without models."""

import shutil
import uuid
from collections import defaultdict
from datetime import timedelta
from types import SimpleNamespace

from pydicom import uid
from sqlalchemy import select, update

from db import instances
from db.base import get_utc_now
from db.file_references import get_referenced_files
from db.series_completion import CompletionTimeouts
from db.tables import AnalysisInput, DeliveryBatch, Job
from dicom_node.io.header import read_header
from dicom_node.net.handler import AssociationInfo, ReceivedInstance
from dicom_node.net.status import StoreRefusedError
from models.errors import InputDeclinedError, JobHeldError
from tests.support.audit import list_audit_records, open_node
from tests.support.dicom_peers import make_dataset, save_dataset
from worker.backup.directory import list_data_files
from worker.pipeline.delivery import run_delivery
from worker.pipeline.job_runner import run_job
from worker.pipeline.store_handler import StoreHandler
from worker.storage.data_directory import sync_and_hash_file

NULL_DISPATCHER = SimpleNamespace(notify=lambda: None)
SPACING_RULES = [{"pixel_um": 2, "step_um": 2}]


def write_tiny_series(directory, patient="P1", count=1, modality="DMS", first=1, **attributes):
    """Write tiny images and return their paths. Modality CFM makes a stack; OT is unrouted."""
    directory.mkdir(exist_ok=True)
    attributes = {
        "PatientID": patient,
        "Modality": modality,
        "StudyInstanceUID": uid.generate_uid(entropy_srcs=[patient]),
        "SeriesInstanceUID": uid.generate_uid(),
    } | attributes
    numbers = range(first, first + count)
    datasets = (make_dataset(seed=n, InstanceNumber=n, **attributes) for n in numbers)
    return [save_dataset(dataset, directory).path for dataset in datasets]


class InProcessNode:
    def __init__(self, directory, database_url=None, **settings):
        self.node = open_node(directory, database_url, **{"rules": SPACING_RULES} | settings)
        self.database, self.root = self.node.database, self.node.data_directory.root

    def receive(self, paths, complete=True, called="DERMNODE", released=True):
        """Store `paths` as one association. With `complete`, skip the completion timeouts."""
        handler = StoreHandler(self.node, NULL_DISPATCHER)
        association = AssociationInfo(uuid.uuid4().hex, "SCANNER", called, "127.0.0.1")
        for path in paths:
            spooled = shutil.copyfile(path, self.node.data_directory.spool_directory / "arriving")
            sha256 = sync_and_hash_file(spooled)
            received = ReceivedInstance(association, spooled, read_header(path), sha256, 1)
            try:
                handler.store_instance(received)
            except StoreRefusedError as refusal:
                handler.on_refused(association, str(refusal), refusal.status, received)
        handler.on_closed(association, released=released)
        if not complete:
            return
        with self.database.write() as transaction:
            for job in transaction.scalars(select(Job).filter_by(state="collecting")).all():
                instances.queue_if_complete(
                    transaction, job, CompletionTimeouts(timedelta(), timedelta())
                )

    def analyse(self, hold=False, meanwhile=lambda: None):
        """Decline each queued job, which writes a real notice, or else `hold` it."""

        def refuse_source(*_):
            meanwhile()
            raise JobHeldError("No model fits.") if hold else InputDeclinedError("It is noise.")

        runners = defaultdict(lambda: SimpleNamespace(cards=(), analyse=refuse_source))
        for job in self.list_rows(Job):
            run_job(self.node, runners, NULL_DISPATCHER, job.id)

    def deliver(self, *destinations):
        with self.database.write() as transaction:
            scheduled = update(DeliveryBatch).where(DeliveryBatch.due_at.is_not(None))
            transaction.execute(scheduled.values(due_at=get_utc_now()))
        for batch in self.list_rows(DeliveryBatch):
            if not destinations or batch.destination in destinations:
                run_delivery(self.node, NULL_DISPATCHER, batch.id)

    def process_files(self, paths):
        self.receive(paths)
        self.analyse()
        self.deliver()

    def backdate_inputs(self, days):
        with self.database.write() as transaction:
            for input in transaction.scalars(select(AnalysisInput)):
                input.received_at -= timedelta(days=days)

    def list_rows(self, table):
        with self.database.read() as session:
            return session.scalars(select(table).order_by(table.id)).all()

    def list_records(self, action):
        return [record for record in list_audit_records(self.database) if record.action == action]

    def list_files(self):
        """Return the files on disk, after asserting that they are exactly the referenced ones."""
        with self.database.read() as session:
            assert list_data_files(self.root) == get_referenced_files(session).keys()
        assert not list(self.node.data_directory.list_pending_markers(0))
        return list_data_files(self.root)

    def list_stored_patients(self):
        """Return the IDs of the patients who still have files."""
        self.list_files()
        return {input.patient_id for input in self.list_rows(AnalysisInput) if not input.removed_at}
