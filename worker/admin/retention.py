"""Deleting files: by retention, by purging a patient, and orphans that a crash left.

Files get pending markers before their rows change and are deleted after the commit, so the write
lock is never held for file work, and the sweeper finishes a deletion that was interrupted.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path, PureWindowsPath

from db import retention
from db.audit.events import NODE_ACTOR, Action
from db.audit.query import find_issuers
from db.base import get_utc_now
from db.database import IDENTITY_FIELDS, Transaction
from db.session import Session
from db.tables import AnalysisInput
from dicom_node.io.header import Header
from models.errors import DermnodeError
from worker.audit.search import format_issuers
from worker.datasets.manifests.csv_io import InvalidManifestError, read_csv, write_csv
from worker.node import Node
from worker.storage.annotation_exports import list_exports
from worker.storage.atomic_write import delete_tree
from worker.storage.data_directory import DataDirectory
from worker.storage.unclaimed_files import find_unclaimed_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PatientDataSummary:
    """The data that the node stores for one patient."""

    patient_id: str
    issuer: str
    names: list[str]
    series_count: int
    """The number of series."""
    unsent_count: int
    """The number of objects that have not reached their destination."""
    retained_count: int
    """The number of inputs that are retained for training."""
    unclaimed_headers: dict[str, Header]
    """The patient's files in `unclaimed/`, by relative path."""
    unreadable_paths: list[str]
    """Files in `unclaimed/` whose patient cannot be determined."""


def apply_retention(node: Node) -> None:
    """Delete the files of every finished series that is older than `retention_days`."""
    if not (days := node.settings.retention_days):
        return
    cutoff, last_id = get_utc_now() - timedelta(days=days), 0

    def remove_rows(transaction: Transaction, inputs: Sequence[AnalysisInput]) -> None:
        for input in inputs:
            retention.remove_input(transaction, input, f"Older than {days:g} days.", NODE_ACTOR)

    while True:
        with node.database.read() as session:
            if not (old_inputs := retention.list_inputs_older_than(session, cutoff, last_id)):
                return
            last_id = old_inputs[-1].id
            removable_ids = [
                input.id
                for input in old_inputs
                if retention.list_removable_series(session, input, cutoff)
            ]
        for input_id in removable_ids:
            if paths := _delete_inputs(node, partial(_list_series, input_id, cutoff), remove_rows):
                log.warning("retention could not delete or edit %s", paths[0])


def summarise_patient_data(node: Node, patient_id: str, issuer: str | None) -> PatientDataSummary:
    """Return what `purge_patient` would delete.

    Raises DermnodeError if nothing is stored, or if `issuer` is None and the ID has several.
    """
    if not patient_id:
        raise DermnodeError("the patient ID is empty, and would match every patient without an ID")
    unclaimed = find_unclaimed_files(node.data_directory, patient_id)
    with node.database.read() as session:
        if issuer is None:
            issuer = _resolve_issuer(session, patient_id, unclaimed.headers.values())
        inputs = retention.list_patient_inputs(session, patient_id, issuer)
        headers = {
            path: header for path, header in unclaimed.headers.items() if header.issuer == issuer
        }
        if not inputs and not headers:
            _check_all_readable(node, unclaimed.unreadable_paths, "no images of this patient found")
            raise DermnodeError("no images are stored for this patient ID and issuer")
        records: list[AnalysisInput | Header] = [*inputs, *headers.values()]
        return PatientDataSummary(
            patient_id,
            issuer,
            names=sorted({record.patient_name for record in records}),
            series_count=len({record.series_uid for record in records}),
            unsent_count=sum(map(retention.count_unsent, inputs)),
            retained_count=sum(input.retain_for_training for input in inputs),
            unclaimed_headers=headers,
            unreadable_paths=unclaimed.unreadable_paths,
        )


def purge_patient(node: Node, patient: PatientDataSummary, actor: str) -> None:
    """Delete all of a patient's files in any state, including those received since the summary.

    Raises DermnodeError, after deleting the others, if a file cannot be deleted or read.
    """
    cause = "Purged on request."
    unclaimed_counts = Counter(
        tuple((name, getattr(header, name)) for name in IDENTITY_FIELDS)
        for header in patient.unclaimed_headers.values()
    )

    def list_inputs(session: Session) -> Sequence[AnalysisInput]:
        return retention.list_patient_inputs(session, patient.patient_id, patient.issuer)

    def remove_rows(transaction: Transaction, inputs: Sequence[AnalysisInput]) -> None:
        for input in inputs:
            retention.purge_input(transaction, input, cause, actor)
        for identity, file_count in unclaimed_counts.items():
            detail = f"{file_count} unclaimed files. {cause}"
            transaction.record_event(Action.REMOVE, actor=actor, detail=detail, **dict(identity))

    remaining_paths = _delete_inputs(node, list_inputs, remove_rows)
    remaining_paths += _delete_files(node.data_directory, patient.unclaimed_headers)
    if remaining_paths:
        raise DermnodeError(
            f"the purge is in the audit trail, but {len(remaining_paths)} paths could not be"
            f" deleted or edited, such as {remaining_paths[0]}. Check their permissions, so that"
            " the sweeper can delete them; edit or delete a CSV file yourself"
        )
    _check_all_readable(node, patient.unreadable_paths, "the patient's files are deleted")


