"""Creating or incrementally updating the backup of a running node."""

import fcntl
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from db import snapshot
from db.audit.chain import contains_head, get_newest_head
from db.audit.events import Action, AuditOutcome
from db.audit.key_store import EMPTY_HEAD, ChainHead
from db.database import Database
from db.file_references import get_referenced_files
from models.errors import DermnodeError
from models.progress import ProgressCallback
from worker.backup.directory import BackupDirectory, copy_files, copy_models, list_data_files
from worker.backup.verify import find_corrupt_files, find_damaged_files, find_damaged_models
from worker.config.log_setup import describe_error
from worker.node import Node
from worker.storage.atomic_write import sync_path

_MARKER_TEXT = "A backup of a dermnode, with patients' data. See `dermnode backup --help`.\n"


@dataclass(frozen=True)
class BackupSummary:
    """What a backup holds, and any damage that it found on the node."""

    record_count: int
    file_count: int
    copied_count: int
    has_key: bool
    lost: list[str]
    """Files that the node should have, and that neither it nor the backup has intact."""
    recoverable: list[str]
    """Files that are missing or corrupt on the node, and intact in the backup."""

    def describe_damage(self) -> str:
        """Describe `lost` and `recoverable`, or return "" if both are empty."""
        groups = {
            "and so not in the backup": self.lost,
            "but intact in the backup, from which they can be copied back": self.recoverable,
        }
        return "; ".join(
            f"files missing or damaged on the node, {state}: {len(names):,}, such as {names[0]}"
            for state, names in groups.items()
            if names
        )


def create_backup(
    node: Node, backup: BackupDirectory, actor: str, on_progress: ProgressCallback
) -> BackupSummary:
    """Make `backup` a copy of the node, and write an audit record.

    Raises DermnodeError if the directory is unsuitable, or another backup is writing to it.
    """
    location = f"to {backup.root}"
    with _lock_backup(node, backup):
        # First, so that a truncated trail shows its gap in the backup too.
        node.database.record_event(Action.BACKUP, actor=actor, detail=location)
        record_failure = partial(
            node.database.record_event, Action.BACKUP, actor=actor, outcome=AuditOutcome.FAILURE
        )
        try:
            summary = _update_backup(node, backup, on_progress)
        except OSError as error:
            record_failure(detail=f"{location}: {describe_error(error)}")
            raise
        if damage := summary.describe_damage():
            record_failure(detail=f"{location}: {damage}")
        return summary


@contextmanager
def _lock_backup(node: Node, backup: BackupDirectory) -> Iterator[None]:
    """Lock the backup, after checking that it holds nothing that the node has lost."""
    if backup.root.resolve().is_relative_to(node.data_directory.root.resolve()):
        raise DermnodeError("a backup inside the data directory would be lost with it")
    backup.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not backup.marker_path.exists():
        if any(path.name != "lost+found" for path in backup.root.iterdir()):
            raise DermnodeError(
                f"{backup.root} is neither empty nor a backup; name a new directory"
            )
        backup.marker_path.write_text(_MARKER_TEXT)
    with node.database.read() as session:
        if not contains_head(
            session.connection(), backup.key_store.read_checkpoint() or EMPTY_HEAD
        ):
            raise DermnodeError(
                f"the backup in {backup.root} has audit records that this node lacks, and is left"
                " as it is; restore it, or name a new directory"
            )
    with backup.marker_path.open("a") as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DermnodeError(f"another backup to {backup.root} is under way") from None
        yield


def _update_backup(
    node: Node, backup: BackupDirectory, on_progress: ProgressCallback
) -> BackupSummary:
    temporary_path = backup.database_path.with_suffix(".partial")
    intact: set[str] = set()
    copied: set[str] = set()
    while True:
        on_progress("Copying the database", 0, 1)
        head, files = _copy_database(node, temporary_path)
        unchecked = {name: sha256 for name, sha256 in files.items() if name not in intact}
        outdated = {
            name: files[name] for name in find_corrupt_files(unchecked, backup.root, on_progress)
        }
        lost = copy_files(outdated, node.data_directory.root, backup.root, on_progress)
        intact |= unchecked.keys() - lost
        copied |= outdated.keys() - lost
        with node.database.read() as session:
            # Otherwise retention or a purge ran after the snapshot, so take another.
            if not lost or lost <= get_referenced_files(session).keys():
                break
    damaged_models = find_damaged_models(node.data_directory.root)
    copy_models(node.data_directory.root, backup.root, excluded=damaged_models)
    backup.key_store.path.mkdir(exist_ok=True)
    # A key that is kept apart from the database stays apart from its backup.
    key = None if node.settings.audit.key_dir else node.database.chain.key_store.read_key()
    if key:
        backup.key_store.write_key(key)
    else:
        (backup.key_store.path / "key").unlink(missing_ok=True)
    temporary_path.replace(backup.database_path)
    sync_path(backup.root)
    backup.key_store.advance_checkpoint(head)
    _delete_files(backup.root, list_data_files(backup.root) - files.keys())
    intact &= files.keys()
    saved_models = {name for name in damaged_models if (backup.root / name).is_dir()}
    saved_models -= find_damaged_models(backup.root).keys()
    recoverable = (intact | saved_models).intersection(find_damaged_files(node, on_progress))
    lost |= damaged_models.keys() - saved_models
    copied_count = len(copied & intact)
    return BackupSummary(
        head.number, len(intact), copied_count, bool(key), sorted(lost), sorted(recoverable)
    )


def _copy_database(node: Node, path: Path) -> tuple[ChainHead, dict[str, str]]:
    for stale_path in path.parent.glob(f"{path.name}*"):
        stale_path.unlink()
    with closing(Database(f"sqlite:///{path}", path.parent)) as copy:
        copy.migrate()
        with snapshot.open_snapshot(node.database) as session, copy.write() as transaction:
            snapshot.copy_rows(session, transaction)
            return get_newest_head(transaction.connection()), get_referenced_files(transaction)


def _delete_files(root: Path, names: Collection[str]) -> None:
    """Delete files, and the directories that this leaves empty."""
    for name in names:
        (root / name).unlink()
    for directory in sorted({parent for name in names for parent in Path(name).parents[:-1]})[::-1]:
        with suppress(OSError):  # it is not empty
            (root / directory).rmdir()
