"""Restoring a node from a backup, or adopting a restore made with other tools."""

from collections.abc import Collection
from dataclasses import dataclass
from posixpath import basename, dirname

from db import file_references, snapshot
from db.audit.restore import open_restore_transaction
from db.database import Transaction
from db.sweeping import mark_unsent_possibly_delivered, park_all_pending_deliveries
from models.errors import DermnodeError
from models.progress import ProgressCallback, ignore_progress
from worker.backup.directory import (
    BackupDirectory,
    copy_files,
    copy_models,
    list_data_files,
    require_key,
)
from worker.backup.verify import find_corrupt_files
from worker.node import Node
from worker.storage.data_directory import UNCLAIMED_DIRECTORY


@dataclass(frozen=True)
class RestoreSummary:
    """The counts of referenced and unclaimed files, and the paths of lost ones."""

    file_count: int
    lost: list[str]
    unclaimed_count: int


def restore_backup(
    node: Node,
    backup: BackupDirectory,
    accept_losses: bool,
    actor: str,
    on_progress: ProgressCallback,
) -> RestoreSummary:
    """Copy the files, then commit the rows and the `restore` record together.

    Raises DermnodeError if the database is in use, or if a file or the audit key is missing
    and `accept_losses` is false.
    """
    with node.database.read() as session:
        if not snapshot.is_empty(session):
            raise DermnodeError(
                "this node's database is in use; restore into a new data directory or database"
            )
    root, key_store = node.data_directory.root, node.database.chain.key_store
    with backup.open_database(node.settings) as backup_database, backup_database.read() as source:
        if not accept_losses:
            require_key(node.settings, backup_database)
        referenced = file_references.get_referenced_files(source)
        missing = {
            name: referenced[name] for name in find_corrupt_files(referenced, root, on_progress)
        }
        lost = copy_files(missing, backup.root, root, on_progress)
        _check_losses(lost, accept_losses)
        copy_models(backup.root, root)
        if key := backup.key_store.read_key():
            key_store.write_key(key)
        if checkpoint := backup.key_store.read_checkpoint():
            key_store.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            key_store.advance_checkpoint(checkpoint)
        on_progress("Copying the database", 0, 1)
        with open_restore_transaction(node.database, f"from {backup.root}", actor) as transaction:
            snapshot.copy_rows(source, transaction)
            _reconcile_rows(transaction, lost, actor)
    return _move_unclaimed_files(node, lost)


def adopt_restored_database(
    node: Node, accept_losses: bool, actor: str, on_progress: ProgressCallback = ignore_progress
) -> RestoreSummary:
    """Accept a database that other tools have restored to an earlier state."""
    chain = node.database.chain
    with node.database.read() as session:
        if not accept_losses:
            chain.load_verified_mac(session.connection())
        referenced = file_references.get_referenced_files(session)
    lost = find_corrupt_files(referenced, node.data_directory.root, on_progress)
    _check_losses(lost, accept_losses)
    with open_restore_transaction(node.database, "with other tools", actor) as transaction:
        _reconcile_rows(transaction, lost, actor)
    return _move_unclaimed_files(node, lost)


def _check_losses(lost: Collection[str], accept_losses: bool) -> None:
    if lost and not accept_losses:
        raise DermnodeError(
            f"missing or damaged files: {len(lost):,}, such as {min(lost)}; nothing was"
            " restored. Replace them, or add --accept-losses"
        )


def _reconcile_rows(transaction: Transaction, lost: Collection[str], actor: str) -> None:
    mark_unsent_possibly_delivered(transaction)
    for source in file_references.find_inputs_with_files(transaction, lost):
        file_references.drop_lost_file_references(transaction, source, lost, actor)
    reason = "Unsent when the backup was made; it may since have been revised or withdrawn."
    park_all_pending_deliveries(transaction, reason)


def _move_unclaimed_files(node: Node, lost: Collection[str]) -> RestoreSummary:
    """An unreferenced file may be the last copy of an image, so it is moved and not deleted."""
    # Files, then markers, then rows: this order excludes a file that is being stored now.
    present = list_data_files(node.data_directory.root)
    pending = set(node.data_directory.list_pending_markers(older_than_s=0))
    with node.database.read() as session:
        referenced = file_references.get_referenced_files(session)
    unclaimed = [
        name for name in present - referenced.keys() if not {name, dirname(name)} & pending
    ]
    for name in unclaimed:
        directory = node.data_directory.create_directory(f"{UNCLAIMED_DIRECTORY}/{dirname(name)}")
        (node.data_directory / name).rename(directory / basename(name))
    return RestoreSummary(len(referenced), sorted(lost), len(unclaimed))
