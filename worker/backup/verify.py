"""Read-only integrity checks of a backup and of a node's files."""

import errno
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from db.audit.tables import AuditRecord
from db.audit.verification import verify_chain
from db.file_references import get_referenced_files
from models.bundle import ModelBundle
from models.errors import InvalidBundleError
from models.progress import ProgressCallback, track_progress
from worker.backup.directory import BackupDirectory, require_key
from worker.config.schema import Settings
from worker.node import Node


@dataclass(frozen=True)
class BackupVerification:
    """What a backup holds, and a message for each integrity error."""

    created_at: datetime
    record_count: int
    file_count: int
    error_messages: list[str]


def verify_backup(
    settings: Settings, backup: BackupDirectory, on_progress: ProgressCallback
) -> BackupVerification:
    """Check a backup's database, audit chain, files and models."""
    with backup.open_database(settings) as database:
        require_key(settings, database)
        verification = verify_chain(database)
        with database.read() as session:
            files = get_referenced_files(session)
            last_record = session.get_one(AuditRecord, verification.head.number)
    errors = [str(violation) for violation in verification.violations]
    errors += [
        f"{name} is missing or damaged"
        for name in find_corrupt_files(files, backup.root, on_progress)
    ]
    errors += find_damaged_models(backup.root).values()
    return BackupVerification(last_record.time, last_record.id, len(files), errors)


def find_damaged_models(root: Path) -> dict[str, str]:
    """Return the error of each added model that does not load, by its path relative to `root`."""
    errors = {}
    for directory in filter(Path.is_dir, root.glob("models/[!.]*")):
        try:
            ModelBundle.load(directory)
        except InvalidBundleError as error:
            errors[directory.relative_to(root).as_posix()] = str(error)
    return errors


def find_damaged_files(
    node: Node, on_progress: ProgressCallback, verify_checksums: bool = True
) -> list[str]:
    """Return the node's images, results and added models that are missing or corrupt."""
    root = node.data_directory.root
    with node.database.read() as session:
        files = get_referenced_files(session)
    if verify_checksums:
        damaged = set(find_corrupt_files(files, root, on_progress))
    else:
        damaged = {name for name in files if not (root / name).is_file()}
    if damaged:
        with node.database.read() as session:  # retention or a purge may have run meanwhile
            damaged &= get_referenced_files(session).keys()
    return sorted(damaged | find_damaged_models(root).keys())


def find_corrupt_files(
    files: Mapping[str, str], root: Path, on_progress: ProgressCallback
) -> list[str]:
    """Return those of `files`, a SHA-256 by relative path, that are missing or differ."""
    names = track_progress("Checking files", list(files), on_progress)
    return [name for name in names if _hash_file(root / name) != files[name]]


def _hash_file(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EIO):
            return None
        raise