def delete_orphaned_files(node: Node) -> None:
    """Resolve pending markers older than `timing.leftovers_s`: delete what no row references."""
    for name in node.data_directory.list_pending_markers(node.settings.timing.leftovers_s):
        # Taking the write lock waits for any transaction that is about to reference the file.
        with node.database.write() as transaction:
            if retention.is_being_written(transaction, name):
                continue
            is_referenced = retention.is_referenced(transaction, name)
        if is_referenced:
            node.data_directory.clear_pending_marker(name)
        else:
            _delete_files(node.data_directory, [name])


def _list_series(input_id: int, cutoff: datetime, session: Session) -> Sequence[AnalysisInput]:
    input = session.get_one(AnalysisInput, input_id)
    return retention.list_removable_series(session, input, cutoff)


def _resolve_issuer(session: Session, patient_id: str, headers: Iterable[Header]) -> str:
    # The audit trail adds patients whose files are gone, whom the request may be about.
    issuers = {*find_issuers(session, patient_id), *(header.issuer for header in headers)}
    issuers |= {input.issuer for input in retention.list_patient_inputs(session, patient_id, None)}
    if len(issuers) > 1:
        choices = format_issuers(sorted(issuers))
        raise DermnodeError(f"this ID has several issuers; choose with --issuer: {choices}")
    return next(iter(issuers), "")


def _check_all_readable(node: Node, unreadable_paths: list[str], outcome: str) -> None:
    if unreadable_paths:
        raise DermnodeError(
            f"{outcome}, but {len(unreadable_paths)} unclaimed files cannot be read and may be this"
            f" patient's, such as {node.data_directory / unreadable_paths[0]};"
            " inspect or delete them"
        )


def _delete_inputs(
    node: Node,
    list_inputs: Callable[[Session], Sequence[AnalysisInput]],
    remove_rows: Callable[[Transaction, Sequence[AnalysisInput]], None],
) -> list[Path]:
    """Mark the inputs' files, commit `remove_rows`, and delete the files. Return those left."""
    marked_names: set[str] = set()
    job_ids: set[int] = set()
    remaining_paths: list[Path] = []
    # The first pass, and any after a file or a job has been added, only finds what to prepare.
    while True:
        with node.database.write() as transaction:
            inputs = list_inputs(transaction)
            names = {name for input in inputs for name in retention.list_input_files(input)}
            new_job_ids = {job.id for input in inputs for job in input.jobs} - job_ids
            if names <= marked_names and not new_job_ids:
                remove_rows(transaction, inputs)
                break
        for name in names - marked_names:
            node.data_directory.add_pending_marker(name)
        remaining_paths += _remove_from_exports(node.data_directory, new_job_ids)
        marked_names |= names
        job_ids |= new_job_ids
    return _delete_files(node.data_directory, sorted(names)) + remaining_paths


def _remove_from_exports(data_directory: DataDirectory, job_ids: Collection[int]) -> list[Path]:
    """Delete the jobs' links, and their rows in every CSV file. Return the paths that failed."""
    failed_paths = []
    for export in list_exports(data_directory):
        directories = list(filter(Path.exists, map(export.get_series_directory, job_ids)))
        if not directories:
            continue
        for csv_path in sorted(export.directory.rglob("*.csv")):
            try:
                _remove_csv_rows(csv_path, {directory.name for directory in directories})
            except InvalidManifestError, OSError:
                failed_paths.append(csv_path)
        for directory in directories:
            delete_tree(directory)
        failed_paths += filter(Path.exists, directories)
    return failed_paths


def _remove_csv_rows(csv_path: Path, directory_names: set[str]) -> None:
    """Remove each row with a path through one of the directories, in a manifest or depths.csv."""
    document = read_csv(csv_path, ("stack", "subject"))
    records = [
        record
        for record in document.records
        # PureWindowsPath splits at either separator.
        if directory_names.isdisjoint(
            part for cell in record for part in PureWindowsPath(cell).parts
        )
    ]
    if len(records) < len(document.records):
        write_csv(csv_path, records, document.separator)


def _delete_files(data_directory: DataDirectory, names: Iterable[str]) -> list[Path]:
    """Return the paths that could not be deleted. Those keep a pending marker."""
    remaining_paths = []
    for name in names:
        with suppress(OSError):
            data_directory.delete_path(name)
        if (data_directory / name).exists():
            data_directory.add_pending_marker(name)
            remaining_paths.append(data_directory / name)
    return remaining_paths
